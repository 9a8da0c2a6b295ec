"""The best estimate of which training images show a concept, given a person's answers so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unspur.concepts.concept import Concept, Sources
from unspur.concepts.image_features import features, learning_sample, run_dictionary
from unspur.concepts.pattern import Pattern
from unspur.concepts.presence import quantity_level
from unspur.concepts.self_training import Detector, SelfTraining, sigmoid, with_class_shares
from unspur.errors import InputError
from unspur.metrics.separation import correlation
from unspur.run.pattern_files import Patterns
from unspur.run.records import Findings
from unspur.run.rows import Rows

_SUREST = 0.95  # however sure a guess is, one answer against it costs only so much
_OWN_SCORE = 4.0  # what agreeing with the concept's own score is worth, in log-likelihood
_SAME = 0.7  # a correlation of presence
_MOST_CLASS_GUESSES = 10


class Learner:
    """`SelfTraining` on a run's training rows: its usual sample, and the images ``also``.

    It learns from all the features, or from those of one distinct ``thing``.
    """

    def __init__(self, training: Rows, also: Sequence[str], thing: Pattern | None) -> None:
        extra = np.flatnonzero(np.isin(training.keys, np.array(also, "S32")))
        sample = learning_sample(training)
        self.numbers = np.r_[sample, np.setdiff1d(extra, sample)]
        self.rows = training.take(self.numbers)
        self.dictionary, self.thing = run_dictionary(training.context), thing
        self.features = self.features_of(self.rows)

    def features_of(self, rows: Rows) -> list[np.ndarray]:
        return self.thing.features(rows) if self.thing else features(rows, self.dictionary)

    @cached_property
    def trainer(self) -> SelfTraining:
        return SelfTraining(self.features, self.rows.units)

    @staticmethod
    def of(sources: Sources, also: Sequence[str] = (), thing: Pattern | None = None) -> Learner:
        """Kept with the training rows, so that the next answer does not wait for it."""
        training, key = sources.training_rows(), (Learner, thing and thing.definition)
        version, learner = training.memo.get(key, (None, None))
        now = sources.context.store.version(Patterns)
        wanted: np.ndarray = np.array(also, "S32")
        wanted = np.intersect1d(wanted, training.keys) if also else wanted
        if learner is None or version != now or not np.isin(wanted, learner.rows.keys).all():
            training.memo[key] = now, (learner := Learner(training, also, thing))
        return learner


@dataclass(frozen=True)
class Estimate:
    learner: Learner
    shown: np.ndarray
    """(m,) for the learner's rows, the probability from the pictures alone."""
    answers: Mapping[str, bool]
    disputed: np.ndarray | float = 0.0
    """(m,) the chance that another reading of the answers is right, and differs on the row."""

    @cached_property
    def detector(self) -> Detector:
        return self.learner.trainer.detector(self.shown)

    @cached_property
    def left_out(self) -> np.ndarray:
        """(m,) the log-odds of the learner's rows, each judged as if it had been left out."""
        return self.learner.trainer.log_odds(self.shown[:, None])[:, 0]

    def log_odds(self, rows: Rows) -> np.ndarray:
        """(n,) from the pictures alone."""
        return self.detector(self.learner.features_of(rows))

    def probabilities(self, rows: Rows) -> np.ndarray:
        """(n,) for training rows: from the pictures, the answers, and what its class shows."""
        known = dict(zip(self.learner.rows.keys.tolist(), self.left_out, strict=True))
        log_odds = np.array([known.get(key, np.nan) for key in rows.keys.tolist()])
        if (new := np.isnan(log_odds)).any():
            log_odds[new] = self.log_odds(rows.take(new))
        return with_class_shares(log_odds, rows.y, answered(rows, self.answers))


def answered(rows: Rows, answers: Mapping[str, bool]) -> np.ndarray:
    """(n,) 1 for yes, 0 for no, and NaN for a row that has no answer."""
    return np.array([answers.get(key.decode(), np.nan) for key in rows.keys.tolist()], float)


def level_of(concept: Concept) -> float:
    """The score above which an image shows the concept. No label has a part in it."""
    if concept.level is not None:
        return concept.level
    training = concept.sources.training_rows()
    return quantity_level(concept.scores(training.take(learning_sample(training))))


def learn(sources: Sources, base: Concept | None, answers: Mapping[str, bool]) -> Estimate:
    """Self-train from several first guesses, and take the one that predicts the answers best.

    A phrase may be nearly blind to what the person means. So the run's patterns and its classes
    are tried too, and the phrase's own score only settles what the answers leave open.
    """
    thing = base if isinstance(base, Pattern) and base.is_distinct else None
    learner = Learner.of(sources, list(answers), thing)
    rows, trainer = learner.rows, learner.trainer
    said = answered(rows, answers)
    if isinstance(base, Pattern):
        return Estimate(
            learner, trainer.refine(base.scores(rows)[:, None] > 0, said)[:, 0], answers
        )
    own = _likeness_to_answers(learner, said) if base is None else base.scores(rows)
    level = quantity_level(own) if base is None else level_of(base)
    first = (own > level)[:, None]
    from_own = [trainer.refine(first, said, iterations=1), trainer.refine(first, said)]
    classes = rows.y[:, None] == np.unique(rows.y[said == 1])[:_MOST_CLASS_GUESSES]
    patterns = [pattern.scores(rows) > 0 for pattern in _patterns(sources)]
    rivals = np.column_stack([classes, *patterns, *np.logical_not(patterns)])
    guesses = np.hstack([*from_own, trainer.refine(rivals, said)])
    things = [learn(sources, one, answers) for one in _patterns(sources) if one.is_distinct]
    things = [one for one in things if np.array_equal(one.learner.numbers, learner.numbers)]
    found = [*things, *(Estimate(learner, guess, answers) for guess in guesses.T)]

    def merit(one: Estimate) -> float:
        chances = sigmoid(one.left_out).clip(1 - _SUREST, _SUREST)
        fit = np.log(chances[said == 1]).sum() + np.log(1 - chances[said == 0]).sum()
        return float(fit + _OWN_SCORE * correlation(own[:, None], one.shown[:, None])[0, 0])

    merits = np.array([*map(merit, found)])
    best, weights = found[merits.argmax()], np.exp(merits - merits.max())
    differences = np.abs([one.shown - best.shown for one in found])
    return replace(best, disputed=weights @ differences / weights.sum())


def matching_pattern(concept: Concept) -> tuple[Pattern, bool] | None:
    """A flagged pattern that is the same thing as a phrase or some examples, seen more sharply.

    It comes with whether the concept is the pattern's presence, and not its absence.
    """
    sources = concept.sources
    table = sources.context.store.read(Findings).table
    flagged = set(table.concept[table.flagged])
    patterns = [pattern for pattern in _patterns(sources) if pattern.name in flagged]
    if not patterns or concept.name in flagged or concept.direction is None or concept.doubt():
        return None
    learner = Learner.of(sources)
    scores = concept.scores(learner.rows)[:, None]
    shown = np.column_stack([pattern.scores(learner.rows) > 0 for pattern in patterns])
    likeness = correlation(scores, shown)[0]
    best = int(np.abs(likeness).argmax())
    pattern, is_presence = patterns[best], bool(likeness[best] > 0)
    refined = learner.trainer.refine(scores > level_of(concept))
    converges = abs(correlation(refined, shown[:, [best]])[0, 0]) > _SAME
    if (examples := concept.example_rows()) is not None:
        converges |= bool(((pattern.scores(examples) > 0) == is_presence).all())
    return (pattern, is_presence) if converges else None


def _patterns(sources: Sources) -> list[Pattern]:
    found = sources.context.store.optional(Patterns)
    return (
        [Pattern(f"{Pattern.PREFIX}{number}", sources) for number in found.found] if found else []
    )


def _likeness_to_answers(learner: Learner, said: np.ndarray) -> np.ndarray:
    if not (said == 1).any():
        raise InputError("No training image is known to show it yet. Answer yes for some.")
    return learner.trainer.log_odds((said == 1).astype(np.float32)[:, None])[:, 0]
