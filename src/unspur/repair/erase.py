"""Make a classifier's logits stop following the marked concepts.

Between classes, a shortcut and the real evidence rise together and cannot be told apart. Inside a
class only the shortcut varies, so that is where its pull on the logits is measured.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.concepts.marked import Marked
from unspur.concepts.moments import Moments, balanced, class_means

_RIDGE = 0.01
_SHRINK = 3.0


@dataclass(frozen=True)
class Eraser:
    """Calling it on class weights (k, d) gives weights whose logits ignore the marked concepts."""

    directions: np.ndarray  # (s, d) read each concept from an embedding
    patterns: np.ndarray  # (s, d) how embeddings move with each concept, inside a class
    barred: np.ndarray  # (s, k) bool: the classes that may not use each concept
    _around: np.ndarray  # (n, s) weighted scores, less their class's mean

    def __call__(self, weight: np.ndarray) -> np.ndarray:
        return weight - self._undo(self.patterns @ weight.T)

    def pull(self, logits: np.ndarray) -> np.ndarray:
        """(k, d) the part of any model's ``logits`` (n, k) that follows the marked concepts."""
        return self._undo(self._around.T @ logits)

    def free(self, vectors: np.ndarray) -> np.ndarray:
        """``vectors`` (m, d), changed so that their scores follow no marked concept."""
        return vectors - self._slopes(self.patterns @ vectors.T).T @ self.directions

    def _slopes(self, covariance: np.ndarray) -> np.ndarray:
        gram = self.patterns @ self.directions.T
        ridge = _RIDGE * np.abs(np.diag(gram)) + 1e-12
        return np.linalg.solve(gram + np.diag(ridge), covariance)

    def _undo(self, covariance: np.ndarray) -> np.ndarray:
        slopes = self._slopes(covariance)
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
    z: np.ndarray,
    y: np.ndarray,
    scores: np.ndarray,
    phrases: np.ndarray,
    barred: np.ndarray,
    stats: Moments,
) -> Eraser:
    """``scores`` is (n, s). ``phrases`` (s, d) has zeros for a concept with no text vector."""
    k, d = stats.means.shape
    around = scores - class_means(scores, y, k)[y]
    around = around / scores.std(axis=0).clip(1e-9) * (balanced(y, k) / len(y))[:, None]
    patterns = around.T @ z
    directions = phrases.copy()
    if (fitted := ~phrases.any(axis=1)).any():
        ridge = _SHRINK * max(np.trace(stats.within) / d, 1e-12) * np.eye(d)
        directions[fitted] = np.linalg.solve(stats.within + ridge, patterns[fitted].T).T
    return Eraser(unit(directions), patterns, barred, around)
