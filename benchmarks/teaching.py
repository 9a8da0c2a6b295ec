"""How well does `teach` learn a concept from three examples and 40 answers?

    python -m benchmarks.teaching TABLE ATTRIBUTES [--columns NAME...] [--seeds N]

TABLE is training data, and ATTRIBUTES has ``path`` and a column of yes, no or unsure for each
concept. The simulated user says unsure where that table does, which is not counted among the 40.
The AUC is over the images with a sure label that were not asked about. Each concept is also taught
from its name, in place of the examples.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import unspur
from benchmarks.tasks import markdown
from unspur.progress import quiet

ANSWERS = 40
EXAMPLES = 3
WRONG = 0.1


def taught(
    run: unspur.Run, name: str, truth: pd.Series, *, by_example: bool, wrong: float, seed: int
) -> dict[str, object]:
    """``truth`` is True or False, by absolute path."""
    rng = np.random.default_rng(seed)
    examples = list(rng.choice(truth.index[truth], EXAMPLES, replace=False)) if by_example else []
    run.mark(name, examples=examples)
    concept = run.concepts.named(name)
    rows = run.rows(pd.DataFrame({"path": truth.index}), labelled=False)
    before = concept.scores(rows)

    said = truth ^ (rng.random(len(truth)) < wrong)
    given: list[str] = []
    while len(given) < ANSWERS and (asked := run.teach(name)):
        sure = [path for path in asked if path in said.index][: ANSWERS - len(given)]
        unsure = [path for path in asked if path not in said.index]
        run.teach(name, dict.fromkeys(unsure, "unsure") | said[sure].to_dict())
        given += sure
    after = run.concepts.named(name).scores(rows)
    is_new = ~truth.index.isin([*examples, *given])
    return {
        "before": roc_auc_score(truth[is_new], before[is_new]),
        "after": roc_auc_score(truth[is_new], after[is_new]),
        "cannot learn": run.progress(name).state == "cannot learn",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("attributes", type=Path)
    parser.add_argument("--columns", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    def read(file: Path) -> pd.DataFrame:
        table = pd.read_csv(file)
        return table.assign(path=[str((file.parent / path).absolute()) for path in table["path"]])

    data = read(options.table).drop(columns="group", errors="ignore")
    attributes = read(options.attributes).set_index("path")
    names = options.columns or [name for name in attributes if (attributes[name] == "yes").any()]
    starts = [("examples", 0.0), ("examples", WRONG), ("name", 0.0)]
    results = []
    with tempfile.TemporaryDirectory() as folder, quiet():
        found = unspur.find(data, Path(folder, "found"), unit="unit" if "unit" in data else None)
        for name in names:
            truth = attributes[name][attributes[name].isin(["yes", "no"])] == "yes"
            for start, wrong in starts:
                for seed in range(options.seeds if start == "examples" else 1):
                    shutil.rmtree(copy := Path(folder, "trial"), ignore_errors=True)
                    run = unspur.Run(shutil.copytree(found.path, copy))
                    how = {"by_example": start == "examples", "wrong": wrong, "seed": seed}
                    about = {"from": start, "wrong": wrong, "concept": name}
                    results.append(about | taught(run, name, truth, **how))
    table = pd.DataFrame(results)
    print(markdown(table.groupby(["from", "wrong", "concept"]).mean(), digits=2), end="\n\n")
    print(markdown(table.groupby(["from", "wrong"]).mean(numeric_only=True), digits=3))


if __name__ == "__main__":
    main()
