"""The encoder's own classifier, free of the marked concepts.

It starts from words (`words`), learns what else the labels hold beyond the marked concepts
(`offset`), and has what is left of their pull taken out (`erase`).
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.moments import Moments
from unspur.repair.lesson import Lesson
from unspur.repair.linear import LinearRepair, fit_softmax
from unspur.repair.words import Language, choose_words

_START = 0.6  # the words' share of the starting logits; short of 1, so that labels can correct them
_LARGE = 2_000_000  # rows times classes


@dataclass(frozen=True)
class Recipe:
    start: str
    """``names`` (with words near them) or ``words``."""
    penalty: float
    """How firmly the fit is held to its start."""


@dataclass(frozen=True)
class Student:
    classifier: LinearRepair
    words: np.ndarray
    """(k, w) the vocabulary entries that it started from."""


def fit_student(lesson: Lesson, language: Language, recipe: Recipe) -> Student:
    start, words = choose_words(lesson, language, by_name=recipe.start == "names")
    start = _START * settled(lesson.eraser(start), lesson.stats).weight
    n, k = len(lesson.y), lesson.k
    weight, _ = fit_softmax(
        *(lesson.z, lesson.y, k),
        l2=recipe.penalty / n,
        offset=lesson.offset,
        start=start,
        steps=15 if n * k > _LARGE else 100,
    )
    return Student(settled(lesson.plain_eraser(weight), lesson.stats), words)


def settled(weight: np.ndarray, stats: Moments) -> LinearRepair:
    """Scale the logits as Gaussian classes would have them, and put each boundary midway.

    A fitted intercept would lean on the training mix of groups. This one does not.
    """
    weight = weight - weight.mean(axis=0)
    lead = (stats.gaps * weight).sum(axis=1)
    k = len(weight)
    scale = max(lead.sum() * (k - 1) / k, 0) / max((stats.spread(weight) ** 2).sum(), 1e-18)
    weight = scale * weight
    return LinearRepair(weight, scale * lead / 2 - (stats.means * weight).sum(axis=1))
