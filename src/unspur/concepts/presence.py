"""Turning scores into yes or no: which images show a concept, and which groups they fall into."""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.marked import Marked

_DEGREE = 0.2
_OUTLIERS = 0.02  # the share of a quantity's values, at each end, that cannot move its level


def cut(scores: np.ndarray) -> np.ndarray:
    """For each column of ``scores`` (n, m), the level above which an image shows the concept.

    It is the split into a low and a high cluster that leaves the least variance within them.
    """
    ordered = np.sort(scores, axis=0).astype(np.float64)
    n = len(ordered)
    below = np.arange(1, n)[:, None]
    lead = np.cumsum(ordered - ordered.mean(axis=0), axis=0)[:-1]
    between = lead**2 / (below * (n - below)) * (ordered[1:] > ordered[:-1])
    at = between.argmax(axis=0)[None]
    return (np.take_along_axis(ordered, at, 0) + np.take_along_axis(ordered, at + 1, 0))[0] / 2


def cut_high(scores: np.ndarray, least_mean: np.ndarray) -> np.ndarray:
    """`cut`, repeated on the high cluster until its mean reaches ``least_mean`` (m,).

    If few images show a concept, or none, the first split falls among those that lack it. The
    level is infinite where no cluster is high enough.
    """
    n, m = scores.shape
    levels = np.full(m, np.inf)
    above = np.arange(1, n)
    for j in np.flatnonzero(scores.max(axis=0) >= least_mean):
        ordered = np.sort(scores[:, j])[::-1]
        totals, count = np.cumsum(ordered, dtype=np.float64), n
        while count > 1 and np.isinf(levels[j]):
            high = above[: count - 1]
            lead = totals[: count - 1] - high * totals[count - 1] / count
            count = int((lead**2 / (high * (count - high))).argmax()) + 1
            if totals[count - 1] >= least_mean[j] * count:
                levels[j] = (ordered[count - 1] + ordered[count]) / 2
    return levels


def quantity_level(values: np.ndarray) -> float:
    """`cut` for one measurement or column (n,), which may have outliers and missing values."""
    values = values[~np.isnan(values)]
    if len(distinct := np.unique(values)) <= 2:
        return float(distinct.mean()) if len(distinct) else np.inf
    # One huge value would otherwise make a cluster of its own.
    bounds = np.quantile(values, (_OUTLIERS, 1 - _OUTLIERS), method="nearest")
    return float(cut((values.clip(*bounds) if np.ptp(bounds) else values)[:, None])[0])


def sharpened(scores: np.ndarray) -> np.ndarray:
    """The chance that each image is in the high cluster of `cut`, plus a little of its score.

    Differences inside a cluster are mostly clutter. They still count where nothing else varies.
    """
    if not scores.size:
        return scores
    high = scores > cut(scores)
    low, top = ((scores * side).sum(0) / side.sum(0).clip(1) for side in (~high, high))
    place = (scores - (low + top) / 2) / np.abs(top - low).clip(1e-12)
    variance = ((place - high + 0.5) ** 2).mean(axis=0).clip(1e-6)
    return (np.tanh(place / variance / 2) / 2 + _DEGREE * place).astype(np.float32)


@dataclass(frozen=True)
class Grouping:
    """Estimated groups: where an image falls on each axis along which the marks vary."""

    axes: np.ndarray  # (a, s) weights on the marked concepts' scores
    levels: np.ndarray  # (a,)
    names: list[tuple[str, str]]  # for each axis, what to call its low and its high side

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """(n,) group names for the marked concepts' ``scores`` (n, s)."""
        sides, which = np.unique(scores @ self.axes.T > self.levels, axis=0, return_inverse=True)
        found = [
            "; ".join(filter(None, (name[int(s)] for name, s in zip(self.names, row, strict=True))))
            for row in sides
        ]
        return np.array([name or "other" for name in found], object)[which]


def fit_grouping(marked: Marked) -> Grouping:
    """Concepts that rise and fall together, like "lake" and not "forest", make one axis."""
    scores = marked.scores.astype(np.float64)
    spread = scores.std(axis=0).clip(1e-12)
    standard = (scores - scores.mean(axis=0)) / spread
    alike = standard.T @ standard / len(scores)
    is_value = np.array(["=" in name for name in marked.names]) & np.isin(scores, (0, 1)).all(0)
    axes, names, left = [], [], list(range(len(marked)))
    while left:
        sign = np.zeros(len(marked))
        sign[left.pop(0)] = 1
        while not is_value[sign != 0].any():
            pull = [alike[j] @ sign / np.sqrt(max(sign @ alike @ sign, 1e-12)) for j in left]
            near = [i for i, j in enumerate(left) if abs(pull[i]) > 0.4 and not is_value[j]]
            if not near:
                break
            sign[left.pop(near[0])] = np.sign(pull[near[0]])
        high, low = (" or ".join(np.array(marked.names)[sign == side]) for side in (1, -1))
        axes.append(sign / spread)
        names.append(("", high) if is_value[sign != 0].any() else (low or f"no {high}", high))
    return Grouping(np.array(axes), cut(scores @ np.array(axes).T), names)
