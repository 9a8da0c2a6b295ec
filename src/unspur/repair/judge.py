"""Give rows their roles, and test a repair on those that never reach it.

The run's held-out images judge where they can. Otherwise some training images are kept back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from unspur.concepts.taught import is_plain_phrase
from unspur.experiments.exceptions import Exceptions, Observation, compare_exceptions
from unspur.experiments.pilot import Subject
from unspur.experiments.plan import Plan, Planner, subjects_of
from unspur.experiments.stored import what_is_tested
from unspur.experiments.study import FEWEST_EXCEPTIONS, Kind, Study
from unspur.experiments.verdicts import NOT_SEEN, Outcome, check, fares_worse, has_fallen, shows_use
from unspur.metrics.separation import correlation
from unspur.repair.accuracy_check import Comparison, RealImages
from unspur.repair.fix_input import FixInput
from unspur.repair.held_back import spare_rows, whole_units
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Check, Experiment
from unspur.run.rows import Rows

_MOST_CONCEPTS = 3
_FEWEST_TO_EDIT = 48
_OBSERVED_ROWS = (32, 16, 16, 32)  # of each `Kind`
_SEEN_ROWS = (160, 32, 32, 160)  # enough to tell 60% right from a coin
_NO_MODEL = (
    "Experiments need your model itself. Run `unspur evaluate` on images that break the pattern, "
    "or `unspur find` with --model."
)
_NOT_TESTED = "Only the marks that go most closely with a class were tested. Use `unspur probe`."


@dataclass(frozen=True)
class Judgement:
    """What one repair showed."""

    checks: list[Check]
    """One for each marked concept."""
    edits: Mapping[str, tuple[Experiment, Experiment]]
    """By concept, before and after: the edit that the unrepaired model followed most."""
    exceptions: Mapping[str, tuple[Experiment, Experiment]]
    """The same, for real exceptions that fared worse than usual images."""
    evens_exceptions: bool
    """Whether a gap to usual images halved, on exceptions that were new to what answered them."""
    comparisons: Sequence[Comparison]
    """On real images, any held-out ones first."""

    @property
    def on_held_out(self) -> Comparison | None:
        return next((one for one in self.comparisons if one.images.is_new), None)

    @property
    def helps(self) -> bool:
        if any(has_fallen(before, after) for before, after in self.edits.values()):
            return True
        if self.evens_exceptions:
            return True
        return any(one.images.is_new and one.mean_group_gain.low > 0 for one in self.comparisons)

    @property
    def harm(self) -> str | None:
        return next(filter(None, (one.harm for one in self.comparisons)), None)


@dataclass(frozen=True)
class _ConceptTest:
    """The tests of one concept, and what the unrepaired model showed in them."""

    study: Study
    """In the training images."""
    plan: Plan | None
    """None for a model that cannot be run on edited images."""
    before: Outcome
    exceptions: Exceptions | None
    """None unless they fare worse than usual images."""
    observed: Observation | None

    @classmethod
    def of(
        cls, subject: Subject, others: Sequence[Subject], given: FixInput, held_out: Rows | None
    ) -> _ConceptTest:
        study = subject.study
        new = None if held_out is None else study.moved_to(held_out)
        can_edit = _can_be_tested(given)
        plan = None
        before = Outcome([], None)
        if can_edit:
            choose = new.first if new and _has_enough_to_edit(new) else partial(spare_rows, study)
            plan, before = Planner(subject, others, choose).run(given.original)

        inside = study.inside_classes() if can_edit else None
        for among in filter(None, [new, inside and inside.first(_OBSERVED_ROWS)]):
            exceptions = Exceptions.among(among)
            observed = exceptions.observe(given.original) if exceptions else None
            if fares_worse(observed):
                return cls(study, plan, before, exceptions, observed)
        return cls(study, plan, before, None, None)

    @property
    def is_used(self) -> bool:
        return any(map(shows_use, self.before.results))

    def is_evened(self, after: Experiment, cross_validated: Mapping[bytes, int]) -> bool:
        """Whether the gap between exceptions and usual images has halved.

        Training exceptions are too few to keep from a repair. Its own answers for them can show
        only that it failed, so its teacher's ``cross_validated`` answers must show the gain.
        """
        assert self.exceptions and self.observed
        before = self.observed.experiment
        if not _is_halved(before, after):
            return False
        if self.exceptions.study.rows.training_index is None:
            return True
        answered = self.study.take(np.isin(self.study.rows.keys, list(cross_validated)))
        study = answered.inside_classes()
        if study is None:
            return False
        rows = study.rows
        right = np.array([cross_validated[key] for key in rows.keys.tolist()]) == rows.y
        return _is_halved(before, compare_exceptions(right, rows.y, study.is_exception, rows.units))

    @property
    def kept_back(self) -> Study | None:
        """The training rows that judge. None can, where the concept gives most of them away."""
        if self.plan is None or self.plan.study.rows.training_index is None:
            return None
        is_helped = self.study.gives_away[self.study.rows.y, self.study.shown.astype(int)]
        can_judge = self.exceptions is not None and is_helped.mean() < 0.5
        return self.plan.study if self.is_used or can_judge else None


class Judge:
    """The same tests for the unrepaired model and for any repair."""

    def __init__(self, source: FixInput, held_out: Sequence[Rows]) -> None:
        """No repair may learn from the ``held_out`` sets. The experiments edit the first."""
        self._source = source
        self._held_out = held_out
        self._concepts = source.catalog.shortcuts(source.marks)
        self._tests: dict[str, _ConceptTest] = {}
        self._tested_as: dict[str, str] = {}  # the two values of a column need one test
        if self._concepts and (_can_be_tested(source) or held_out):
            self._plan_tests()

    @property
    def shows_a_problem(self) -> bool:
        """Whether the model follows an edit of a marked concept, or fails on its exceptions."""
        return any(test.is_used or test.exceptions for test in self._tests.values())

    @cached_property
    def given(self) -> FixInput:
        """For a repair: without the units of any training image that judges it."""
        kept_back = whole_units(self._kept_back, self._source.catalog.sources.listed_rows())
        return replace(self._source, reserved=np.union1d(self._source.reserved, kept_back))

    @property
    def has_held_out(self) -> bool:
        return bool(self._held_out)

    @cached_property
    def real_images(self) -> list[RealImages]:
        training = self._source.training.rows
        tests = self._tests.values()
        sets = list(self._held_out)
        studies = self._kept_back
        if not sets and not studies:
            studies = [test.study.first(_SEEN_ROWS) for test in tests if test.exceptions]
        if studies:
            keys = np.concatenate([study.rows.keys for study in studies])
            sets.append(training.take(np.isin(training.keys, keys)))
        marked = [test.study for test in tests]
        return [RealImages.of(self._source.original, rows, marked) for rows in sets]

    def examine(
        self, repaired: Classifier | None, cross_validated: Mapping[bytes, int] | None = None
    ) -> Judgement:
        """``repaired`` was fitted on `given`. None stands for the model as it is."""
        after = {}
        edits = {}
        exceptions = {}
        is_evened = False
        for name, test in self._tests.items():
            if test.plan and test.is_used:
                after[name] = test.plan.run(repaired) if repaired else test.before
                pairs = zip(test.before.results, after[name].results, strict=True)
                followed = [
                    (old.experiment, new.experiment) for old, new in pairs if shows_use(old)
                ]
                edits[name] = max(followed, key=lambda pair: pair[0].effect)
            if test.exceptions and test.observed:
                observed = test.exceptions.observe(repaired) if repaired else test.observed
                exceptions[name] = test.observed.experiment, observed.experiment
                is_evened |= test.is_evened(observed.experiment, cross_validated or {})
        comparisons = [images.compare(repaired) for images in self.real_images] if repaired else []
        checks = self._checks(after, exceptions)
        return Judgement(checks, edits, exceptions, is_evened, comparisons)

    @cached_property
    def _kept_back(self) -> list[Study]:
        return [study for test in self._tests.values() if (study := test.kept_back)]

    def _plan_tests(self) -> None:
        """For the marked concepts that go most closely with a class."""
        source = self._source
        first_held_out = next(iter(self._held_out), None)
        subjects = subjects_of(self._concepts, source.catalog)
        marked = [subjects[concept.name] for concept in self._concepts]
        for subject in sorted((one for one in marked if one.is_seen), key=_link, reverse=True):
            name = subject.concept.name
            mirrored = [other for other in self._tests if _mirrors(subject, subjects[other])]
            if mirrored:
                self._tested_as[name] = mirrored[0]
            elif len(self._tests) < _MOST_CONCEPTS:
                self._tested_as[name] = name
                others = list(subjects.values())
                self._tests[name] = _ConceptTest.of(subject, others, source, first_held_out)

    def _checks(
        self, after: Mapping[str, Outcome], exceptions: Mapping[str, tuple[Experiment, Experiment]]
    ) -> list[Check]:
        """A repair can learn to ignore edits alone, so real exceptions must bear "removed" out."""
        if not _can_be_tested(self._source):
            return untested(self._source)
        found = []
        for concept in self._concepts:
            name = self._tested_as.get(concept.name)
            if name is None:
                is_unseen = concept.doubt() or len(self._tests) < _MOST_CONCEPTS
                found.append(
                    Check(concept.name, "cannot tell", NOT_SEEN if is_unseen else _NOT_TESTED)
                )
                continue
            before = self._tests[name].before
            one = check(concept.name, before, after.get(name), what_is_tested(concept))
            if (
                one.outcome == "removed"
                and name in exceptions
                and not _is_halved(*exceptions[name])
            ):
                _, now = exceptions[name]
                one = _only_reduced(one, now)
            found.append(one)
        return found


def untested(given: FixInput, why: str = _NO_MODEL) -> list[Check]:
    return [Check(c.name, "cannot tell", why) for c in given.catalog.shortcuts(given.marks)]


def _can_be_tested(given: FixInput) -> bool:
    """A stand-in on the encoder ignores a phrase by construction, so that needs no test."""
    concepts = given.catalog.shortcuts(given.marks)
    if not given.original.context.has_model and all(map(is_plain_phrase, concepts)):
        return False
    return given.original.runs_on_pictures and given.training.rows.can_be_edited


def _has_enough_to_edit(study: Study) -> bool:
    counts = np.bincount(study.kinds, minlength=len(Kind))
    has_donors = counts[Kind.OWN_WITH] >= FEWEST_EXCEPTIONS
    return bool(has_donors and counts[Kind.OTHER_WITHOUT] >= _FEWEST_TO_EDIT)


def _is_halved(before: Experiment, after: Experiment) -> bool:
    return after.effect < before.effect / 2


def _only_reduced(removed: Check, now: Experiment) -> Check:
    said = (
        f"But it matched the label of {now.right_against:.0%} of {now.images} real exceptions, and "
        f"of {now.right_as_usual:.0%} of usual images."
    )
    return replace(removed, outcome="reduced", evidence=f"{removed.evidence} {said}", caveat=said)


def _link(subject: Subject) -> float:
    study = subject.study
    return float(np.abs(correlation(study.shown[:, None], study.is_own_class[:, None]))[0, 0])


def _mirrors(one: Subject, other: Subject) -> bool:
    """Whether they are the two values of a column."""
    if not (one.concept.is_category and other.concept.is_category):
        return False
    rows = one.study.rows
    return bool((one.concept.scores(rows) != other.concept.scores(rows)).all())
