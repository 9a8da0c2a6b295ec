"""A classifier made of words: for each class, the vocabulary that fits it once marks are set aside.

An encoder's text vectors were not trained on the user's images, so they cannot have learned the
shortcut. The labels only choose among them, which works even with no counterexamples.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.repair.training_set import TrainingSet

_WORDS = 30
_DECAY = 8.0  # in ranks
_TOO_CLOSE = 0.4  # a cosine to a marked phrase, about that of "ocean" and "beach"
_NAME_PULL, _NAME_SHARE = 1.5, 0.2
_SUBJECT_PULL, _KIN_PULL, _MARK_PUSH = 0.5, 0.7, 0.3


@dataclass(frozen=True)
class TextVectors:
    """The words that a classifier may be made of."""

    phrases: Sequence[str]
    words: np.ndarray
    """(m, d) their unit text vectors."""
    names: np.ndarray | None = None
    """(k, d) text vectors of the class names, if they are words."""


def choose_words(
    data: TrainingSet, text: TextVectors, by_name: Collection[bool]
) -> dict[bool, tuple[np.ndarray, np.ndarray]]:
    """Class weights (k, d) and the best words (k, w) behind them, with or without the names."""
    stats, words, names = data.stats, text.words, text.names
    freed = data.eraser.free(words - data.background).astype(np.float32)
    marked, barred = (x[data.marked.worded] for x in (data.marked.text, data.barred))
    k, middle = len(stats.means), words.mean(axis=0)
    meanings = unit(words - middle)
    fit = _standard(stats.gaps @ freed.T / stats.spread(freed))
    nearness = np.zeros_like(fit)
    for phrase, classes in zip(marked, barred, strict=True):
        nearness[classes] = np.maximum(nearness[classes], meanings @ unit(phrase - middle))
    fit[nearness > _TOO_CLOSE] = fit.min()
    share = np.exp(-np.arange(min(_WORDS, len(words))) / _DECAY, dtype=np.float32)

    def best(merit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = np.argsort(-merit, axis=1)[:, : len(share)]
        return share @ words[chosen] / share.sum(), chosen

    found = {}
    if names is not None and True in by_name:
        weight, chosen = best(fit + _NAME_PULL * _standard(unit(names - middle) @ meanings.T))
        found[True] = weight + _NAME_SHARE * names, chosen
    if False not in by_name:
        return found
    # With no names to go by, trust that the classes are kinds of one subject (birds, hair), which
    # all the images show. A shortcut is seldom of that kind.
    fit += _SUBJECT_PULL * _standard(words @ stats.centre) - _MARK_PUSH * _standard(nearness)
    weight, chosen = best(fit)
    for _ in range(2):
        own = unit(weight - middle)
        kin = unit(own.sum(axis=0) - own) @ meanings.T
        weight, chosen = best(fit + _KIN_PULL * 2 / k * _standard(kin))
    return found | {False: (weight, chosen)}


def _standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / max(float(x.std()), 1e-12)
