"""Divide scores into a low group and a high one, without any label."""

import numpy as np

_OUTLIERS = 0.02  # the share of the scores, at each end, that cannot move the first division


def level_between(scores: np.ndarray, *, least_high: float = -np.inf) -> float:
    """The level that leaves the least variance in two groups of ``scores`` (n,). NaN is missing.

    If few images show a concept, that division falls among those that lack it. So the high group is
    divided again until its mean reaches ``least_high``. The level is infinite if it never does.
    """
    ordered = -np.sort(-scores[~np.isnan(scores)].astype(np.float64))
    if len(ordered) < 2 or ordered[0] < least_high:
        return np.inf
    # One huge value would otherwise make a group of its own.
    low, high = np.quantile(ordered, (_OUTLIERS, 1 - _OUTLIERS), method="nearest")
    group = ordered.clip(low, high) if low < high else ordered
    while len(group) > 1 and group[0] > group[-1]:
        count = _size_of_high_group(group)
        if ordered[:count].mean() >= least_high:
            return float(ordered[count - 1] + ordered[count]) / 2
        group = ordered[:count]
    return float(ordered[0]) if ordered[0] == ordered[-1] else np.inf


def levels_between(scores: np.ndarray) -> np.ndarray:
    """(m,) `level_between` for each column of ``scores`` (n, m)."""
    return np.array([level_between(column) for column in scores.T])


def log_odds_slope(scores: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    """How fast the log-odds of the high group rise with the score, if both groups are normal.

    ``scores`` is (n, ...), and ``is_high`` (n, ...) may hold probabilities. They share a variance.
    """
    is_high = is_high.astype(np.float64)
    high, low = group_means(scores, is_high)
    squares = is_high * (scores - high) ** 2 + (1 - is_high) * (scores - low) ** 2
    gap = (high - low).clip(0)
    has_both = (is_high.max(axis=0) > 0) & (is_high.min(axis=0) < 1)
    return has_both * gap / np.maximum(squares.mean(axis=0), 1e-6 * gap**2 + 1e-24)


def group_means(scores: np.ndarray, is_high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the high group, and of the low one."""
    share = is_high.mean(axis=0).clip(1e-6, 1 - 1e-6)
    high = (is_high * scores).mean(axis=0) / share
    low = ((1 - is_high) * scores).mean(axis=0) / (1 - share)
    return high, low


def _size_of_high_group(ordered: np.ndarray) -> int:
    """Otsu's method on scores (n,) in descending order. Equal scores stay together."""
    sizes = np.arange(1, len(ordered))
    lead = np.cumsum(ordered - ordered.mean())[:-1]
    between = lead**2 / (sizes * (len(ordered) - sizes))
    return int(np.where(ordered[:-1] > ordered[1:], between, -1).argmax()) + 1
