"""Finding the training images after a project has been moved or copied, with its run."""

import os
from pathlib import Path

import numpy as np

from unspur.cache import content_keys
from unspur.data.paths import resolve
from unspur.files import StrPath
from unspur.run.records import DataLocation, StoredRows

_ROWS_TO_RECOGNISE = 100


def locate(
    stored: StoredRows, location: DataLocation, run: Path
) -> tuple[list[str], list[str], Path]:
    """Each row's path and file, and the data's root. Data that travelled with the run wins."""
    paths, files = ([*map(os.fsdecode, stored.table[name])] for name in ("path", "file"))
    root, beside = Path(location.root), (run / location.root_from_run).resolve()

    def are_ours(candidates: list[str]) -> bool:
        keys = np.array(content_keys(candidates), "S32")
        return bool(((keys == stored.hashes[: len(keys)]) & (keys != b"")).any())

    are_gone = not any(map(os.path.isfile, files[:_ROWS_TO_RECOGNISE]))
    if any(files) and (are_gone or beside != root.resolve()):
        if are_ours([rebased(file, root, beside) for file in files[:_ROWS_TO_RECOGNISE]]):
            return paths, [rebased(file, root, beside) for file in files], beside
        if are_ours(resolve(paths[:_ROWS_TO_RECOGNISE], beside)):  # they were behind a link
            return paths, resolve(paths, beside), beside
    return paths, files, root


def rebased(path: str, old_root: StrPath, new_root: Path) -> str:
    return path and os.path.normpath(new_root / os.path.relpath(path, old_root))
