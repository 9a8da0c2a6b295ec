"""A concept that a person has shown by example, or corrected by saying which images show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from unspur.cache import digest
from unspur.concepts.concept import Concept, Sources
from unspur.concepts.directions import from_scores
from unspur.concepts.image_features import corners, features, run_dictionary, search_sample
from unspur.concepts.pattern import Pattern
from unspur.concepts.presence import level_of
from unspur.concepts.teaching import Described, Lesson, learn
from unspur.data.boxes import Box
from unspur.data.dataset import read_data
from unspur.errors import InputError
from unspur.metrics.separation import auc
from unspur.run.answers_file import Answers
from unspur.run.pattern_files import Patterns
from unspur.run.records import Findings
from unspur.run.rows import Rows
from unspur.stats.logistic import sigmoid
from unspur.stats.two_groups import log_odds_slope

_CERTAIN = 12.0  # the least log-odds of an image that has an answer
_WORDS_FIT = 0.85  # the AUC from which a phrase's words still describe what was taught
_UNSEEN = -2.0  # the first log-odds of a typical image, for a phrase that cannot be measured


@dataclass(frozen=True)
class Taught(Concept):
    """It keeps the name and the marks of ``base``. Its score is the log-odds of being shown."""

    base: Concept | None
    """None where the examples and the answers alone define it."""
    answers: Answers
    examples: tuple[str, ...] = ()
    """Images that show it: relative to the run, as marks hold them, or absolute."""

    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        """The concept that a mark defined by examples under this name, in any letter case.

        The catalog adds the answers, to this or to any other concept.
        """
        for mark in reversed(sources.context.store.marks()):
            if mark.examples and mark.concept.casefold() == name.casefold():
                return cls.from_examples(mark.concept, sources, mark.examples)
        return None

    @classmethod
    def from_examples(cls, name: str, sources: Sources, files: Sequence[str]) -> Self:
        return cls(name, sources, None, Answers(name), tuple(files))

    @property
    def lesson(self) -> Lesson:
        """Its examples come first, then the `answered_rows`."""
        training = self.sources.training_rows()
        key = Taught, self.name
        version = self._version
        known, lesson = training.memo.get(key, (None, None))
        if known != version:
            lesson = self._learned()
            training.memo[key] = version, lesson
        return lesson

    @cached_property
    def answered_rows(self) -> Rows:
        """One training row for each answer, even if ``find`` did not need to read it."""
        keys = np.array(list(self.answers.shows), "S32")
        rows = self.sources.training_rows()
        if not np.isin(keys, rows.keys).all() and all(rows.files):
            rows = self.sources.listed_rows()
        distinct, first = np.unique(rows.keys, return_index=True)
        answered = rows.take(first[np.isin(distinct, keys)])
        return answered.take(answered.ok) if len(answered) else answered

    @property
    def own_level(self) -> float:
        return 0.0

    @property
    def untaught(self) -> Concept:
        return self.base or self

    @property
    def definition(self) -> str:
        """Its examples are part of its mark."""
        if not self.answers.shows:
            return ""
        said = repr(sorted(self.answers.shows.items()))
        return digest(said, self.base.definition if self.base else "")

    @property
    def text_vector(self) -> np.ndarray | None:
        if self.base is None:
            return None
        vector = self.base.text_vector
        if vector is None:
            return None
        pool = teaching_pool(self.sources)
        is_shown = self.scores(pool)[:, None] > 0
        return vector if auc(self.base.scores(pool)[:, None], is_shown)[0, 0] > _WORDS_FIT else None

    @cached_property
    def direction(self) -> np.ndarray:
        pool = teaching_pool(self.sources)
        return from_scores(sigmoid(self.scores(pool))[:, None], pool.embeddings)[0]

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        if self.base:
            self.base.expand(rows)
        return [self]

    def scores(self, rows: Rows) -> np.ndarray:
        scores = self.lesson.log_odds(self._described(rows))
        if not rows.is_edited:
            said = answered(rows, self.answers)
            scores[said == 1] = scores[said == 1].clip(min=_CERTAIN)
            scores[said == 0] = scores[said == 0].clip(max=-_CERTAIN)
        return scores

    def doubt(self) -> str | None:
        if not self.answers.shows or not self.lesson.has_failed:
            return None
        return (
            f"{self.name!r} could not be learned: its answers do not predict each other. The "
            "encoder may not see it, so a mark on it may do little."
        )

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

    @property
    def _version(self) -> tuple[object, ...]:
        store = self.sources.context.store
        return self.definition, self.examples, store.version(Patterns), store.version(Findings)

    def _learned(self) -> Lesson:
        parts = []
        said = [np.ones(len(self.examples), bool)]
        if self.examples:
            parts.append(self._described(self._example_rows()))
        if len(self.answered_rows):
            parts.append(self._described(self.answered_rows))
            said.append(answered(self.answered_rows, self.answers) == 1)
        is_yes = np.concatenate(said)
        if self.base is None and not is_yes.any():
            raise InputError("No training image is known to show it yet. Answer yes for some.")
        pool = self._described(teaching_pool(self.sources))
        parts = parts or [Described([block[:0] for block in pool.blocks], pool.first[:0])]
        blocks = [np.vstack(same) for same in zip(*(part.blocks for part in parts), strict=True)]
        first = np.concatenate([part.first for part in parts])
        is_trusted = self.base is not None and bool(np.isfinite(level_of(self.base)))
        return learn(pool, Described(blocks, first), is_yes, is_trusted=is_trusted)

    def _example_rows(self) -> Rows:
        context = self.sources.context
        files = [context.store.path / file for file in self.examples]
        if failures := context.encoder.images(files).failures:
            file, reason = next(iter(failures.items()))
            raise InputError(f"Cannot read {file}, an example of {self.name!r}: {reason}")
        return Rows(context, read_data(files, labelled=False))

    def _described(self, rows: Rows) -> Described:
        return Described(_picture_features(rows, self.sources), self._first_log_odds(rows))

    def _first_log_odds(self, rows: Rows) -> np.ndarray:
        if self.base is None:
            return np.zeros(len(rows))
        scores = self.base.scores(rows)
        if self.base.own_level is not None:
            return scores
        usual = self.base.scores(teaching_pool(self.sources))
        level = level_of(self.base)
        slope = log_odds_slope(usual, usual > level) if np.isfinite(level) else 0
        if slope:
            return slope * (scores - level)
        return _UNSEEN + (scores - usual.mean()) / max(usual.std(), 1e-9)


def teaching_pool(sources: Sources) -> Rows:
    """The training rows whose features are at hand. `teach` asks about these."""
    training = sources.training_rows()
    if teaching_pool not in training.memo:
        training.memo[teaching_pool] = training.take(search_sample(training))
    return training.memo[teaching_pool]


def answered(rows: Rows, answers: Answers) -> np.ndarray:
    """(n,) 1 for yes, 0 for no, and NaN for a row that has neither."""
    return np.array([answers.shows.get(key.decode(), np.nan) for key in rows.keys.tolist()], float)


def is_plain_phrase(concept: Concept) -> bool:
    """Whether the encoder sees the concept from its words."""
    return concept.text_vector is not None and not concept.doubt()


def _picture_features(rows: Rows, sources: Sources) -> list[np.ndarray]:
    """The whole picture, the things in it, its corners, and the run's flagged patterns."""
    store = rows.context.store
    key = _picture_features, store.version(Patterns), store.version(Findings)
    if key not in rows.memo:
        dictionary = run_dictionary(rows.context)
        blocks = features(rows, dictionary)
        if dictionary is not None:
            blocks.append(corners(rows, dictionary))
            blocks += _flagged_patterns(rows, sources)
        rows.memo[key] = blocks
    return rows.memo[key]


def _flagged_patterns(rows: Rows, sources: Sources) -> list[np.ndarray]:
    """One block, or none. Examples of a thing that ``find`` has flagged need say little more.

    A pattern that is flagged only for its cost to the model is left out, so that a concept means
    the same for every model.
    """
    findings = rows.context.store.read(Findings)
    names = findings.flagged_by_data
    if names is None:
        names = findings.table.concept[findings.table.flagged].unique().tolist()
    parsed = (Pattern.parse(name, sources) for name in names)
    patterns = [pattern for pattern in parsed if pattern]
    return [sigmoid(Pattern.score_together(patterns, rows))] if patterns else []
