"""One pass over the rows: in how many images of each class is each concept, and how sharply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unspur.concepts.presence import rows_for_levels
from unspur.stats.moments import class_sums, unit_weights
from unspur.stats.sharpness import Tally, sharpness
from unspur.stats.unit_votes import UnitVotes, count_votes

Scorer = Callable[[np.ndarray], np.ndarray]
"""From (r,) row numbers to their (r, m) scores. NaN is a missing value."""

_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Survey:
    """``m`` concepts over ``k`` classes. A row with a missing value is left out of every count."""

    levels: np.ndarray
    """(m,) the score above which an image shows the concept."""
    known: Tally
    """(k, m) the rows that have a score."""
    shown: Tally
    """(k, m) those of them that are above the level."""
    votes: UnitVotes
    sample: np.ndarray
    """(m, s) the scores of a sample of the rows."""
    sample_y: np.ndarray

    @cached_property
    def means(self) -> np.ndarray:
        """(k, m) mean scores."""
        return self.known.mean

    @cached_property
    def shares(self) -> np.ndarray:
        """(k, m) the share of a class that shows the concept; NaN if all its values are missing."""
        return _ratio(self.shown.count, self.known.count)

    @cached_property
    def not_shown(self) -> Tally:
        return self.known - self.shown

    @property
    def sharpness(self) -> np.ndarray:
        """(m,) between the images that show a concept and those that do not, in any class."""
        return sharpness(self.shown.pooled(), self.not_shown.pooled())

    @property
    def sharpness_in_class(self) -> np.ndarray:
        """(k, m)"""
        return sharpness(self.shown, self.not_shown)

    def shares_elsewhere(self, weights: np.ndarray) -> np.ndarray:
        """(k, m) `shares` of the rest, if a row stands for its class's ``weights`` (k,) rows."""
        shown = self.shown.count * weights[:, None]
        known = self.known.count * weights[:, None]
        return _ratio(shown.sum(axis=0) - shown, known.sum(axis=0) - known).clip(0, 1)

    def p_values(self, c: int, concepts: np.ndarray) -> np.ndarray:
        """Fisher's exact test of presence in class ``c`` against the rest, not corrected."""
        shown, known = self.votes.as_independent(concepts, self.known.count)
        return fisher_test(
            shown[c], known[c], shown.sum(axis=0) - shown[c], known.sum(axis=0) - known[c]
        )

    def inside_classes(self, concepts: np.ndarray) -> np.ndarray:
        """(len(concepts), s) the sample's scores less their class's mean; 0 where missing."""
        centres = self.means[:, concepts].T.astype(np.float32)
        inside = np.nan_to_num(self.sample[concepts] - centres[:, self.sample_y])
        rounding_error = 1e-5 * np.abs(centres).max(axis=1, keepdims=True)
        return np.where(np.abs(inside) > rounding_error, inside, 0)

    def presence(self, concepts: np.ndarray) -> np.ndarray:
        """(len(concepts), s) bool: which rows of the sample show each concept."""
        return self.sample[concepts] > self.levels[concepts, None]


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
    sampled = rows_for_levels(order)
    sample = score(sampled)
    levels = find_levels(sample)
    weights = unit_weights(units)
    known, shown, votes = np.zeros((3, 3, k, len(levels)))
    for start in range(0, len(y), _CHUNK_ROWS):
        if len(sampled) == len(y):
            rows = sampled
            scores = sample
        else:
            rows = np.arange(start, min(start + _CHUNK_ROWS, len(y)))
            scores = score(rows)
        is_known = ~np.isnan(scores)
        is_shown = scores > levels
        known += _sums(scores, is_known, y[rows], k)
        shown += _sums(scores, is_shown, y[rows], k)
        votes += count_votes(is_known, is_shown, y[rows], k, units[rows], weights[rows])
    return Survey(
        levels=levels,
        known=Tally(*known),
        shown=Tally(*shown),
        votes=UnitVotes(*votes),
        sample=np.ascontiguousarray(sample.T),
        sample_y=y[sampled],
    )


def fisher_test(
    hits: np.ndarray, count: np.ndarray, other_hits: np.ndarray, other_count: np.ndarray
) -> np.ndarray:
    """The two-sided p-value that two groups have the same share of hits. Counts are rounded."""
    from scipy.stats import hypergeom

    hits, count, other_hits, other_count = np.rint([hits, count, other_hits, other_count])
    margins = (count + other_count, hits + other_hits, count)
    tail = np.minimum(hypergeom.cdf(hits, *margins), hypergeom.sf(hits - 1, *margins))
    return np.nan_to_num(2 * tail, nan=1).clip(max=1)


def _sums(scores: np.ndarray, members: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """(3, k, m) over each class's ``members``: their count, scores and squares."""
    kept = np.where(members, scores, 0).astype(np.float64)
    return np.stack(
        [
            class_sums(members.astype(np.float32), y, k),
            class_sums(kept, y, k),
            class_sums(np.square(kept, out=kept), y, k),
        ]
    )


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 1e-6)
