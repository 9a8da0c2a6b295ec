"""Does the default path cost results? Run ``find`` and ``fix`` on it and at full precision.

    python -m benchmarks.embed_quality FOLDER [--tasks NAME...]

Full precision is each folder's ``siglip2.npz``. Noise is half the width of a 95% interval, from
resampling the test rows of each cell: of the task's figure, and of the difference on the same rows.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.findings import planted
from benchmarks.repair import Row, Trial
from benchmarks.tasks import Task, load_tasks, markdown
from unspur.encode.encoder import Encoder
from unspur.metrics import decide


class Outcome(NamedTuple):
    rank: object  # of the planted shortcut among the findings
    right: np.ndarray  # (n,) 100 for a test row that the repair gets right, else 0


def find_and_fix(task: Task, *, full_precision: bool) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(task, Path(folder, "run"), shipped=full_precision)
        found = planted(task, trial.run.findings)
        is_right = decide(trial.probabilities(Row())) == task.y("test")
    right = np.where(is_right, 100.0, 0.0)
    if found is not None:
        return Outcome(found["rank"], right)
    return Outcome("none" if task.shortcuts else None, right)


def compare(task: Task) -> dict[str, object]:
    exact = find_and_fix(task, full_precision=True)
    default = find_and_fix(task, full_precision=False)
    both = np.array([exact.right, default.right])
    cells = task.rows("test").groupby(["label", "group"]).indices.values()
    worst_exact, worst_default = np.min([both[:, cell].mean(1) for cell in cells], axis=0)
    rng = np.random.default_rng(0)
    resampled = [both[:, rng.choice(cell, (1000, len(cell)))].mean(2) for cell in cells]
    resampled_exact, resampled_default = np.min(resampled, axis=0)
    return {
        "worst group, fp32": worst_exact,
        "worst group, default": worst_default,
        "difference": worst_default - worst_exact,
        "noise of the figure": 1.96 * np.std(resampled_exact),
        "noise of the difference": 1.96 * np.std(resampled_default - resampled_exact),
        "rank, fp32": exact.rank,
        "rank, default": default.rank,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tasks", nargs="+")
    options = parser.parse_args()
    tasks = load_tasks(options.folder, options.tasks)
    table = pd.DataFrame(map(compare, tasks), [task.name for task in tasks], dtype=object)
    table.loc["mean"] = table.iloc[:, :3].mean()
    print(f"Default path: {Encoder.choose().spec.numeric}\n\n{markdown(table.rename_axis('task'))}")


if __name__ == "__main__":
    main()
