"""How many images do a cold ``find`` and ``fix`` read, and what does reading fewer cost?

    python -m benchmarks.reading FOLDER [--tasks NAME...] [--shipped]

Each task is repaired from its table of outputs twice: as usual, and after ``find --all``.
``--shipped`` reads no image: it passes the embeddings of the rows that ``fix`` would choose.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import unspur
from benchmarks.repair import Trial, parser
from benchmarks.tasks import Task, load_tasks, markdown
from unspur.run import sampling


def measure(task: Task, folder: Path) -> Iterator[dict[str, object]]:
    data = task.rows("train").assign(path=task.files("train"))[["path", "label"]]
    for read_all in (False, True):
        run = unspur.find(data, folder / str(read_all), predictions=task.logits, read_all=read_all)
        for concept, class_name in task.marks:
            run.mark(concept, class_name=class_name)
        run.fix()
        read = {*run.training.rows.keys, *run.training.for_fit().keys}
        yield _row(task, len(read), run.predict(task.test, predictions=task.logits).prediction)


def simulate(task: Task, folder: Path) -> Iterator[dict[str, object]]:
    """All the rows, then those chosen in each of three random orders."""
    trial = Trial(task, folder, shipped=True)
    y = task.y("train")
    inputs = trial.inputs("train")
    logits = task.black_box("train")
    choices = [np.ones(len(y), int)]
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(y))
        counts = sampling.for_fit(logits, y, order, y, np.zeros(len(y), bool))
        if counts is not None:
            choices.append(counts)
    trial.mark("given")
    for counts in choices:
        rows = np.repeat(np.arange(len(y)), counts)
        given = {"data": inputs["data"].iloc[rows], "embeddings": inputs["embeddings"][rows]}
        run = unspur.find(out=folder, **inputs | given)
        run.fix()
        yield _row(task, np.count_nonzero(counts), run.predict(**trial.inputs("test")).prediction)


def _row(task: Task, read: int, predicted: object) -> dict[str, object]:
    scores = task.score(predicted)
    return {
        "task": task.name,
        "images read": f"{read} of {len(task.y('train'))}",
        "worst group": scores.worst,
        "mean group": scores.mean,
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    compare = simulate if options.shipped else measure
    rows = []
    for task in load_tasks(options.folder, options.tasks):
        with tempfile.TemporaryDirectory() as folder:
            rows += compare(task, Path(folder))
    print(markdown(rows))


if __name__ == "__main__":
    main()
