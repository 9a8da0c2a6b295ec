"""One pass over the rows: in how many images of each class is each concept present."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unspur.stats.moments import class_means

Scorer = Callable[[np.ndarray], np.ndarray]
"""From (r,) row numbers to their (r, m) scores. NaN is a missing value."""

_SAMPLE_ROWS, _CHUNK_ROWS = 4000, 8192


@dataclass(frozen=True)
class Survey:
    """``m`` concepts over ``k`` classes. A row with a missing value is left out of every count."""

    levels: np.ndarray
    """(m,) the score above which an image shows the concept."""
    known: np.ndarray
    """(k, m) how many rows have a score."""
    shown: np.ndarray
    """(k, m) how many of those are above the level."""
    total: np.ndarray
    """(k, m) the sum of the scores."""
    total_shown: np.ndarray
    """(k, m) the sum of the scores that are above the level."""
    sample: np.ndarray
    """(m, s) the scores of a sample of the rows."""
    sample_y: np.ndarray
    independent: float
    """Units for each row: under 1 where rows belong together, as a patient's do."""

    @cached_property
    def means(self) -> np.ndarray:
        """(k, m) mean scores."""
        return self.total / self.known.clip(1)

    @cached_property
    def shares(self) -> np.ndarray:
        """(k, m) the share of a class that shows the concept; NaN if all its values are missing."""
        return _ratio(self.shown, self.known)

    def shares_elsewhere(self, weights: np.ndarray) -> np.ndarray:
        """(k, m) the same for the rest, if a row stands for its class's ``weights`` (k,) rows."""
        shown, known = self.shown * weights[:, None], self.known * weights[:, None]
        return _ratio(shown.sum(axis=0) - shown, known.sum(axis=0) - known).clip(0, 1)

    def p_values(self, c: int, concepts: np.ndarray) -> np.ndarray:
        """Fisher's exact test of presence in class ``c`` against the rest, not corrected."""
        from scipy.stats import hypergeom

        shown, known = self.shown[:, concepts], self.known[:, concepts]
        cells = [shown[c], known[c] - shown[c], shown.sum(axis=0) - shown[c]]
        cells.append(known.sum(axis=0) - sum(cells))
        both, only_class, only_shown, neither = np.rint(np.array(cells) * self.independent)
        margins = both + only_class + only_shown + neither, both + only_shown, both + only_class
        tail = np.minimum(hypergeom.cdf(both, *margins), hypergeom.sf(both - 1, *margins))
        return np.nan_to_num(2 * tail, nan=1).clip(max=1)

    def inside_classes(self, concepts: np.ndarray) -> np.ndarray:
        """(len(concepts), s) the sample's scores less their class's mean; 0 where missing."""
        centres = self.means[:, concepts].T.astype(np.float32)
        inside = np.nan_to_num(self.sample[concepts] - centres[:, self.sample_y])
        rounding_error = 1e-5 * np.abs(centres).max(axis=1, keepdims=True)
        return np.where(np.abs(inside) > rounding_error, inside, 0)

    def presence(self, concepts: np.ndarray) -> np.ndarray:
        """(len(concepts), s) bool: which rows of the sample show each concept."""
        return self.sample[concepts] > self.levels[concepts, None]


def sample_rows(order: np.ndarray) -> np.ndarray:
    """The rows on which levels are set and concepts compared: the first, sorted by ``order`` (n,).

    The labels play no part, and with keys that follow from content neither does row order.
    """
    return np.argsort(order, kind="stable")[:_SAMPLE_ROWS]


def survey(
    score: Scorer,
    y: np.ndarray,
    k: int,
    *,
    find_levels: Callable[[np.ndarray], np.ndarray],
    order: np.ndarray,
    units: np.ndarray,
) -> Survey:
    """``find_levels`` maps a sample's (s, m) scores to (m,) levels, and never sees the labels."""
    rows = sample_rows(order)
    sample = score(rows)
    levels = find_levels(sample)
    sums = np.zeros((4, k, len(levels)))
    for start in range(0, len(y), _CHUNK_ROWS):
        chunk = rows if len(rows) == len(y) else np.arange(start, min(start + _CHUNK_ROWS, len(y)))
        scores = sample if chunk is rows else score(chunk)
        known, shown = ~np.isnan(scores), scores > levels
        scores, sizes = np.where(known, scores, 0), np.bincount(y[chunk], minlength=k)[:, None]
        for total, values in zip(sums, (known, shown, scores, scores * shown), strict=True):
            total += class_means(values.astype(np.float32), y[chunk], k) * sizes
    known, shown = np.rint(sums[:2])
    independent = len(np.unique(units)) / len(y)
    by_concept = np.ascontiguousarray(sample.T)
    return Survey(levels, known, shown, sums[2], sums[3], by_concept, y[rows], independent)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 1e-6)
