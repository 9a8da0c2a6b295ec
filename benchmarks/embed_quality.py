"""Does the default path cost results? Run ``find`` and ``fix`` on it and at full precision.

    python -m benchmarks.embed_quality FOLDER [--tasks NAME...]

Full precision is each folder's ``siglip2.npz``. Noise is half the width of a 95% interval, from
resampling the test rows of each cell: of the task's figure, and of the difference on the same rows.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.findings import planted
from benchmarks.repair import Row, Trial
from benchmarks.tasks import Task, load_tasks, markdown
from unspur.encode.encoder import Encoder
from unspur.metrics import decide


def compare(task: Task) -> dict[str, object]:
    ranks, right = [], []
    for shipped in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(task, Path(folder, "run"), shipped=shipped)
            found = planted(task, trial.run.findings)
            ranks.append(("none" if task.shortcuts else None) if found is None else found["rank"])
            right.append(100.0 * (decide(trial.probabilities(Row())) == task.y("test")))
    both, rng = np.array(right), np.random.default_rng(0)
    cells = task.rows("test").groupby(["label", "group"]).indices.values()
    worst = np.min([both[:, cell].mean(1) for cell in cells], axis=0)
    again = np.min([both[:, rng.choice(c, (1000, len(c)))].mean(2) for c in cells], axis=0)
    return {
        "worst group, fp32": worst[0],
        "worst group, default": worst[1],
        "difference": worst[1] - worst[0],
        "noise of the figure": 1.96 * np.std(again[0]),
        "noise of the difference": 1.96 * np.std(again[1] - again[0]),
        "rank, fp32": ranks[0],
        "rank, default": ranks[1],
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
