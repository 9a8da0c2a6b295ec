"""How sharply some scores fall into a high group and a low one.

An artefact is there or not, so its scores form two groups with a gap between them. Real evidence
comes by degrees, so its scores form one bell curve, which can be cut anywhere.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tally:
    """The count, sum and sum of squares of some groups of scores. All three have one shape."""

    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, members: np.ndarray) -> Tally:
        """One group for each column of ``scores`` (n, ...): the rows that are its ``members``."""
        kept = np.where(members, scores, 0).astype(np.float64)
        return cls(members.sum(axis=0), kept.sum(axis=0), np.square(kept).sum(axis=0))

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    def __sub__(self, other: Tally) -> Tally:
        return Tally(
            self.count - other.count, self.total - other.total, self.squares - other.squares
        )

    def __getitem__(self, index: Any) -> Tally:
        return Tally(self.count[index], self.total[index], self.squares[index])

    def pooled(self) -> Tally:
        """The groups along the first axis, taken as one."""
        return Tally(self.count.sum(axis=0), self.total.sum(axis=0), self.squares.sum(axis=0))

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    @property
    def deviation(self) -> np.ndarray:
        variance = self.squares / np.maximum(self.count, 1) - self.mean**2
        return np.sqrt(variance.clip(0))


def split(high: Tally, low: Tally) -> np.ndarray:
    """The gap between two groups' means, over the sum of their deviations; 0 if one is empty."""
    gap = high.mean - low.mean
    spread = np.maximum(high.deviation + low.deviation, 1e-3 * np.abs(gap) + 1e-12)
    return np.where((high.count > 0) & (low.count > 0), gap / spread, 0)


def sharpness(high: Tally, low: Tally) -> np.ndarray:
    """`split`, as a multiple of what a bell curve gives when it is cut into groups of these sizes.

    So 1 means by degrees, however rare the high group is.
    """
    share = high.count / np.maximum(high.count + low.count, 1)
    return split(high, low) / _split_of_a_bell_curve(share.clip(1e-6, 1 - 1e-6))


def sharpest_cut(scores: np.ndarray, *, fewest: int) -> np.ndarray:
    """For each column of ``scores`` (n, m), a level between its two sharpest groups.

    Each group has at least ``fewest`` rows, of which there must be enough. The sharpest division
    sheds a small group's stragglers, so the level is put in the widest gap between that division
    and the midpoint of the two groups.
    """
    ordered = -np.sort(-scores.astype(np.float64), axis=0)
    counts = np.arange(1, len(ordered) + 1)[:, None]
    highest = Tally(counts, np.cumsum(ordered, axis=0), np.cumsum(ordered**2, axis=0))
    cuts = slice(fewest - 1, len(ordered) - fewest)
    high = highest[cuts]
    low = highest[-1] - high
    above = ordered[cuts]
    below = ordered[1:][cuts]
    levels = (above + below) / 2

    columns = np.arange(scores.shape[1])
    best = sharpness(high, low).argmax(axis=0), columns
    midpoint = (high.mean[best] + low.mean[best]) / 2
    is_between = above >= np.minimum(levels[best], midpoint)
    is_between &= below <= np.maximum(levels[best], midpoint)
    return levels[np.where(is_between, above - below, -1).argmax(axis=0), columns]


def _split_of_a_bell_curve(share: np.ndarray) -> np.ndarray:
    """From the moments of the truncated normal distribution. It is 1.32 for two halves."""
    from scipy.special import ndtri

    level = ndtri(1 - share)
    density = np.exp(-(level**2) / 2) / np.sqrt(2 * np.pi)
    above = density / share
    below = density / (1 - share)
    deviation_above = np.sqrt(1 + level * above - above**2)
    deviation_below = np.sqrt(1 - level * below - below**2)
    return (above + below) / (deviation_above + deviation_below)
