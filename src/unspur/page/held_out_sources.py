"""Where the page can get held-out images: sets beside the training data, and uploads."""

import os
from pathlib import Path

from unspur.errors import InputError
from unspur.progress import quiet
from unspur.run.folder import MANIFEST
from unspur.run.relocation import rebased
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
    source = Path(rebased(location.source, location.root, training.rows.data.root))
    found = {}
    taken = set(training.rows.files)
    for split in ("val", "test"):  # asking for a test split that is not there gives the val split
        files = _files(training, source, split)
        if files and taken.isdisjoint(files):
            found[f"{source.name}, {split} split"] = (source, split)
            taken.update(files)
    for path in sorted(source.parent.glob("*")):
        is_data = path.suffix.lower() in _TABLES or path.is_dir()
        is_named = any(word in path.name.lower() for word in _HELD_OUT_WORDS)
        if is_data and is_named and path != source and not (path / MANIFEST).exists():
            split = "test" if "test" in path.name.lower() else "val"
            found[path.name] = (path, split)
    return dict(list(found.items())[:_MOST_CHOICES])


def holding(
    training: TrainingData, among: dict[str, tuple[Path, str]], files: set[str]
) -> set[str]:
    """The names of the `choices` that hold just these files."""
    return {name for name, where in among.items() if set(_files(training, *where)) == files}


def uploaded(training: TrainingData, folder: Path) -> tuple[str, Rows, list[str]]:
    """An uploaded folder's name, and the rows of its table of labels or of its class folders.

    Last comes a sentence for each table that could not be used.
    """
    entries = list(folder.iterdir())
    top = entries[0] if len(entries) == 1 else folder
    tables = [path for path in sorted(top.glob("*")) if path.suffix.lower() in _TABLES]
    unused = []
    for source in [*tables, top]:
        try:
            rows = Rows.read(training.context, source, split="val")
            if set(rows.data.labels or ()).isdisjoint(training.context.classes):
                _ = rows.y  # raises, with the run's classes
        except InputError as error:
            reason = str(error).replace(f"{folder}{os.sep}", "")
            unused.append(f"{source.name} could not be used. {reason}")
            continue
        if not all(Path(file).resolve().is_relative_to(folder) for file in rows.files):
            raise InputError(f"{source.name} names images outside the folder. Put them inside it.")
        return top.name, rows, unused
    raise InputError(unused[0])


def _files(training: TrainingData, source: Path, split: str) -> list[str]:
    try:
        with quiet():
            return Rows.read(training.context, source, split=split).files
    except InputError:
        return []
