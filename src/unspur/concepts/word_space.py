"""The default vocabulary in an encoder's space, against which any phrase is measured."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.directions import from_phrases, project, unit, without
from unspur.concepts.thresholds import RankingSettings
from unspur.stats.sharpness import Tally, split
from unspur.stats.two_groups import level_between

if TYPE_CHECKING:
    from unspur.encode.encoder import Encoder

SCALE_ROWS = 200
"""This many images give the standard deviation of scores over the vocabulary."""

_HIGHEST = 0.99  # the quantile of a phrase's scores that stands for its best matches


@dataclass(frozen=True)
class WordSpace:
    """``w`` words in ``d`` dimensions."""

    vectors: np.ndarray
    """(w, d) unit text vectors."""
    kinds: np.ndarray
    """(w,) as in `unspur.concepts.vocabulary.kinds`."""
    filler: np.ndarray
    """(d,) the mean text vector of words that name nothing, such as "other"."""

    @cached_property
    def centre(self) -> np.ndarray:
        return self.vectors.mean(axis=0)

    def nearest(self, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest word to each of the text vectors (p, d), by number, and its cosine.

        What they share with filler words is left out, since nonsense shares only that with a word.
        """
        number = {vector.tobytes(): at for at, vector in enumerate(self.vectors)}
        found = np.array([number.get(vector.tobytes(), -1) for vector in text], int)
        cosines = np.ones(len(text))
        is_new = found < 0
        if is_new.any():
            filler = unit(self.filler - self.centre)[None]
            new = unit(without(text[is_new] - self.centre, filler))
            words = unit(without(self.vectors - self.centre, filler))
            likeness = new @ words.T
            found[is_new] = likeness.argmax(axis=1)
            cosines[is_new] = likeness.max(axis=1)
        return found, cosines

    def deviation(self, sample: np.ndarray, class_names: np.ndarray | None) -> float:
        """Of an image's scores over the vocabulary, for embeddings ``sample`` (s, d)."""
        scores = project(sample[:SCALE_ROWS], self.yardstick(class_names))
        return float(scores.std(axis=1).mean().clip(1e-9))

    def yardstick(self, class_names: np.ndarray | None) -> np.ndarray:
        """(w, d) the directions that score the words, on one scale."""
        directions = from_phrases(self.vectors, self.centre, class_names)
        return directions / self.lengths(self.vectors)[:, None]

    def lengths(self, text: np.ndarray) -> np.ndarray:
        """(p,) General words ("person") lie near the centre, and would score low without this."""
        return np.linalg.norm(text - self.centre, axis=1).clip(1e-9)

    def is_seen(
        self, text: np.ndarray, sample: np.ndarray, settings: RankingSettings
    ) -> np.ndarray:
        """(p,) bool: some images of ``sample`` (s, d), or all, show each phrase of ``text``."""
        words = unit(self.vectors - self.centre)
        deviation = project(sample[:SCALE_ROWS], words).std(axis=1).mean().clip(1e-9)
        highest = np.quantile(project(sample, unit(text - self.centre)), _HIGHEST, axis=0)
        return np.asarray(highest / deviation >= self.least_score(text, settings))

    def least_score(self, text: np.ndarray, settings: RankingSettings) -> np.ndarray:
        """(p,) what images must score to show each phrase. It is more for an unfamiliar one."""
        is_familiar = self.nearest(text)[1] >= settings.related
        return np.where(is_familiar, settings.seen, settings.seen_if_unfamiliar)


def phrase_level(scores: np.ndarray, least_score: float, settings: RankingSettings) -> float:
    """The level of a phrase's ``scores`` (n,), all in deviations over the vocabulary.

    It is infinite if the encoder does not tell images with the phrase from those without it.
    """
    level = level_between(scores, least_high=least_score) - settings.faint
    if not np.isfinite(level):
        return np.inf
    high = Tally.of(scores, scores > level)
    low = Tally.of(scores, scores <= level)
    is_divided = split(high, low) >= settings.split and high.mean - low.mean >= settings.contrast
    return level if is_divided else np.inf


def word_space(encoder: Encoder) -> WordSpace:
    return WordSpace(
        vectors=vocabulary.vectors(encoder, vocabulary.phrases()),
        kinds=np.array(vocabulary.kinds()),
        filler=vocabulary.vectors(encoder, vocabulary.BACKGROUND_WORDS).mean(axis=0),
    )
