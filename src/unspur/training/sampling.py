"""Which images are read when not all are needed. It follows from content, not from row order."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from unspur.concepts.moments import position_in_class
from unspur.rows import Rows

_FIRST, _GROWTH = 200, 1.6  # images of each class in the first round, and the factor for the next
_ROUNDS = 5
_WORTH_SAMPLING = 0.6  # a round that would read more than this share of the images reads all
_FREE_ROWS = 100_000  # supplied embeddings cost nothing to read, so up to this many are all used


def reading_order(rows: Rows) -> np.ndarray:
    """(n,) each row's turn within its class. A missing file gets -1, and is reported at once."""
    missing = rows.keys == b""
    return np.where(missing, -1, position_in_class(rows.y, np.where(missing, b"~", rows.keys)))


def rounds(rows: Rows, *, everything: bool) -> Iterator[np.ndarray]:
    """Ever larger sets of row numbers, for ``find`` to read until its ranking stops changing."""
    is_free = rows.data.embeddings is not None and len(rows) <= _FREE_ROWS
    turns = reading_order(rows)
    for step in count():
        read = np.flatnonzero(turns < _FIRST * _GROWTH**step)
        if everything or is_free or len(read) > _WORTH_SAMPLING * len(rows):
            yield np.arange(len(rows))
            return
        yield read
        if step + 1 == _ROUNDS:
            return
