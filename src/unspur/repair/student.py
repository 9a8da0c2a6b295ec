"""The encoder's own classifier, free of the marked concepts, and how good it is.

It starts from words (`words`), learns what else the labels hold beyond the marked concepts
(`offset`), and has what is left of their pull taken out (`erase`).
"""

from dataclasses import dataclass, replace

import numpy as np

from unspur.concepts.moments import Moments, balanced, class_means, moments
from unspur.repair.erase import Eraser, fit_eraser
from unspur.repair.linear import LinearRepair, fit_softmax
from unspur.repair.offset import shortcut_offset
from unspur.repair.words import choose_words

_START = 0.6  # the words' share of the starting logits; short of 1, so that labels can correct them
_LARGE = 2_000_000  # rows times classes


@dataclass(frozen=True)
class Recipe:
    start: str
    """``names``, ``words`` or ``nothing``."""
    penalty: float
    """How firmly the fit is held to its start."""


@dataclass(frozen=True)
class Lesson:
    """What the classifier is fitted on."""

    z: np.ndarray  # (n, d)
    y: np.ndarray  # (n,)
    k: int
    scores: np.ndarray  # (n, s) of the marked concepts
    phrases: np.ndarray  # (s, d) their text vectors, zeros where they have none
    barred: np.ndarray  # (s, k)
    background: np.ndarray  # (d,)
    words: np.ndarray  # (m, d)
    names: np.ndarray | None  # (k, d)

    def take(self, rows: np.ndarray) -> "Lesson":
        return replace(self, z=self.z[rows], y=self.y[rows], scores=self.scores[rows])

    def offset(self) -> np.ndarray:
        """(n, k) ``log p(y | v)``, leaving a concept out of account where it is evidence."""
        means = class_means(self.scores, self.y, self.k).T
        usual = np.where(self.barred, means, np.inf).min(axis=1, keepdims=True, initial=np.inf)
        excess = np.where(self.barred | np.isinf(usual), 0, means - usual).T
        return shortcut_offset(self.scores - excess[self.y], self.y, self.k, l2=1e-4)


@dataclass(frozen=True)
class Student:
    classifier: LinearRepair
    words: np.ndarray | None
    """(k, w) the vocabulary entries that it started from."""
    eraser: Eraser


def fit_students(lesson: Lesson, recipes: list[Recipe]) -> list[Student]:
    z, y, k = lesson.z, lesson.y, lesson.k
    stats, offset = moments(z, y, k), lesson.offset()
    worded = lesson.phrases.any(axis=1)
    directions = (lesson.phrases - lesson.background) * worded[:, None]
    eraser = fit_eraser(z, y, lesson.scores, directions, lesson.barred, stats)
    freed = eraser.free(lesson.words - lesson.background).astype(np.float32)
    marks = lesson.phrases[worded], lesson.barred[worded]
    steps = 25 if len(y) * k > _LARGE else 100
    students = []
    for recipe in recipes:
        start, words = None, None
        if recipe.start != "nothing":
            names = lesson.names if recipe.start == "names" else None
            start, words = choose_words(stats, lesson.words, freed, *marks, names)
            start = _START * _settled(eraser(start), stats).weight
        l2 = recipe.penalty / len(y)
        weight, _ = fit_softmax(z, y, k, l2=l2, offset=offset, start=start, steps=steps)
        students.append(Student(_settled(eraser(weight), stats), words, eraser))
    return students


def counterexample_weights(lesson: Lesson) -> np.ndarray:
    """(n,) weights under which the marked concepts say little about the label.

    They are ``1 / p(y | v)``, capped so that no single row decides, and equal in sum by class.
    """
    y = lesson.y
    prior = np.log(np.bincount(y)[y] / len(y))
    weights = np.exp(np.minimum(prior - lesson.offset()[np.arange(len(y)), y], np.log(20)))
    return weights / np.bincount(y, weights)[y] * np.bincount(y)[y] * balanced(y, lesson.k)


def _settled(weight: np.ndarray, stats: Moments) -> LinearRepair:
    """Scale the logits as Gaussian classes would have them, and put each boundary midway.

    A fitted intercept would lean on the training mix of groups. This one does not.
    """
    weight = weight - weight.mean(axis=0)
    lead = (stats.gaps * weight).sum(axis=1)
    k = len(weight)
    scale = max(lead.sum() * (k - 1) / k, 0) / max((stats.spread(weight) ** 2).sum(), 1e-18)
    weight = scale * weight
    return LinearRepair(weight, scale * lead / 2 - (stats.means * weight).sum(axis=1))
