"""Which images are read when not all are needed. It follows from content, not from row order."""

from collections.abc import Iterator

import numpy as np

from unspur.run.rows import Rows
from unspur.stats.moments import position_in_class

_FIRST = 128  # images of each class in the first round, which finds a thing in a tenth of them
_MANY_CLASSES = 20
_GROWTH = 1.6  # the factor from one round to the next
_ROUNDS = 5
_WORTH_SAMPLING = 0.6  # a fit that would read more than this share of the images reads all
_NEARLY_ALL = 0.8  # the same for a round
_FREE_ROWS = 100_000  # supplied embeddings cost nothing to read, so up to this many are all used
_HARD_SHARE = 0.35  # for a fit: the share with the lowest margins, which is all read
_RANDOM_SHARE = 0.1  # and the share that is drawn from the whole class besides
_LEAST_RANDOM = 320  # but no fewer images than this


def reading_order(rows: Rows) -> np.ndarray:
    """(n,) each row's turn within its class. A missing file gets -1, and is reported at once.

    Every unit, such as a patient, has a turn before any has a second.
    """
    missing = rows.keys == b""
    missing_last = np.where(missing, b"~", rows.keys)
    if not rows.has_units:
        return np.where(missing, -1, position_in_class(rows.y, missing_last))
    turn_in_unit = position_in_class(rows.units, missing_last)
    order = np.lexsort((missing_last, turn_in_unit, missing)).argsort()
    return np.where(missing, -1, position_in_class(rows.y, order))


def rounds(rows: Rows, *, everything: bool) -> Iterator[np.ndarray]:
    """Ever larger sets of row numbers, for ``find`` to read until no link is left in doubt."""
    is_free = rows.data.embeddings is not None and len(rows) <= _FREE_ROWS
    turns = reading_order(rows)
    first = _first_round(len(rows.context.classes))
    for step in range(_ROUNDS):
        read = np.flatnonzero(turns < first * _GROWTH**step)
        if everything or is_free or len(read) > _NEARLY_ALL * len(rows):
            yield np.arange(len(rows))
            return
        yield read


def _first_round(k: int) -> float:
    """The more images there are in the other classes, the fewer of a class prove a link."""
    if k == 2:
        return 1.5 * _FIRST
    return _FIRST * float(np.clip(_MANY_CLASSES / k, 0.5, 1))


def for_fit(
    logits: np.ndarray, y: np.ndarray, keys: np.ndarray, strata: np.ndarray, drawn: np.ndarray
) -> np.ndarray | None:
    """(n,) how often to count each row in a fit; 0 for one that need not be read. None: read all.

    A repair learns from the exceptions to a shortcut, and a model that takes the shortcut is least
    sure of those, even where it gets them right. So in each of the ``strata`` (n,), the rows with
    the lowest margins in ``logits`` (n, k) are all read. A random sample of the others, which
    includes those already ``drawn`` (n,), is repeated to stand for them all. The fit then sees the
    same mix as in all the rows, whether or not the margins told anything.
    """
    margins = _margins(logits, y)
    counts = np.ones(len(y), np.int64)
    order = np.lexsort((keys, strata))
    stratum_starts = np.flatnonzero(np.diff(strata[order])) + 1
    for rows in np.split(order, stratum_starts):
        sample_size = max(_LEAST_RANDOM, _RANDOM_SHARE * len(rows))
        is_drawn = drawn[rows] | (np.arange(len(rows)) < sample_size)
        easy = margins[rows] > np.quantile(margins[rows], _HARD_SHARE)  # with tied outputs, none
        standing = rows[easy & is_drawn]
        if len(standing):
            counts[rows[easy]] = 0
            counts[standing] = np.bincount(np.arange(easy.sum()) % len(standing))
    return counts if np.count_nonzero(counts) <= _WORTH_SAMPLING * len(y) else None


def _margins(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(n,) how far each row's own class is ahead of the best other."""
    others = logits.astype(np.float32)
    own = others[np.arange(len(y)), y]
    others[np.arange(len(y)), y] = -np.inf
    return own - others.max(axis=1)
