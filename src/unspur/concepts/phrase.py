"""A concept that the encoder scores from its words."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.concept import EncoderConcept, Sources
from unspur.concepts.directions import from_phrases
from unspur.concepts.thresholds import RankingSettings
from unspur.concepts.word_space import phrase_level, word_space
from unspur.run.context import Context
from unspur.run.records import VocabularySample
from unspur.run.rows import Rows

_SAMPLE_ROWS = 2000


class Phrase(EncoderConcept):
    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self:
        """Any name can be read as a phrase, so the catalog tries this sort last."""
        return cls(name, sources)

    @property
    def text_vector(self) -> np.ndarray:
        return vocabulary.vectors(self.sources.context.encoder, [self.name])[0]

    @property
    def direction(self) -> np.ndarray:
        return self.directions([self])[0]

    @classmethod
    def directions(cls, concepts: Sequence[Self]) -> np.ndarray:
        context = concepts[0].sources.context
        text = vocabulary.vectors(context.encoder, [concept.name for concept in concepts])
        return from_phrases(text, context.text.centre, context.class_vectors)

    def level_among(self, rows: Rows) -> float:
        words = word_space(rows.context.encoder)
        text = self.text_vector[None]
        settings = RankingSettings()
        deviation = words.deviation(rows.embeddings, rows.context.class_vectors)
        scale = deviation * words.lengths(text)[0]
        least_score = words.least_score(text, settings)[0]
        return float(scale * phrase_level(self.scores(rows) / scale, least_score, settings))

    def doubt(self) -> str | None:
        if is_seen(self.sources.context, self.name):
            return None
        return (
            f"The encoder does not seem to see {self.name!r} in these images, so the mark may do "
            "little. Try other words, or show it with example images (--examples)."
        )


def sample_vocabulary(rows: Rows) -> VocabularySample:
    """The images on which `is_seen` tries a phrase."""
    return VocabularySample(rows.embeddings[np.argsort(rows.keys, kind="stable")[:_SAMPLE_ROWS]])


def is_seen(context: Context, phrase: str) -> bool:
    """Whether the phrase stands out among all words in some of the images, or in all."""
    sample = context.store.optional(VocabularySample)
    if sample is None:
        return True
    text = vocabulary.vectors(context.encoder, [phrase])
    return bool(word_space(context.encoder).is_seen(text, sample.images, RankingSettings())[0])
