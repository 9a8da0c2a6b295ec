"""The marked concepts as a repair needs them."""

from dataclasses import dataclass

import numpy as np

from unspur.stats.logistic import sigmoid
from unspur.stats.two_groups import level_between, log_odds_slope


@dataclass(frozen=True)
class Marked:
    """``s`` concepts on ``n`` training rows of ``k`` classes, in a ``d``-dimensional encoder."""

    names: list[str]
    scores: np.ndarray
    """(n, s) how much each row shows each concept."""
    directions: np.ndarray
    """(s, d) where the concept lies among embeddings. Fitted, for a column or a measurement."""
    text: np.ndarray
    """(s, d) a phrase's own unit text vector; zeros for a concept that is not a phrase."""
    scope: np.ndarray
    """(s, k) bool: the classes to which the concept must not matter."""
    known_levels: np.ndarray | None = None
    """(s,) the score above which a row shows the concept; infinite if that cannot be measured."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def worded(self) -> np.ndarray:
        """(s,) bool: which concepts are phrases."""
        return np.asarray(self.text.any(axis=1))

    @property
    def levels(self) -> np.ndarray:
        """(s,) `known_levels`. A concept without one is taken by degrees, as more or less of it."""
        known = np.full(len(self), np.inf) if self.known_levels is None else self.known_levels
        pairs = zip(known, self.scores.T, strict=True)
        return np.array([one if np.isfinite(one) else level_between(x) for one, x in pairs])

    @property
    def shown(self) -> np.ndarray:
        """(n, s) bool"""
        return self.scores > self.levels

    @property
    def chances(self) -> np.ndarray:
        """(n, s) `shown` as a probability."""
        levels = self.levels
        slopes = log_odds_slope(self.scores, self.scores > levels)
        return sigmoid(slopes * (self.scores - levels))
