"""Labelled images that the page only measures on: finding sets beside the data, and uploads."""

import os
from pathlib import Path
from typing import Any

from unspur.errors import InputError
from unspur.progress import quiet
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData

_TABLES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl")
_HELD_OUT_WORDS = ("val", "test", "held", "hold", "dev", "extern")
_MOST_CHOICES = 20


def choices(training: TrainingData) -> dict[str, tuple[Path, str]]:
    """By name: a source and a split. They are the training data's other splits, and the tables and
    folders beside it whose names say that they are held out.

    The browser can only choose among these, so it cannot have other files of this machine read.
    """
    location = training.context.settings.data
    if location.source is None or location.embeddings_given:
        return {}
    source = Path(location.source)
    found = {
        f"{source.name}, {split} split": (source, split)
        for split in ("val", "test")
        if _has_other_rows(training, source, split)
    }
    for path in sorted(source.parent.glob("*")):
        is_data = path.suffix.lower() in _TABLES or path.is_dir()
        is_named = any(word in path.name.lower() for word in _HELD_OUT_WORDS)
        if is_data and is_named and path not in (source, training.store.path):
            split = "test" if "test" in path.name.lower() else "val"
            found[path.name] = (path, split)
    return dict(list(found.items())[:_MOST_CHOICES])


def uploaded(training: TrainingData, folder: Path) -> tuple[str, Any]:
    """The name and the data of an uploaded folder: its table of labels, or its class folders."""
    entries = list(folder.iterdir())
    top = entries[0] if len(entries) == 1 else folder
    tables = [path for path in sorted(top.glob("*")) if path.suffix.lower() in _TABLES]
    errors = []
    for source in [*tables, top]:
        try:
            rows = Rows.read(training.context, source, split="val")
            _ = rows.y  # raises if a label is not one of the run's classes
        except InputError as error:
            errors.append(str(error).replace(f"{folder}{os.sep}", ""))
            continue
        if not all(Path(file).resolve().is_relative_to(folder) for file in rows.files):
            raise InputError(f"{source.name} names images outside the folder. Put them inside it.")
        return top.name, rows.data
    raise InputError(errors[0])


def _has_other_rows(training: TrainingData, source: Path, split: Any) -> bool:
    try:
        with quiet():
            files = Rows.read(training.context, source, split=split).files
    except InputError:
        return False
    return set(files).isdisjoint(training.rows.files)
