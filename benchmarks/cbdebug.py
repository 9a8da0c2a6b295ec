"""Repeat Table 1 of the CBDebug paper for both kinds of bottleneck, through the public API.

    python -m benchmarks.cbdebug TASKS_FOLDER [--tasks NAME...] [--kinds KIND...] [--seeds N]
                                 [--rows ROW...] [--reviewed]

The marks are the phrases in tasks.json or, with ``--reviewed``, each of the model's concepts that
shows the shortcut (see `benchmarks.reviewer`). Times include reading the images only if they are
not in the cache yet: point UNSPUR_CACHE at an empty folder to measure that.
"""

import argparse
import math
import resource
import sys
import tempfile
import time
from functools import partial

import pandas as pd

import unspur
from benchmarks.reviewer import shortcut_cards
from benchmarks.tasks import load_tasks, markdown

KINDS = ("prototypes", "concepts")
# Each row's options for `fix`. The first is a control, and is fitted before anything is marked.
ROWS = {
    "no-marks": {},
    **{
        method: {"method": method}
        for method in ("remove", "retrain", "protopdebug", "augment", "reweight", "cbdebug")
    },
    "cbdebug-augment-first": {"method": "cbdebug", "first": "augment"},
    "cbdebug-pixels": {"method": "cbdebug", "pixels": True},
    "auto": {},
}
SLOW = "cbdebug-pixels"


def timed(work):
    cpu = time.process_time()
    wall = time.perf_counter()
    result = work()
    return result, {"CPU s": time.process_time() - cpu, "wall s": time.perf_counter() - wall}


def measure(task, kind, seed, rows, folder, reviewed=False):
    """Train one model, and yield a record for it and for each of ``rows``."""

    def record(row, cost):
        predicted = run.predict(task.test).prediction
        scores = task.score(predicted)
        return {
            "row": row,
            "train mix": scores.train_mix,
            "mean group": scores.mean,
            "worst group": scores.worst,
            "abstains": 100 * (predicted == "").mean(),
            "concepts": run.findings.concept.nunique(),
            **cost,
        }

    def fixed(row):
        _, cost = timed(partial(run.fix, seed=seed, **ROWS[row]))
        return record(row, cost)

    run, cost = timed(partial(unspur.train, task.train, folder, kind=kind, seed=seed))
    if run.context.class_vectors is not None:
        scores = task.score(run.rows(task.test).embeddings @ run.context.class_vectors.T)
        figures = {"train mix": scores.train_mix, "mean group": scores.mean}
        yield {"row": "zero-shot", **figures, "worst group": scores.worst}
    yield record("original", cost)
    if "no-marks" in rows:
        yield fixed("no-marks")
    marks = task.marks
    if reviewed:
        marks = [(card.concept, None) for card in shortcut_cards(task, run, first=math.inf)]
        print(f"{task.name}: marked {len(marks)} of {len(run.findings)}", flush=True)
    for concept, class_name in marks:
        run.mark(concept, class_name=class_name)
    for row in rows:
        if row != "no-marks" and (row, kind) != ("protopdebug", "concepts"):
            yield fixed(row)


def summary(records):
    """Means over seeds, with the standard deviation of each accuracy in brackets."""
    seeds = pd.DataFrame(records).groupby("row", sort=False)
    table = seeds.mean()
    spread = seeds.std()
    for column in ("train mix", "mean group", "worst group"):
        brackets = spread[column].map(lambda sd: "" if pd.isna(sd) else f" ({sd:.1f})")
        table[column] = table[column].map("{:.1f}".format) + brackets
    return markdown(table)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--tasks", nargs="+", default=["waterbirds-95"])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[r for r in ROWS if r != SLOW])
    parser.add_argument("--reviewed", action="store_true")
    options = parser.parse_args(argv)
    for task in load_tasks(options.folder, options.tasks):
        for kind in options.kinds:
            records = []
            for seed in range(options.seeds):
                with tempfile.TemporaryDirectory() as folder:
                    for record in measure(task, kind, seed, options.rows, folder, options.reviewed):
                        print(f"seed {seed}: {record}", file=sys.stderr, flush=True)
                        records.append(record)
            print(f"\n## {task.name}, {kind}\n\n{summary(records)}", flush=True)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
