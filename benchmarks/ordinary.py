"""The part of `benchmarks.findings` for ordinary tasks: is the artefact first, and little else?

A card *shows* the artefact if its scores tell the training images that have it from the rest of
their class, with an AUC of at least 0.9.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import unspur
from benchmarks import planting, user_model
from benchmarks.tasks import Task

SHOWS = 0.9
SHARES = (0.1, 0.2)

Row = dict[str, object]


def audited(task: Task, work: Path) -> Iterator[Row]:
    """The task and its fair data, each with the model that was trained on it, and with none."""
    for data in ("train", "fair"):
        rows = user_model.training_rows(task, data)
        for model in (user_model.trained(task, work, data), None):
            about = {"task": task.name, "data": data, "model": "yes" if model else "no"}
            yield about | _judged(rows, task.artefact_class, model=model)


def planted(task: Task, work: Path, artefacts: list[str], shares: list[float]) -> Iterator[Row]:
    """Each artefact on the fair data, in one of the five largest classes by turns."""
    fair = user_model.training_rows(task, "fair")
    largest = fair["label"].value_counts().index[:5]
    for artefact in artefacts:
        class_name = largest[list(planting.ARTEFACTS).index(artefact) % len(largest)]
        for share in shares:
            rows = planting.plant(fair, artefact, class_name, share, work / "planted" / task.name)
            about = {"task": task.name, "artefact": artefact, "share, %": round(100 * share)}
            yield about | _judged(rows, class_name)


def timed(task: Task, work: Path, other_source: Path) -> Row:
    """Seconds for ``find --model`` with no image in the cache, here and for another version."""
    model = user_model.trained(task, work)
    sources = {"other": other_source.resolve(), "this": Path(unspur.__file__).parents[1]}
    row: Row = {"task": task.name}
    for name, source in sources.items():
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder, "images.csv")
            user_model.training_rows(task).drop(columns="group").to_csv(table, index=False)
            Path(folder, "one.csv").write_text(f"path\n{task.files('test')[0]}\n")
            settings = os.environ | {"PYTHONPATH": str(source), "UNSPUR_CACHE": f"{folder}/cache"}
            program = [sys.executable, "-m", "unspur"]
            quietly = {"env": settings, "cwd": folder, "capture_output": True}
            subprocess.run([*program, "embed", "one.csv"], check=True, **quietly)  # converts
            start = time.perf_counter()
            find = ["find", table, "--model", model, "--unit", "unit", "--out", "run"]
            done = subprocess.run([*program, *find], check=False, **quietly)
            row[f"{name}, s"] = time.perf_counter() - start
            row[f"{name} finished"] = done.returncode == 0
    return row | {"times as fast": row["other, s"] / row["this, s"]}


def _judged(rows: pd.DataFrame, class_name: str, model: Path | None = None) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        run = unspur.find(rows.drop(columns="group"), folder, model=model, unit="unit")
        findings = run.findings
        found: Row = {"flagged": int(findings["flagged"].sum())}
        members = rows[rows["label"] == class_name].head(400)
        has_it = members["group"] == "artefact"
        if not has_it.any():
            return found
        scores = run.scores(members[["path"]])
    for card in findings[findings["class"] == class_name].to_dict("records"):
        if card["strength"] > 0 and roc_auc_score(has_it, scores[card["concept"]]) >= SHOWS:
            about = {"priority": str(card["priority"]), "is flagged": card["flagged"]}
            return found | about | {"card": card["concept"], "uses": card["uses"]}
    return found | {"priority": "not listed", "is flagged": False}
