"""How long `find`, `teach`, `fix` and `evaluate` take with your own model, beside another version.

    python -m benchmarks.whole_loop FOLDER --work DIR --tasks NAME... --against SOURCE

SOURCE is the ``src`` folder of the other version, and DIR is as for `benchmarks.reviewed`, whose
simulated reviewer this uses. Each version has a process of its own, and no image in its cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import unspur
from benchmarks import user_model
from benchmarks.reviewer import from_examples, review, shortcut_cards
from benchmarks.tasks import Task, load_tasks, markdown


def steps(task: Task, model: Path, folder: Path) -> dict[str, float]:
    """The seconds of each, in this process."""
    rows = user_model.training_rows(task)
    rows.drop(columns="group").to_csv(folder / "train.csv", index=False)
    unit = "unit" if "unit" in rows else None
    clock = [time.perf_counter()]

    run = unspur.find(folder / "train.csv", folder / "run", model=model, unit=unit)
    clock.append(time.perf_counter())
    cards = shortcut_cards(task, run)
    if task.artefact_class:
        cards += from_examples(run, cards, rows)
    review(run, cards, rows)
    clock.append(time.perf_counter())
    run.fix()
    clock.append(time.perf_counter())
    result = run.evaluate(task.test)
    clock.append(time.perf_counter())

    names = ("find", "teach", "fix", "evaluate")
    seconds = {name: clock[at + 1] - clock[at] for at, name in enumerate(names)}
    return seconds | {"all": clock[-1] - clock[0], "mean group": 100 * result.after.mean_group}


def in_a_new_process(options: argparse.Namespace, task: Task, source: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        search_path = os.pathsep.join([str(source.resolve()), str(Path(__file__).parents[1])])
        settings = os.environ | {"PYTHONPATH": search_path, "UNSPUR_CACHE": f"{folder}/cache"}
        Path(folder, "one.csv").write_text(f"path\n{task.files('test')[0]}\n")
        convert = [sys.executable, "-m", "unspur", "embed", f"{folder}/one.csv"]
        subprocess.run(convert, env=settings, check=True, capture_output=True)
        line = [sys.executable, "-m", "benchmarks.whole_loop", options.folder, "--in", folder]
        line += ["--work", options.work, "--tasks", task.name]
        return json.loads(subprocess.check_output(line, env=settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--in", dest="scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sources = {"other": options.against, "this": Path(unspur.__file__).parents[1]}
    results = []
    for task in load_tasks(options.folder, options.tasks):
        model = user_model.trained(task, options.work.resolve())
        if options.scratch:
            print(json.dumps(steps(task, model, options.scratch)))
            return
        for version, source in sources.items():
            if source:
                found = in_a_new_process(options, task, source)
                results.append({"task": task.name, "version": version} | found)
    print(markdown(results))


if __name__ == "__main__":
    main()
