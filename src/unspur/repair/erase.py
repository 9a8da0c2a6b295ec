"""Make a classifier's logits stop following the marked concepts.

Between classes, a shortcut and the real evidence rise together and cannot be told apart. Inside a
class only the shortcut varies, so that is where the logits' slope on it is measured. What is
subtracted is a linear readout of the concept from the embedding, which is noisy. The slope is
therefore an instrumental-variable estimate, with the concept's presence as the instrument.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.marked import Marked
from unspur.stats.moments import balanced, class_means

_DEGREES = 0.1  # what a deviation of the score counts, beside showing the concept


@dataclass(frozen=True)
class Eraser:
    """Calling it on class weights (k, d) gives weights whose logits ignore the marked concepts."""

    directions: np.ndarray  # (s, d) read each concept from an embedding
    barred: np.ndarray  # (s, k) bool: the classes that may not use each concept
    regression: np.ndarray  # (s, n) turns values on the rows into their slopes on the readouts
    slopes: np.ndarray  # (s, d) those of the embeddings themselves

    def __call__(self, weight: np.ndarray) -> np.ndarray:
        return weight - self._barred_part(self.slopes @ weight.T)

    def pull(self, logits: np.ndarray) -> np.ndarray:
        """(k, d) the part of any model's ``logits`` (n, k) that follows the marked concepts."""
        return self._barred_part(self.regression @ logits)

    def free(self, vectors: np.ndarray) -> np.ndarray:
        """``vectors`` (m, d), changed so that their scores follow no marked concept."""
        return vectors - (self.slopes @ vectors.T).T @ self.directions

    def _barred_part(self, slopes: np.ndarray) -> np.ndarray:
        """A slope that all the barred classes share favours none of them, and stays."""
        shared = (slopes * self.barred).sum(axis=1) / self.barred.sum(axis=1).clip(1)
        return ((slopes - shared[:, None]) * self.barred).T @ self.directions


def barred_classes(marked: Marked, y: np.ndarray) -> np.ndarray:
    """(s, k) bool: all classes but those that a mark leaves out and that show the concept.

    If "cat" is marked for beds, a cat must not count against couches either. It still counts
    for the class of cats.
    """
    scores = marked.scores
    means = class_means(scores, y, marked.scope.shape[1]).T
    shows = means > (means.min(axis=1, keepdims=True) + means.max(axis=1, keepdims=True)) / 2
    counts = np.bincount(y, minlength=means.shape[1])
    noise = 3 * scores.std(axis=0)[:, None] / np.sqrt(counts.clip(1))
    return marked.scope | ~(shows & (means - means.min(axis=1, keepdims=True) > noise))


def fit_eraser(
    z: np.ndarray, y: np.ndarray, marked: Marked, barred: np.ndarray, *, ridge: float
) -> Eraser:
    """``z`` is (n, d) embeddings and ``y`` (n,) class indices."""
    k = barred.shape[1]
    # Differences among images that agree are mostly clutter, but count where nothing else varies.
    degrees = marked.scores / marked.scores.std(axis=0).clip(1e-12)
    presence = (marked.chances + _DEGREES * degrees).astype(np.float32)
    instrument = (presence - class_means(presence, y, k)[y]) / presence.std(axis=0).clip(1e-9)
    instrument *= (balanced(y, k) / len(y))[:, None]
    readouts = z @ marked.directions.T
    covariance = instrument.T @ readouts + ridge * np.diag(readouts.std(axis=0))
    regression = np.linalg.pinv(covariance) @ instrument.T
    return Eraser(marked.directions, barred, regression, regression @ z)
