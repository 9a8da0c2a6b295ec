"""The marked concepts as a repair needs them."""

from dataclasses import dataclass

import numpy as np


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

    def __len__(self) -> int:
        return len(self.names)

    @property
    def worded(self) -> np.ndarray:
        """(s,) bool: which concepts are phrases."""
        return np.asarray(self.text.any(axis=1))
