"""Run repairs over a folder of tasks through the public API, beside their controls.

    python -m benchmarks.repair FOLDER [--tasks NAME...] [--rows NAME...] [--shipped]

``--shipped`` uses each folder's ``siglip2.npz`` in place of the images, for quick trials. A row is
one of `ROWS`, one of `baselines.BASELINES`, or any ``fix --method``.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import unspur
from benchmarks.baselines import BASELINES
from benchmarks.tasks import Split, Task, load_tasks, markdown
from unspur.metrics import calibration_error

POINTLESS = "umbrella"  # in none of the tasks


@dataclass(frozen=True)
class Row:
    method: str | None = "auto"
    marks: str = "given"  # or "none", or "pointless"
    numbered: bool = False  # classes renamed 0, 1, ...


ROWS = {
    "black box": Row(None, "none"),
    "zero-shot": Row("zero-shot", "none"),
    "default, no marks": Row(marks="none"),
    "default, pointless mark": Row(marks="pointless"),
    "transfer-ensemble": Row("transfer-ensemble"),
    "default": Row(),
    "default, classes numbered": Row(numbered=True),
}
MEASURES = {
    "worst": "Worst group",
    "mean": "Mean group",
    "train_mix": "Accuracy at the training mix",
    "calibration": "Expected calibration error, with classes equally common",
}


class Trial:
    """One task's run, with its classes named or numbered."""

    def __init__(self, task: Task, folder: Path, *, shipped: bool, numbered: bool = False) -> None:
        self.task = task
        self.shipped = shipped
        self.names = {name: str(i) if numbered else name for i, name in enumerate(task.classes)}
        self.run = unspur.find(out=folder, **self.inputs("train"))

    def inputs(self, split: Split) -> dict[str, object]:
        """What a user would pass: no groups, and no test labels."""
        data = pd.DataFrame({"path": self.task.files(split)})
        outputs = pd.DataFrame(self.task.black_box(split), columns=list(self.names.values()))
        inputs = {"data": data, "predictions": outputs.assign(path=data["path"])}
        if split == "train":
            data["label"] = self.task.rows(split)["label"].map(self.names)
        if self.shipped:
            inputs["embeddings"] = self.task.shipped(split)
        return inputs

    def mark(self, which: str) -> None:
        old = self.run.marks
        if len(old):
            self.run.mark(*old["concept"].unique(), undo=True)
        marks = {"given": self.task.marks, "none": [], "pointless": [(POINTLESS, None)]}[which]
        for concept, class_name in marks:
            self.run.mark(concept, class_name=self.names.get(class_name))

    def probabilities(self, row: Row) -> np.ndarray:
        self.mark(row.marks)
        if row.method:
            self.run.fix(row.method)
        return self.run.predict(**self.inputs("test"))[list(self.names.values())].to_numpy()

    def baseline(self, name: str) -> np.ndarray:
        """Logits from the run's own embeddings. Some baselines are told the true groups."""
        task = self.task
        z = self._embeddings("train")
        z_test = self._embeddings("test")
        rows = self.run.rows(**self.inputs("train"))
        scores = self.run.concepts.scores([concept for concept, _ in task.marks], rows)
        groups = task.rows("train")["group"].to_numpy()
        return BASELINES[name](z, task.y("train"), groups, scores, z_test)

    def _embeddings(self, split: Split) -> np.ndarray:
        if self.shipped:
            return self.task.shipped(split).astype(np.float32)
        return self.run.context.encoder.images(self.task.files(split)).vectors.astype(np.float32)


def results(task: Task, names: list[str], *, shipped: bool) -> Iterator[dict[str, object]]:
    y = task.y("test")
    even = np.concatenate([np.resize(np.flatnonzero(y == c), len(y)) for c in np.unique(y)])
    with tempfile.TemporaryDirectory() as folder:
        trials: dict[bool, Trial] = {}
        for name in sorted(names, key=lambda name: name != "black box"):  # before any fix
            row = ROWS.get(name, Row(name))
            if row.numbered not in trials:
                out = Path(folder) / str(row.numbered)
                trials[row.numbered] = Trial(task, out, shipped=shipped, numbered=row.numbered)
            trial = trials[row.numbered]
            error = np.nan
            if name in BASELINES:
                outputs = trial.baseline(name)
            else:
                outputs = trial.probabilities(row)
                error = 100 * calibration_error(y[even], outputs[even])
            scores = asdict(task.score(outputs))
            yield {"task": task.name, "row": name, "calibration": error} | scores


def parser(description: str | None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument("folder")
    found.add_argument("--tasks", nargs="+")
    found.add_argument("--shipped", action="store_true")
    return found


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", nargs="+", default=[*ROWS, *BASELINES])
    options = arguments.parse_args()
    tasks = load_tasks(options.folder, options.tasks)
    table = pd.DataFrame(
        result for task in tasks for result in results(task, options.rows, shipped=options.shipped)
    )
    planted = [task.name for task in tasks if task.shortcuts]
    for measure, title in MEASURES.items():
        wide = table.pivot(index="task", columns="row", values=measure)
        wide = wide.loc[[task.name for task in tasks], options.rows].dropna(axis=1, how="all")
        wide.loc["mean, with a shortcut"] = wide.loc[planted].mean()
        print(f"{title}\n\n{markdown(wide)}\n")


if __name__ == "__main__":
    main()
