"""Every experiment that can be made on one concept, ready to run on any classifier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.experiments.exceptions import Exceptions
from unspur.experiments.pilot import Subject
from unspur.experiments.stored import what_is_tested
from unspur.experiments.study import Study
from unspur.experiments.trials import EditTrial
from unspur.experiments.verdicts import NOT_SEEN, Accuracy, Outcome, is_close, shows_use, verdict
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Verdict
from unspur.run.records import Findings

# How many rows of each `Kind` are edited, or lend a part to an edit.
_EDITED_ROWS = (100, 16, 32, 32)
_EDITED_ROWS_IF_CLOSE = (300, 16, 32, 32)
_OBSERVED_ROWS = (32, 32, 32, 32)
_MOST_OTHERS = 8


@dataclass(frozen=True)
class Plan:
    study: Study
    trials: Sequence[EditTrial]

    @classmethod
    def of(cls, subject: Subject, study: Study, others: Sequence[Subject]) -> Plan:
        """Only the rows of ``study`` are edited, or lend a part to an edit."""
        has_both_sides = study.is_own_class.any() and not study.is_own_class.all()
        edits = subject.working_edits(study, others) if has_both_sides else []
        return cls(study, [EditTrial(study, edit) for edit in edits])

    def run(self, classifier: Classifier) -> Outcome:
        if not self.trials:
            return Outcome([], None)
        rows = self.study.rows
        right = classifier.decide(classifier.probabilities(rows)) == rows.y
        is_own = self.study.is_own_class
        accuracy = Accuracy(
            own=float(right[is_own].mean()),
            others=float(right[~is_own].mean()),
            chance=1 / len(rows.context.classes),
        )
        return Outcome([trial.run(classifier) for trial in self.trials], accuracy)


class Planner:
    """Plans for one concept. ``choose`` gives at most so many rows of each `Kind` to work with."""

    def __init__(
        self, subject: Subject, others: Sequence[Subject], choose: Callable[[Sequence[int]], Study]
    ) -> None:
        self._study = cache(choose)
        self._plan = cache(lambda counts: Plan.of(subject, self._study(counts), others))

    def run(self, classifier: Classifier) -> tuple[Plan, Outcome]:
        """A small plan settles most models. One that it leaves close gets more images."""
        plan = self._plan(_EDITED_ROWS)
        outcome = plan.run(classifier)
        if is_close(outcome.results) and self._has_more_rows:
            plan = self._plan(_EDITED_ROWS_IF_CLOSE)
            outcome = plan.run(classifier)
        return plan, outcome

    @property
    def _has_more_rows(self) -> bool:
        return len(self._study(_EDITED_ROWS_IF_CLOSE).rows) > len(self._study(_EDITED_ROWS).rows)


def subjects_of(concepts: Sequence[Concept], catalog: Catalog) -> dict[str, Subject]:
    """By name: the ``concepts``, then the marked and flagged ones that a control must keep off."""
    table = catalog.sources.context.store.read(Findings).table
    flagged = [catalog.named(name) for name in table.concept[table.flagged].unique()]
    others = [*catalog.shortcuts(catalog.marks_in_force()), *flagged]
    wanted = {concept.name: concept for concept in concepts}
    for concept in others[:_MOST_OTHERS]:
        wanted.setdefault(concept.name, concept)
    return {name: Subject(concept) for name, concept in wanted.items()}


def verdicts_on(
    subject: Subject, others: Sequence[Subject], classifiers: Sequence[Classifier]
) -> list[Verdict]:
    """One for each classifier, from the same pictures."""
    name = subject.concept.name
    tested = what_is_tested(subject.concept)
    if not subject.is_seen:
        return [Verdict(name, "unknown", NOT_SEEN, tested=tested) for _ in classifiers]
    planner = Planner(subject, others, subject.study.first)
    inside = subject.study.inside_classes()
    exceptions = Exceptions.among(inside.first(_OBSERVED_ROWS)) if inside else None
    found = []
    for classifier in classifiers:
        _, outcome = planner.run(classifier)
        results = outcome.results
        is_settled = any(map(shows_use, results))
        observed = exceptions.observe(classifier) if exceptions and not is_settled else None
        found.append(replace(verdict(name, results, observed), tested=tested))
    return found
