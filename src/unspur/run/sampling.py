"""How many images ``find`` reads: more of each class, until its suspects stop changing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np

from unspur.concepts.moments import position_in_class
from unspur.detect.ranking import Pick
from unspur.run.rows import Rows

_FIRST, _GROWTH = 200, 1.6
_ROUNDS = 5
_WORTH_SAMPLING = 0.6
_FREE_ROWS = 100_000
_TOP = 3
_UNSETTLED_CLASSES = 0.05


def places(rows: Rows) -> np.ndarray:
    """(n,) each row's turn within its class. A missing file takes none, and is reported at once."""
    missing = rows.keys == b""
    return np.where(missing, -1, position_in_class(rows.y, np.where(missing, b"~", rows.keys)))


def rounds(rows: Rows, *, everything: bool) -> Iterator[np.ndarray]:
    """Ever larger sets of row numbers. They follow from content, not from order or the cache."""
    is_free = rows.data.embeddings is not None and len(rows) <= _FREE_ROWS
    turns = places(rows)
    for step in count():
        read = np.flatnonzero(turns < _FIRST * _GROWTH**step)
        if everything or is_free or len(read) > _WORTH_SAMPLING * len(rows):
            yield np.arange(len(rows))
            return
        yield read
        if step + 1 == _ROUNDS:
            return


def settled(before: list[Pick], now: list[Pick], undecided: np.ndarray) -> bool:
    """Whether nearly every class has no leading suspect that is new, and no link still open."""
    listed = {(pick.class_index, j) for pick in before for j in (pick.concept, *pick.also)}
    changed, places = undecided.copy(), np.zeros(len(undecided), int)
    for pick in now:
        c = pick.class_index
        places[c] += 1
        if pick.role == "suspect" and places[c] <= _TOP:
            changed[c] |= not any((c, j) in listed for j in (pick.concept, *pick.also))
    return bool(changed.mean() <= _UNSETTLED_CLASSES)
