"""The training rows as the default repair sees them, and what the marks alone say about them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unspur.concepts.marked import Marked
from unspur.concepts.moments import Moments, class_means, moments
from unspur.concepts.presence import sharpened
from unspur.repair.erase import Eraser, fit_eraser
from unspur.repair.linear import fit_scales, mean_margin
from unspur.repair.offset import shortcut_offset

_MAX_IMPORTANCE = 20.0


@dataclass(frozen=True)
class TrainingSet:
    z: np.ndarray  # (n, d)
    y: np.ndarray  # (n,)
    marked: Marked
    barred: np.ndarray  # (s, k) bool: the classes that may not use each concept
    background: np.ndarray  # (d,) the text vector that is subtracted from every phrase's
    counts: np.ndarray  # (k,) class sizes in all the training data, of which these may be a sample

    @property
    def k(self) -> int:
        return self.barred.shape[1]

    def take(self, rows: np.ndarray) -> "TrainingSet":
        marked = replace(self.marked, scores=self.marked.scores[rows])
        return replace(self, z=self.z[rows], y=self.y[rows], marked=marked)

    def accuracy(self, logits: np.ndarray) -> float:
        """With classes counted equally, and counterexamples weighted up."""
        return float(self.weights @ (logits.argmax(axis=1) == self.y))

    def temperature(self, logits: np.ndarray, most_margin: float) -> float:
        """The factor that calibrates ``logits``: the lower of two ways to discount the marks."""
        margin = max(mean_margin(logits), 1e-12)
        terms = (logits / margin)[None]
        weighted = fit_scales(terms, self.y, start=[1.0], weights=self.weights)[0]
        beyond = fit_scales(terms, self.y, start=[1.0], offset=self.offset)[0]
        return float(np.clip(min(weighted, beyond), 1e-3, most_margin) / margin)

    @cached_property
    def stats(self) -> Moments:
        return moments(self.z, self.y, self.k)

    @cached_property
    def offset(self) -> np.ndarray:
        """(n, k) ``log p(y | v)``, leaving a concept out of account where it is evidence."""
        scores = self.marked.scores
        means = class_means(scores, self.y, self.k).T
        usual = np.where(self.barred, means, np.inf).min(axis=1, keepdims=True, initial=np.inf)
        excess = np.where(self.barred | np.isinf(usual), 0, means - usual).T
        return shortcut_offset(scores - excess[self.y], self.y, self.k, l2=1e-4)

    @cached_property
    def confounding(self) -> np.ndarray:
        """(k,) from 0 to 1: how much of each class's label the marked concepts give away."""
        counts = np.bincount(self.y)
        own = np.bincount(self.y, self.offset[np.arange(len(self.y)), self.y]) / counts
        return np.clip(1 - own / np.log(counts / len(self.y)), 0, 1)

    @cached_property
    def importance(self) -> np.ndarray:
        """(n,) ``p(y) / p(y | v)``: above 1 where the marked concepts speak against the label."""
        prior = np.log(np.bincount(self.y)[self.y] / len(self.y))
        own = self.offset[np.arange(len(self.y)), self.y]
        return np.exp(np.minimum(prior - own, np.log(_MAX_IMPORTANCE)))

    @cached_property
    def weights(self) -> np.ndarray:
        """(n,) summing to 1, equal by class, under which marks say little about the label."""
        weights = self.importance / np.bincount(self.y, self.importance)[self.y]
        return weights / weights.sum()

    @cached_property
    def eraser(self) -> Eraser:
        directions = self.marked.directions * self.marked.worded[:, None]
        scores = sharpened(self.marked.scores)
        return fit_eraser(self.z, self.y, scores, directions, self.barred, self.stats)
