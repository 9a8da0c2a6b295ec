"""A classifier made of words: for each class, the vocabulary that fits it once marks are set aside.

An encoder's text vectors were not trained on the user's images, so they cannot have learned the
shortcut. The labels only choose among them, which works even with no counterexamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.repair.training_set import TrainingSet


@dataclass(frozen=True)
class TextVectors:
    """The words that a classifier may be made of."""

    phrases: Sequence[str]
    words: np.ndarray
    """(m, d) their unit text vectors."""
    names: np.ndarray | None = None
    """(k, d) text vectors of the class names, if they are words."""


def fit_text_prior(data: TrainingSet, text: TextVectors) -> tuple[np.ndarray, np.ndarray]:
    """Class weights (k, d), and the vocabulary entries (k, w) behind them, best first.

    A word's merit is how well it separates the class, plus how near it is to the class's name.
    """
    stats = data.stats
    words = text.words
    settings = data.settings
    freed = data.eraser.free(words - data.background).astype(np.float32)
    merit = _standard(stats.gaps @ freed.T / stats.spread(freed))
    middle = words.mean(axis=0)
    meanings = unit(words - middle)

    def best(merit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = np.argsort(-merit, axis=1)[:, : settings.words]
        return words[chosen].mean(axis=1), chosen

    if text.names is not None:
        weight, chosen = best(merit + _standard(unit(text.names - middle) @ meanings.T))
        return weight + text.names, chosen

    # With no names to go by, assume that the classes are kinds of one subject (birds, hair), which
    # all the images show. A shortcut is seldom of that kind.
    worded = data.marked.worded
    synonyms = unit(data.marked.text[worded] - middle) @ meanings.T > settings.synonym_cosine
    merit[data.barred[worded].T @ synonyms] = merit.min()
    merit += settings.subject_weight * _standard(words @ stats.centre)
    weight, chosen = best(merit)
    for _ in range(2):
        own = unit(weight - middle)
        related = _standard(unit(own.sum(axis=0) - own) @ meanings.T)
        weight, chosen = best(merit + settings.subject_weight * 2 / data.k * related)
    return weight, chosen


def _standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / max(float(x.std()), 1e-12)
