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
    axes = []
    names = []
    left = list(range(len(marked)))
    while left:
        sign = np.zeros(len(marked))
        sign[left.pop(0)] = 1
        while not is_value[sign != 0].any():
            pull = [alike[j] @ sign / np.sqrt(max(sign @ alike @ sign, 1e-12)) for j in left]
            near = [i for i, j in enumerate(left) if abs(pull[i]) > _TOGETHER and not is_value[j]]
            if not near:
                break
            sign[left.pop(near[0])] = np.sign(pull[near[0]])
        high, low = (" or ".join(np.array(marked.names)[sign == side]) for side in (1, -1))
        axes.append(sign / spread)
        names.append(("", high) if is_value[sign != 0].any() else (low or f"no {high}", high))
    weights = np.array(axes)
    levels = levels_between(scores @ weights.T)
    # A concept that has an axis to itself is divided as its card divides it.
    for at in np.flatnonzero(np.count_nonzero(weights, axis=1) == 1):
        (j,) = np.flatnonzero(weights[at])
        levels[at] = marked.levels[j] * weights[at, j]
    return Grouping(weights, levels, names)
