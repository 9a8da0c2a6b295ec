"""Match the rows of a second table to the data's images by the file that each path names."""

# pathlib is several times slower per row.
# ruff: noqa: PTH113, PTH114, PTH120

import filecmp
from collections.abc import Sequence
from functools import cache
from os.path import dirname, isdir, isfile, islink, realpath
from pathlib import Path

import numpy as np

from unspur.data.paths import resolve


def join_paths(
    files: Sequence[str], root: Path, paths: Sequence[str], folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Find each of ``files`` (absolute, of data in ``root``) among a table's ``paths``.

    Paths are resolved against the table's ``folder`` and, failing that, against ``root``.

    Returns:
        rows: (n,) the table's row for each file, or -1.
        repeats: (r, 2) pairs of a row in ``rows`` and an earlier row for the same file.
    """
    repeats: list[tuple[int, int]] = []

    def match(listed: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
        index = {file: row for row, file in enumerate(listed)}
        if len(index) < len(listed):
            pairs = ((index[file], row) for row, file in enumerate(listed))
            repeats.extend((last, row) for last, row in pairs if last != row)
        return np.fromiter((index.get(file, -1) for file in wanted), int, len(wanted))

    def unmatched() -> list[str]:
        return [file for file, lacking in zip(files, (rows < 0).tolist(), strict=True) if lacking]

    own = resolve(paths, folder)
    rows = match(own, files)
    left = unmatched()
    if left and folder.resolve() != root.resolve():
        # train/preds.csv names train/cat/1.jpg, and must not lend its row to test/cat/1.jpg.
        elsewhere = _existing(own)
        found = match(resolve(paths, root), left)
        for at in np.flatnonzero((found >= 0) & elsewhere[found]).tolist():
            if isfile(left[at]) and not filecmp.cmp(own[found[at]], left[at], shallow=False):
                found[at] = -1
        rows[rows < 0] = found
    if left := unmatched():  # the images themselves may be links, on either side
        rows[rows < 0] = match(_targets(own), _targets(left))

    pairs = np.array(repeats, int).reshape(-1, 2)
    return rows, pairs[np.isin(pairs[:, 0], rows)]


def _existing(files: Sequence[str]) -> np.ndarray:
    has_folder = cache(isdir)
    return np.array([has_folder(dirname(file)) and isfile(file) for file in files], bool)


def _targets(files: Sequence[str]) -> list[str]:
    return [realpath(file) if islink(file) else file for file in files]
