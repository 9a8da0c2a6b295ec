"""The one place where a name becomes a concept, and where marks become scores for a repair."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from unspur.concepts import scope
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept, Sources
from unspur.concepts.directions import from_scores
from unspur.concepts.marked import Marked
from unspur.concepts.measurement import Measurement
from unspur.concepts.pattern import Pattern
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence import level_of
from unspur.concepts.prototype import Prototype
from unspur.concepts.taught import Taught
from unspur.data.measure import MEASUREMENTS
from unspur.data.names import check_phrase
from unspur.errors import InputError
from unspur.run.marks_file import Mark
from unspur.run.rows import Rows
from unspur.stats.logistic import sigmoid

SORTS: tuple[type[Concept], ...] = (Measurement, Column, Prototype, Pattern, Taught, Phrase)
"""The first that can parse a name has it."""


class Catalog:
    """A run's concepts. ``unsaved`` are concepts that no mark defines yet; their names win."""

    def __init__(self, sources: Sources, unsaved: Iterable[Concept] = ()) -> None:
        self.sources = sources
        self._unsaved = {concept.name.casefold(): concept for concept in unsaved}

    def including(self, *concepts: Concept) -> Catalog:
        return Catalog(self.sources, [*self._unsaved.values(), *concepts])

    def named(self, name: str) -> Concept:
        """The concept that findings and marks call ``name``."""
        if name.casefold() in self._unsaved:
            return self._unsaved[name.casefold()]
        parsed = (sort.parse(name, self.sources) for sort in SORTS)
        return self._taught(next(concept for concept in parsed if concept))

    def typed(self, name: str) -> Concept:
        """The concept that a user means. A measurement's bare name means the measurement."""
        concept = self.named(check_phrase(name))
        if isinstance(concept, Phrase) and concept.name.lower() in MEASUREMENTS:
            return self.named(Measurement.PREFIX + concept.name.lower())
        return concept

    def from_examples(self, name: str, files: Iterable[object]) -> Taught:
        """A new concept, or a new definition of one, from image files."""
        known = self.named(check_phrase(name)).untaught
        if not isinstance(known, Phrase | Taught):
            raise InputError("Name what the examples share in plain words, such as 'scanner tag'.")
        return Taught.from_examples(known.name, self.sources, list(map(str, files)))

    def scores(self, names: Iterable[str], rows: Rows) -> np.ndarray:
        """(n, s) `score_concepts`, by name."""
        return score_concepts([self.named(name) for name in names], rows)

    def marks_in_force(self) -> list[Mark]:
        """The marks that a fix made now would follow."""
        context = self.sources.context
        overlapping = context.settings.is_bottleneck
        return scope.in_force(context.store.marks(), self.named, overlapping=overlapping)

    def of_mark(self, mark: Mark) -> Concept:
        """The concept of a mark, which may be one that has since left the file."""
        if mark.examples:
            defined = Taught.from_examples(mark.concept, self.sources, mark.examples)
            return self._unsaved.get(mark.concept.casefold()) or self._taught(defined)
        return self.named(mark.concept)

    def shortcuts(self, marks: Sequence[Mark]) -> list[Concept]:
        """The concepts that ``marks`` forbid to some class, each with a single score."""
        found = (one for m in marks if not m.accepted for one in self.of_mark(m).expand())
        return list({concept.name: concept for concept in found}.values())

    def marked(self, marks: Sequence[Mark], rows: Rows) -> Marked:
        """`shortcuts` as a repair needs them, on some of the training rows.

        The scores of a pattern or a taught concept are the probability of it.
        """
        context = self.sources.context
        concepts = self.shortcuts(marks)
        classes = context.classes
        scope.check_classes(marks, classes)
        scores = self.scores_for_repair(concepts, rows)
        directions = np.zeros((len(concepts), len(context.text.centre)), np.float32)
        text = np.zeros_like(directions)
        forbidden = np.zeros((len(concepts), len(classes)), bool)
        for j, concept in enumerate(concepts):
            forbidden[j] = scope.decisions(marks, concept, classes) == "shortcut"
            vector = concept.text_vector
            if vector is not None:
                text[j] = vector
                directions[j] = concept.untaught.direction
        fitted = ~directions.any(axis=1)
        directions[fitted] = from_scores(scores[:, fitted], rows.embeddings)
        levels = [0.5 if is_learned(concept) else level_of(concept) for concept in concepts]
        names = [concept.name for concept in concepts]
        return Marked(names, scores, directions, text, forbidden, np.array(levels))

    def scores_for_repair(self, concepts: Sequence[Concept], rows: Rows) -> np.ndarray:
        """(n, s) as in `marked`, for any rows.

        A row's label has no part in them. A fit on several concepts would read it back.
        """
        scores = score_concepts(concepts, rows)
        are_log_odds = [is_learned(concept) for concept in concepts]
        scores[:, are_log_odds] = sigmoid(scores[:, are_log_odds])
        return scores

    def definitions(self, marks: Sequence[Mark]) -> dict[str, str]:
        """`Concept.definition` of each marked concept that has one."""
        found = {mark.concept: self.of_mark(mark).definition for mark in marks}
        return {name: definition for name, definition in found.items() if definition}

    def _taught(self, concept: Concept) -> Concept:
        answers = self.sources.context.store.answers().get(concept.name.casefold())
        if answers is None or not answers.shows or not concept.can_be_taught:
            return concept
        if isinstance(concept, Taught):
            return replace(concept, answers=answers)
        if answers.name_only and isinstance(concept, Phrase):
            return Taught(answers.concept, self.sources, None, answers)
        return Taught(concept.name, self.sources, concept, answers)


def is_learned(concept: Concept) -> bool:
    """Whether it was fitted to the images' patches. Its score is then a log-odds."""
    return isinstance(concept, Pattern | Taught)


def score_concepts(concepts: Sequence[Concept], rows: Rows) -> np.ndarray:
    """(n, s) how much each row shows each concept, for concepts that `Concept.expand` gave."""
    places: dict[type[Concept], list[int]] = defaultdict(list)
    for j, concept in enumerate(concepts):
        places[type(concept)].append(j)
    scores = np.zeros((len(rows), len(concepts)), np.float32)
    for sort, at in places.items():
        scores[:, at] = sort.score_together([concepts[j] for j in at], rows)
    return scores
