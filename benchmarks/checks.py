"""Whether ``check`` fails a biased model and passes a fairly trained one, and how long it takes.

    python -m benchmarks.checks FOLDER --work DIR [--tasks NAME...] [--fix]

DIR is as for `benchmarks.reviewed`, whose models, runs and simulated reviewer this uses. The run is
that of the biased model, repaired first with ``--fix``. The data is the task's test table.

Times are processor seconds of a new process, for a model whose outputs are not in the cache. An
earlier check has filled the cache with all the rest. ``plain`` is `user_model.test_logits`: timm
alone, on the test images.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from safetensors.torch import load_file, save_file

from benchmarks import user_model
from benchmarks.reviewed import Loop
from benchmarks.tasks import Task, load_tasks, markdown

_PLAIN = """
import sys
from benchmarks import tasks, user_model
folder, name, model = sys.argv[1:]
user_model.test_logits(user_model.load(model), tasks.load_tasks(folder, [name])[0])
"""


def timed(*arguments: object) -> tuple[subprocess.CompletedProcess, float]:
    """Run Python, and give the processor seconds that it and its children took."""
    before = os.times()
    done = subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    after = os.times()
    user = after.children_user - before.children_user
    system = after.children_system - before.children_system
    return done, user + system


def never_run(model: Path, copy: Path) -> Path:
    """A copy that differs by a rounding error, so that no cache has its outputs."""
    shutil.rmtree(copy, ignore_errors=True)
    file = shutil.copytree(model, copy) / "model.safetensors"
    weights = load_file(model / "model.safetensors")
    weights["bn1.bias"] += 1e-6 * (1 + time.time() % 1)
    save_file(weights, file)
    return copy


def measure(folder: Path, task: Task, work: Path, *, fix: bool) -> list[dict]:
    loop = Loop(task, work)
    run = loop._reviewed("train")
    method = run.fix().method if fix else "none"
    models = {rows: user_model.trained(task, work, rows) for rows in ("train", "fair")}
    run.check(task.test, model=models["train"])
    found = []
    for rows, trained in models.items():
        model = never_run(trained, loop.home / "version")
        line = ["-m", "unspur", "check", run.path, task.test, "--model", model, "--json"]
        done, seconds = timed(*line)
        result = json.loads(done.stdout)
        plain, plain_seconds = timed("-c", _PLAIN, folder, task.name, model)
        plain.check_returncode()
        found.append(
            {
                "task": task.name,
                "fix": method,
                "model": "biased" if rows == "train" else "fair",
                "exit": done.returncode,
                "uses": ", ".join(one["uses"] for one in result["concepts"]),
                "groups worse": sum(one["result"] == "worse" for one in result["groups"]),
                "check, s": seconds,
                "plain, s": plain_seconds,
                "ratio": seconds / plain_seconds,
            }
        )
        print(found[-1], *result["failures"], sep="\n", file=sys.stderr, flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--fix", action="store_true")
    options = parser.parse_args()
    results = []
    for task in load_tasks(options.folder, options.tasks):
        results += measure(options.folder, task, options.work.resolve(), fix=options.fix)
    print(markdown(results, digits=2))


if __name__ == "__main__":
    main()
