"""Match the rows of a second table to the data's images by the file that each path names."""

# pathlib is several times slower per row.
# ruff: noqa: PTH113, PTH114

import filecmp
from collections.abc import Sequence
from os.path import isfile, islink, realpath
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
    rows = np.full(len(files), -1)
    repeats: list[tuple[int, int]] = []
    own = resolve(paths, folder)

    def match(listed: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
        index = {file: row for row, file in enumerate(listed)}
        if len(index) < len(listed):
            repeats.extend((index[f], row) for row, f in enumerate(listed) if index[f] != row)
        return np.fromiter((index.get(file, -1) for file in wanted), int, len(wanted))

    rows[:] = match(own, files)
    left = np.flatnonzero(rows < 0)
    if len(left) and folder.resolve() != root.resolve():
        found = match(resolve(paths, root), [files[i] for i in left])
        # train/preds.csv names train/cat/1.jpg, and must not lend its row to test/cat/1.jpg.
        for at, (i, row) in enumerate(zip(left.tolist(), found.tolist(), strict=True)):
            if row >= 0 and _another_image(own[row], files[i]):
                found[at] = -1
        rows[left] = found
        left = np.flatnonzero(rows < 0)
    if len(left):  # the images themselves may be links, on either side
        rows[left] = match(_targets(own), _targets([files[i] for i in left]))

    pairs = np.array(repeats, int).reshape(-1, 2)
    return rows, pairs[np.isin(pairs[:, 0], rows)]


def _another_image(one: str, other: str) -> bool:
    return isfile(one) and isfile(other) and not filecmp.cmp(one, other, shallow=False)


def _targets(files: Sequence[str]) -> list[str]:
    return [realpath(file) if islink(file) else file for file in files]
