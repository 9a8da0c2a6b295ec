"""Does ``find`` name the planted shortcut, stay quiet on chance, and see what the model leans on?

python -m benchmarks.findings FOLDER [--tasks NAME...] [--shuffles N] [--shipped]

Where a task has the rows for it, a second test hides a shortcut in a tenth of one class.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import unspur
from benchmarks.repair import Trial, parser
from benchmarks.tasks import Task, load_tasks, markdown
from unspur.concepts import vocabulary


def planted(task: Task, findings: pd.DataFrame) -> pd.Series | None:
    """The best-ranked row that names the shortcut. Folded synonyms do not count."""
    named = list(map(task.names_shortcut, findings["class"], findings["concept"]))
    return findings[named].sort_values("rank", kind="stable").iloc[0] if any(named) else None


def measure(task: Task, folder: Path, *, shipped: bool, shuffles: int) -> dict[str, object]:
    trial = Trial(task, folder / "run", shipped=shipped)
    findings, inputs = trial.run.findings, trial.inputs("train")
    best = planted(task, findings)
    holmex = planted(task, unspur.find(out=folder / "holmex", ranking="holmex", **inputs).findings)
    flagged = findings["concept"][findings["flagged"]]
    kinds = dict(zip(vocabulary.phrases(), vocabulary.kinds(), strict=True))
    searched = [trial.run.search(concept) for concept, _ in task.marks]
    scores = task.score(task.black_box("test"))

    rng, alarms = np.random.default_rng(0), 0
    del inputs["predictions"]
    for _ in range(shuffles):
        data = inputs["data"].assign(label=rng.permutation(inputs["data"]["label"]))
        alarms += (
            unspur.find(out=folder / "chance", **inputs | {"data": data}).findings["flagged"].any()
        )
    return {
        "task": task.name,
        "images read": f"{len(trial.run.training.rows)} of {len(inputs['data'])}",
        "named as": None if best is None else best["concept"],
        "rank": None if best is None else best["rank"],
        "flagged": None if best is None else ("no", "yes")[int(best["flagged"])],
        "Holmex's rank": (">20" if task.shortcuts else None) if holmex is None else holmex["rank"],
        "rows flagged": len(flagged),
        "styles flagged": sum(kinds.get(concept) == "style" for concept in flagged),
        "reliance, %": round(100 * pd.concat(searched)["reliance"].max()),
        "test gap": round(scores.train_mix - scores.worst),
        "shuffles flagged": f"{alarms} of {shuffles}",
    }


def in_a_tenth(task: Task, folder: Path) -> dict[str, object] | None:
    """Split the largest group into classes 0 and 1, and make a tenth of class 0 counterexamples."""
    rows = task.rows("train").assign(path=task.files("train")).sample(frac=1, random_state=0)
    label, group = rows.value_counts(["label", "group"]).idxmax()
    usual, odd = (rows[(rows.label == label) & ((rows.group == group) == is_)] for is_ in (1, 0))
    size = min(len(usual) * 10 // 19, 10 * len(odd))
    others = [name for name in task.shortcuts if name != label]
    if size < 1000 or not others:
        return None
    paths = [*odd.path[: size // 10], *usual.path[: 2 * size - size // 10]]
    run = unspur.find(pd.DataFrame({"path": paths, "label": np.arange(2 * size) // size}), folder)
    best = planted(task, run.findings.query("`class` == '0'").assign(**{"class": others[0]}))
    about = {"task": task.name, "images read": f"{len(run.training.rows)} of {2 * size}"}
    return about | ({} if best is None else dict(best[["concept", "rank", "role", "summary"]]))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--shuffles", type=int, default=20)
    options = arguments.parse_args()
    rows, rare = [], []
    for task in load_tasks(options.folder, options.tasks):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(
                measure(task, Path(folder), shipped=options.shipped, shuffles=options.shuffles)
            )
            rare.append(None if options.shipped else in_a_tenth(task, Path(folder) / "tenth"))
    table = pd.DataFrame(rows, dtype=object)
    print(markdown(table))
    agreement = table[["reliance, %", "test gap"]].astype(float).corr("spearman").iloc[0, 1]
    print(f"\nRank correlation of reliance and test gap: {agreement:.2f}")
    if rare := [row for row in rare if row]:
        print(f"\nIn a tenth of one class\n\n{markdown(rare)}")


if __name__ == "__main__":
    main()
