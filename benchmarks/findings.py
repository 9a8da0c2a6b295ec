"""Does ``find`` flag the planted shortcut, count it truly, and stay quiet on chance?

python -m benchmarks.findings FOLDER [--tasks NAME...] [--shuffles N] [--shipped] [--tenth]
python -m benchmarks.findings ORDINARY --work DIR [--plant [ARTEFACT...]] [--against SOURCE]

A card *names* the shortcut if its leading phrase is one of the task's words for it. It *shows* the
shortcut if its scores tell the true groups apart inside the classes, with an AUC of at least 0.8 on
the test rows. ``--tenth`` adds a test that hides a shortcut in a tenth of one class.

On ordinary tasks it gives the artefact's priority and the number of flags, or with ``--plant`` the
same for drawn artefacts. ``--against`` times ``find`` beside the ``src`` of another version.
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import unspur
from benchmarks import ordinary, planting
from benchmarks.tasks import Task, load_tasks, markdown

SHOWS = 0.8
FIRST_ROWS, NAMED_ROWS = 3, 5


def inputs(task: Task, split: str, *, shipped: bool) -> dict[str, object]:
    """What a user would pass: no groups, and no test labels."""
    data = pd.DataFrame({"path": task.files(split)})
    given = {"data": data} | ({"embeddings": task.shipped(split)} if shipped else {})
    if split == "test":
        return given
    outputs = pd.DataFrame(task.black_box(split), columns=task.classes).assign(path=data["path"])
    return given | {"data": data.assign(label=task.rows(split)["label"]), "predictions": outputs}


def auc_inside_classes(scores: np.ndarray, rows: pd.DataFrame) -> tuple[float, set[str]]:
    """The best mean AUC of one group against the rest, and the groups that score higher."""
    best, groups = (np.nan, set()), set(rows["group"])
    rows = rows.assign(score=scores).dropna(subset="score")
    for group in sorted(groups):
        mixed = [
            roc_auc_score(inside["group"] == group, inside["score"])
            for _, inside in rows.groupby("label")
            if 0 < (inside["group"] == group).mean() < 1
        ]
        if mixed and not max(auc := np.mean(mixed), 1 - auc) <= best[0]:
            best = (auc, {group}) if auc >= 0.5 else (1 - auc, groups - {group})
    return best


def judged(task: Task, run: unspur.Run, *, shipped: bool) -> pd.DataFrame:
    """The findings, with whether each ``names`` the shortcut, its ``auc`` and its true share."""
    findings, train = run.findings, task.rows("train")
    scores, test = run.scores(**inputs(task, "test", shipped=shipped)), task.rows("test")
    found = {
        concept: auc_inside_classes(scores[concept].to_numpy(float), test)
        for concept in findings["concept"].unique()
    }
    rows = list(zip(findings["class"], findings["concept"], strict=True))
    return findings.assign(
        names=[task.names_shortcut(*row) for row in rows],
        auc=[found[concept][0] for _, concept in rows],
        true_share=[train["group"][train["label"] == c].isin(found[j][1]).mean() for c, j in rows],
    )


def planted(task: Task, findings: pd.DataFrame) -> pd.Series | None:
    """The best row that names the shortcut. Folded synonyms and captions do not count."""
    return _best(findings[list(map(task.names_shortcut, findings["class"], findings["concept"]))])


def measure(task: Task, folder: Path, *, shipped: bool, shuffles: int) -> dict[str, object]:
    given = inputs(task, "train", shipped=shipped)
    run = unspur.find(out=folder / "run", **given)
    cards = judged(task, run, shipped=shipped)
    named, showing = _best(cards[cards["names"]]), _best(cards[cards["auc"] >= SHOWS])
    shortcut = cards[cards["flagged"] & (cards["names"] | (cards["auc"] >= SHOWS))]
    shortcut = shortcut.dropna(subset="auc")  # no class has both groups in the test rows
    errors = 100 * (shortcut["share_in_class"] - shortcut["true_share"]).abs().to_numpy()

    rng, alarms, data = np.random.default_rng(0), 0, given["data"]
    del given["predictions"]
    for _ in range(shuffles):
        shuffled = given | {"data": data.assign(label=rng.permutation(data["label"]))}
        alarms += unspur.find(out=folder / "chance", **shuffled).findings["flagged"].any()
    return {
        "task": task.name,
        "named as": None if named is None else named["concept"],
        "named at": _place(named),
        "shown by": None if showing is None else showing["concept"],
        "shown at": _place(showing),
        "AUC, %": None if showing is None else round(100 * showing["auc"]),
        "uses": None if showing is None else showing["uses"],
        "flagged a class": cards["flagged"].sum() / len(task.classes),
        "share error": errors[shortcut["rank"].argmin()] if len(shortcut) else np.nan,
        "share error, all cards": errors.mean() if len(shortcut) else np.nan,
        "shuffles flagged": int(alarms),
        "is named": named is not None and named["flagged"] and named["rank"] <= NAMED_ROWS,
        "is shown": showing is not None and showing["flagged"] and showing["rank"] <= FIRST_ROWS,
        "any shown": showing is not None and showing["flagged"],
    }


def totals(table: pd.DataFrame, tasks: list[Task], shuffles: int) -> list[dict[str, object]]:
    """A task is a control if every group is equally common in every class."""
    is_control = np.array([_is_even(task.rows("train")) for task in tasks])
    has_words = np.array([bool(task.shortcuts) for task in tasks])

    def count(column: str, among: np.ndarray) -> str:
        return f"{table[column][among].sum()} of {among.sum()}"

    figures = {
        f"shortcut shown by a flagged card in the first {FIRST_ROWS} rows": count(
            "is shown", ~is_control
        ),
        f"shortcut named by a flagged card in the first {NAMED_ROWS} rows": count(
            "is named", has_words
        ),
        "controls with a flagged card that shows the groups": count("any shown", is_control),
        "flagged cards for a class, mean": table["flagged a class"].mean(),
        "points from the true share, on the first shortcut card": table["share error"].mean(),
        "the same on all shortcut cards": table["share error, all cards"].mean(),
        "shuffles with a flag": f"{table['shuffles flagged'].sum()} of {shuffles * len(table)}",
    }
    return [{"measure": name, "figure": figure} for name, figure in figures.items()]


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
    about = {"task": task.name, "images": 2 * size}
    return about | ({} if best is None else dict(best[["concept", "rank", "role", "summary"]]))


def _best(rows: pd.DataFrame) -> pd.Series | None:
    ordered = rows.sort_values(["flagged", "rank"], ascending=[False, True])
    return ordered.iloc[0] if len(rows) else None


def _place(row: pd.Series | None) -> str | None:
    return None if row is None else f"{row['rank']}{'' if row['flagged'] else ', not flagged'}"


def _is_even(rows: pd.DataFrame) -> bool:
    shares = pd.crosstab(rows["label"], rows["group"], normalize="index")
    return bool((shares.max() - shares.min()).max() < 0.05)


def _on_ordinary(task: Task, options: argparse.Namespace) -> Iterable[dict[str, object]]:
    work = options.work.resolve()
    if options.against:
        return [ordinary.timed(task, work, options.against)]
    if options.plant is not None:
        artefacts = options.plant or list(planting.ARTEFACTS)
        return ordinary.planted(task, work, artefacts, options.shares)
    return ordinary.audited(task, work)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder")
    arguments.add_argument("--tasks", nargs="+")
    arguments.add_argument("--shuffles", type=int, default=20)
    arguments.add_argument("--shipped", action="store_true", help="use stored embeddings")
    arguments.add_argument("--tenth", action="store_true")
    arguments.add_argument("--work", type=Path, help="ordinary tasks: where models are kept")
    arguments.add_argument("--plant", nargs="*", choices=planting.ARTEFACTS)
    arguments.add_argument("--shares", nargs="+", type=float, default=ordinary.SHARES)
    arguments.add_argument("--against", type=Path)
    options = arguments.parse_args()
    tasks = load_tasks(options.folder, options.tasks)
    if all(task.artefact_class for task in tasks):
        if options.work is None:
            arguments.error("ordinary tasks need --work")
        print(markdown([row for task in tasks for row in _on_ordinary(task, options)]))
        return
    rows = []
    rare = []
    for task in tasks:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(
                measure(task, Path(folder), shipped=options.shipped, shuffles=options.shuffles)
            )
            rare.append(in_a_tenth(task, Path(folder) / "tenth") if options.tenth else None)
    table = pd.DataFrame(rows)
    print(markdown(table.drop(columns=["is named", "is shown", "any shown"])))
    print(f"\n{markdown(totals(table, tasks, options.shuffles))}")
    if rare := [row for row in rare if row]:
        print(f"\nIn a tenth of one class\n\n{markdown(rare)}")


if __name__ == "__main__":
    main()
