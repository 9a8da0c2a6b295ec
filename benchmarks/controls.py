"""Does ``evaluate`` say that the marks helped where they did, and only there?

    python -m benchmarks.controls FOLDER [--tasks NAME...] [--shipped]

Each task is repaired with its own marks and with a pointless one. The test rows are scored with
their true groups, and again without them, as most users would.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.repair import Trial, parser
from benchmarks.tasks import Task, load_tasks, markdown


def measure(task: Task, folder: Path, *, shipped: bool) -> Iterator[dict[str, object]]:
    trial = Trial(task, folder, shipped=shipped)
    inputs = trial.inputs("test")
    truth = task.rows("test")
    labelled = inputs.pop("data").assign(label=truth["label"])
    for marks in ("given", "pointless"):
        trial.mark(marks)
        trial.run.fix()
        true = trial.run.evaluate(labelled.assign(group=truth["group"]), **inputs)
        estimated = trial.run.evaluate(labelled, **inputs)
        effect = true.marks_effect
        gain = None
        if effect:
            gain = (
                f"{100 * effect.value:+.1f} ({100 * effect.low:+.1f} to {100 * effect.high:+.1f})"
            )
        yield {
            "task": task.name,
            "marks": marks,
            **{f"mean group, {name}": 100 * s.mean_group for name, s in true.stages.items()},
            "gain": gain,
            "marks helped": true.marks_helped,
            "with estimated groups": estimated.marks_helped,
        }


def main() -> None:
    options = parser(__doc__).parse_args()
    rows = []
    for task in load_tasks(options.folder, options.tasks):
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(task, Path(folder), shipped=options.shipped)
    print(markdown(rows))


if __name__ == "__main__":
    main()
