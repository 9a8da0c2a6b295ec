"""A concept that a person has corrected, by saying of some images whether they show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from unspur.cache import digest
from unspur.concepts.concept import Concept, Sources
from unspur.concepts.pattern import Pattern
from unspur.concepts.presence_estimate import (
    Estimate,
    answered,
    learn,
    matching_pattern,
)
from unspur.data.boxes import Box
from unspur.metrics.separation import auc
from unspur.run.answers_file import Answers
from unspur.run.records import Findings
from unspur.run.rows import Rows

_CERTAIN = 3.0  # the least log-odds of an image that has an answer
_WORDS_FIT = 0.85  # the AUC from which a phrase's words still describe what was taught


@dataclass(frozen=True)
class Taught(Concept):
    """It keeps the name and the marks of ``base``. Its score is the log-odds of being shown."""

    base: Concept | None
    """None where the answers alone define it."""
    answers: Answers

    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        """It has no names of its own: the catalog wraps any concept that has answers."""
        return None

    @cached_property
    def estimate(self) -> Estimate:
        memo, key = self.sources.training_rows().memo, (Taught, self.name)
        if memo.get(key, ("",))[0] != self.definition:
            memo[key] = self.definition, learn(self.sources, self.base, self.answers.shows)
        return memo[key][1]

    @property
    def level(self) -> float:
        return 0.0

    @property
    def untaught(self) -> Concept:
        return self.base or self

    @property
    def definition(self) -> str:
        said = repr(sorted(self.answers.shows.items()))
        return digest(said, self.base.definition if self.base else "")

    @property
    def text_vector(self) -> np.ndarray | None:
        if self.base is None or (vector := self.base.text_vector) is None:
            return None
        own = self.base.scores(self.estimate.learner.rows)[:, None]
        return vector if auc(own, self.estimate.shown[:, None] > 0.5)[0, 0] > _WORDS_FIT else None

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        if self.base:
            self.base.expand(rows)
        return [self]

    def scores(self, rows: Rows) -> np.ndarray:
        scores = self.estimate.log_odds(rows)
        if not rows.is_edited:
            said = answered(rows, self.answers.shows)
            scores[said == 1] = scores[said == 1].clip(min=_CERTAIN)
            scores[said == 0] = scores[said == 0].clip(max=-_CERTAIN)
        return scores

    def title(self, *, high: bool | None = None) -> str:
        return self.base.title() if self.base else self.name

    @property
    def can_be_taught(self) -> bool:
        return True

    def boxes(self, rows: Rows) -> list[Box | None]:
        return self.base.boxes(rows) if self.base else super().boxes(rows)

    def usual_place(self) -> np.ndarray | None:
        return self.base.usual_place() if self.base else None

    def keep(self) -> None:
        if self.base:
            self.base.keep()


def estimate(concept: Concept) -> Estimate | None:
    """What is known of a concept beyond its own scores, from answers or from a pattern."""
    if isinstance(concept, Taught):
        return concept.estimate
    if not concept.can_be_taught:
        return None
    sources, store = concept.sources, concept.sources.context.store
    memo, key = sources.training_rows().memo, (Estimate, concept, store.version(Findings))
    if key not in memo:
        memo[key] = None
        if match := (concept, True) if isinstance(concept, Pattern) else matching_pattern(concept):
            found = learn(sources, match[0], {})
            memo[key] = found if match[1] else Estimate(found.learner, 1 - found.shown, {})
    return memo[key]


def is_plain_phrase(concept: Concept) -> bool:
    """Whether the encoder sees the concept from its words, and nothing sharper stands in."""
    if concept.text_vector is None or concept.doubt():
        return False
    return concept.untaught is not concept or estimate(concept) is None
