"""Differences between two classifiers on the same rows, with 95% intervals.

Rows that both get right, or both wrong, add no uncertainty, so these intervals are much narrower
than those of the two scores. Rows of one unit, such as a patient, count as one observation.
"""

from dataclasses import dataclass

import numpy as np

from unspur.metrics.accuracy import Cells
from unspur.metrics.separation import placements


@dataclass(frozen=True)
class Difference:
    value: float
    low: float
    high: float


NO_DIFFERENCE = Difference(0.0, 0.0, 0.0)
"""Between classifiers that give the same predictions."""

SAME_PROBABILITY = 1e-6
"""Probabilities that differ by less differ only by rounding."""

TAIL = 0.025
"""The chance that is left on each side of an interval. Divide it among many comparisons."""

_MOST_ADDED_UNITS = 4


def mean_difference(
    differences: np.ndarray, units: np.ndarray, *, tail: float = TAIL
) -> Difference:
    """The mean of (n,) paired differences from -1 to 1, with (n,) integer ``units``."""
    value = float(differences.mean())
    unseen = _unseen_variance(np.zeros(len(units), int), units, np.ones(1))
    return _interval(value, (differences - value) / len(differences), units, unseen, tail)


def mean_group_gain(
    right: np.ndarray, baseline: np.ndarray, cells: Cells, units: np.ndarray, *, tail: float = TAIL
) -> Difference:
    """From (n,) bool answers of a classifier and its baseline, and (n,) integer ``units``."""
    gain = right.astype(float) - baseline
    sizes = np.bincount(cells.cell)
    means = np.bincount(cells.cell, gain[cells.rows]) / sizes
    share = cells.judged / sizes / cells.judged.sum()
    value = float(cells.row_weights(len(gain)) @ gain)
    # A cell of one unit shows no spread of its own, so its distance from the others stands in.
    centres = means + (value - means) / _count_units(cells.cell, units[cells.rows])
    residuals = (gain[cells.rows] - centres[cells.cell]) * share[cells.cell]
    unseen = _unseen_variance(cells.cell, units[cells.rows], share * sizes)
    return _interval(value, residuals, units[cells.rows], unseen, tail)


def auroc_gain(
    positive: np.ndarray, scores: np.ndarray, baseline: np.ndarray, units: np.ndarray
) -> Difference:
    """DeLong's interval, summed by unit as Obuchowski (1997) does. Both sides must have rows."""
    gain = placements(positive, scores) - placements(positive, baseline)
    if np.allclose(scores, baseline, rtol=0, atol=SAME_PROBABILITY, equal_nan=True):
        return NO_DIFFERENCE
    value = float(gain[positive].mean())
    sizes = np.where(positive, positive.sum(), (~positive).sum())
    unseen = _unseen_variance(positive.astype(int), units, np.ones(2))
    return _interval(value, (gain - value) / sizes, units, unseen, TAIL)


def _unseen_variance(part: np.ndarray, units: np.ndarray, weights: np.ndarray) -> float:
    """As Agresti and Min (2005) do, add to each part half a unit that each side wins alone.

    Two classifiers that agree on a few units are not thereby known to be equal. Many parts
    share a few such units (Price and Bonett 2004), which would otherwise outweigh the data.
    """
    added = min(1.0, _MOST_ADDED_UNITS / np.count_nonzero(weights))
    return float(added * np.square(weights / _count_units(part, units)).sum())


def _count_units(part: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(np.c_[part, units], axis=0)[:, 0])


def _interval(
    value: float, residuals: np.ndarray, units: np.ndarray, extra_variance: float, tail: float
) -> Difference:
    from scipy.special import stdtrit

    _, unit = np.unique(units, return_inverse=True)
    sums = np.bincount(unit, residuals)
    if len(sums) < 2:
        return Difference(value, -1.0, 1.0)
    variance = sums @ sums * len(sums) / (len(sums) - 1) + extra_variance
    reach = float(stdtrit(len(sums) - 1, 1 - tail) * np.sqrt(variance))
    return Difference(value, max(value - reach, -1.0), min(value + reach, 1.0))
