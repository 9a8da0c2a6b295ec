"""Groups of images, estimated from the marked concepts that they show."""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.marked import Marked
from unspur.stats.two_groups import levels_between

_TOGETHER = 0.4  # the correlation from which two concepts are on one axis


@dataclass(frozen=True)
class Grouping:
    """Estimated groups: where an image falls on each axis along which the marks vary."""

    axes: np.ndarray  # (a, s) weights on the marked concepts' scores
    levels: np.ndarray  # (a,)
    names: list[tuple[str, str]]  # for each axis, what to call its low and its high side

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """(n,) group names for the marked concepts' ``scores`` (n, s)."""
        sides, which = np.unique(scores @ self.axes.T > self.levels, axis=0, return_inverse=True)
        return np.array([self._name(row) for row in sides], object)[which]

    def _name(self, is_high: np.ndarray) -> str:
        """Of the group that is on these sides (a,) of the axes."""
        pairs = zip(self.names, is_high, strict=True)
        parts = [high if above else low for (low, high), above in pairs]
        return "; ".join(part for part in parts if part) or "other"


def fit_grouping(marked: Marked) -> Grouping:
    """Concepts that rise and fall together, like "lake" and not "forest", make one axis."""
    scores = marked.scores.astype(np.float64)
    spread = scores.std(axis=0).clip(1e-12)
    standard = (scores - scores.mean(axis=0)) / spread
    alike = standard.T @ standard / len(scores)
    is_value = np.array(["=" in name for name in marked.names]) & np.isin(scores, (0, 1)).all(0)
    axes = []
    names = []
    left = list(range(len(marked)))
    while left:
        sign = np.zeros(len(marked))
        first = left.pop(0)
        sign[first] = 1
        while not is_value[first]:
            spread_of_axis = np.sqrt(max(sign @ alike @ sign, 1e-12))
            pulls = {j: alike[j] @ sign / spread_of_axis for j in left if not is_value[j]}
            near = [j for j, pull in pulls.items() if abs(pull) > _TOGETHER]
            if not near:
                break
            left.remove(near[0])
            sign[near[0]] = np.sign(pulls[near[0]])
        axes.append(sign / spread)
        high = " or ".join(np.array(marked.names)[sign > 0])
        low = " or ".join(np.array(marked.names)[sign < 0])
        if not low and not is_value[first]:
            low = f"no {high}"
        names.append((low, high))
    weights = np.array(axes)
    levels = levels_between(scores @ weights.T)
    # A concept that has an axis to itself is divided as its card divides it.
    for at in np.flatnonzero(np.count_nonzero(weights, axis=1) == 1):
        (j,) = np.flatnonzero(weights[at])
        levels[at] = marked.levels[j] * weights[at, j]
    return Grouping(weights, levels, names)
