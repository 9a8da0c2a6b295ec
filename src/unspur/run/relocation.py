"""Finding a run's images, model and encoder after the project has been moved or copied."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unspur.cache import content_keys
from unspur.data.paths import resolve
from unspur.files import StrPath
from unspur.run.records import DataLocation, Settings, StoredRows

_ROWS_TO_RECOGNISE = 100


class Located(NamedTuple):
    """Where the training rows are now, in the terms of `Data`."""

    paths: list[str]
    files: list[str]
    root: Path


def locate(stored: StoredRows, location: DataLocation, run: Path) -> Located:
    """Data that travelled with the run wins over data that is still where it was."""
    paths = [os.fsdecode(path) for path in stored.table["path"]]
    files = [os.fsdecode(file) for file in stored.table["file"]]
    root = Path(location.root)
    beside = (run / location.root_from_run).resolve()

    def are_ours(candidates: list[str]) -> bool:
        keys = np.array(content_keys(candidates), "S32")
        matches = (keys == stored.hashes[: len(keys)]) & (keys != b"")
        return bool(matches.any())

    are_gone = not any(map(os.path.isfile, files[:_ROWS_TO_RECOGNISE]))
    if any(files) and (are_gone or beside != root.resolve()):
        if are_ours([rebased(file, root, beside) for file in files[:_ROWS_TO_RECOGNISE]]):
            return Located(paths, [rebased(file, root, beside) for file in files], beside)
        if are_ours(resolve(paths[:_ROWS_TO_RECOGNISE], beside)):  # they were behind a link
            return Located(paths, resolve(paths, beside), beside)
    return Located(paths, files, root)


def follow_moved_files(settings: Settings, run: Path) -> Settings:
    """With the outputs, the model and the networks that were moved or copied with the run."""
    if settings.made_at is None:  # only the way from the run to the data is known
        old_base = Path(settings.data.root)
        new_base = run / settings.data.root_from_run
    else:
        old_base = Path(settings.made_at)
        new_base = run

    def follow(path: str | None) -> str | None:
        if not path or not Path(path).is_absolute() or Path(path).anchor != old_base.anchor:
            return path
        moved = rebased(path, old_base, new_base)
        return moved if Path(moved).exists() else path

    def follow_entry(about: Any, key: str) -> Any:
        return about | {key: follow(about[key])} if about else about

    return replace(
        settings,
        predictions=follow(settings.predictions),
        model=follow_entry(settings.model, "source"),
        encoder=follow_entry(settings.encoder, "name"),
        backbone=follow_entry(settings.backbone, "name"),
    )


def rebased(path: str, old_root: StrPath, new_root: Path) -> str:
    """``path``, as far from ``new_root`` as it was from ``old_root``. An empty one stays so."""
    if not path:
        return path
    return os.path.normpath(new_root / os.path.relpath(path, old_root))
