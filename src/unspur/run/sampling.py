"""How many images ``find`` reads: more of each class, until its suspects stop changing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np

from unspur.concepts.moments import position_in_class
from unspur.run.rows import Rows

_FIRST, _GROWTH = 200, 1.6
_ROUNDS = 5
_WORTH_SAMPLING = 0.6
_FREE_ROWS = 100_000
_TOP = 3
_SETTLED_CLASSES = 0.95

Suspects = list[list[set[str]]]
"""For each class, each flagged row's concept with its synonyms, in order."""


def rounds(rows: Rows, *, everything: bool) -> Iterator[np.ndarray]:
    """Ever larger sets of row numbers. They follow from content, not from order or the cache."""
    is_free = rows.data.embeddings is not None and len(rows) <= _FREE_ROWS
    places = position_in_class(rows.y, rows.keys)
    for step in count():
        read = np.flatnonzero(places < _FIRST * _GROWTH**step)
        if everything or is_free or len(read) > _WORTH_SAMPLING * len(rows):
            yield np.arange(len(rows))
            return
        yield read
        if step + 1 == _ROUNDS:
            return


def settled(before: Suspects, now: Suspects, undecided: np.ndarray) -> bool:
    """Whether nearly every class has no new leading suspect, and no link that is still open."""
    same = [
        all(any(row & old for old in was) for row in rows[:_TOP])
        for was, rows in zip(before, now, strict=True)
    ]
    return bool((same & ~undecided).mean() >= _SETTLED_CLASSES)
