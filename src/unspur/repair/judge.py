"""Test a repair by experiment, on training images that never reach it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from unspur.experiments.exceptions import Exceptions, Observation
from unspur.experiments.pilot import Subject
from unspur.experiments.plan import Plan, Planner, subjects_of
from unspur.experiments.stored import what_is_tested
from unspur.experiments.study import Kind, Study
from unspur.experiments.verdicts import NOT_SEEN, Outcome, check, fares_worse, shows_use
from unspur.metrics.separation import correlation
from unspur.repair.fix_input import FixInput
from unspur.repair.held_back import spare_rows, whole_units
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Check
from unspur.run.records import Fix

_MOST_CONCEPTS = 3
_OBSERVED_ROWS = (32, 16, 16, 32)  # of each `Kind`
_NO_MODEL = (
    "Experiments need your model itself. Run `unspur evaluate` on images that break the pattern, "
    "or `unspur find` with --model."
)
_NOT_TESTED = "Only the marks that go most closely with a class were tested. Use `unspur probe`."


@dataclass(frozen=True)
class RepairTest:
    """The same trials for the unrepaired model and for any repair. Mappings are by concept."""

    source: FixInput
    plans: Mapping[str, Plan] = field(default_factory=dict)
    before: Mapping[str, Outcome] = field(default_factory=dict)
    exceptions: Mapping[str, Exceptions] = field(default_factory=dict)
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For a concept that divides the images as a tested one does, the name of that one."""

    @classmethod
    def of(cls, given: FixInput) -> RepairTest:
        """For the marked concepts that go most closely with a class."""
        concepts = given.catalog.shortcuts(given.marks)
        if not concepts or not _can_be_tested(given):
            return cls(given)
        given.rows()  # reads the images that the fit needs, so that both see the same ones
        subjects = subjects_of(concepts, given.catalog)
        marked = [subjects[concept.name] for concept in concepts]
        plans: dict[str, Plan] = {}
        before = {}
        exceptions = {}
        stand_ins = {}
        for subject in sorted((one for one in marked if one.is_seen), key=_link, reverse=True):
            name = subject.concept.name
            mirrored = [other for other in plans if _mirrors(subject, subjects[other])]
            if mirrored:
                stand_ins[name] = mirrored[0]
            elif len(plans) < _MOST_CONCEPTS:
                stand_ins[name] = name
                spare = partial(spare_rows, subject.study)
                planner = Planner(subject, list(subjects.values()), spare)
                plans[name], before[name] = planner.run(given.original)
                if found := _spare_exceptions(subject.study):
                    exceptions[name] = found
        return cls(given, plans, before, exceptions, stand_ins)

    @cached_property
    def used(self) -> list[str]:
        """The concepts that an edit shows the unrepaired model to use."""
        return [name for name, found in self.before.items() if any(map(shows_use, found.results))]

    @cached_property
    def observed_before(self) -> dict[str, Observation]:
        """For the concepts on whose exceptions the unrepaired model fares worse."""
        original = self.source.original
        found = {name: one.observe(original) for name, one in self.exceptions.items()}
        return {name: observed for name, observed in found.items() if fares_worse(observed)}

    @cached_property
    def given(self) -> FixInput:
        """For the repair that is kept: without the units of any image in the experiments."""
        rows = self.source.training.rows
        reserved = whole_units([self.plans[name].study for name in self.used], rows)
        observed = whole_units([self.exceptions[name].study for name in self.observed_before], rows)
        return replace(self.source, reserved=reserved, unedited=np.union1d(reserved, observed))

    @property
    def rehearsal(self) -> FixInput:
        """Without the exceptions too. They are too valuable to keep from the repair itself."""
        return replace(self.given, reserved=self.given.unedited)

    def run(self, repaired: Classifier) -> dict[str, Outcome]:
        """``repaired`` was fitted on `given` or on `rehearsal`."""
        return {name: self.plans[name].run(repaired) for name in self.used}

    def observe(self, rehearsed: Classifier) -> dict[str, Observation]:
        """``rehearsed`` was fitted on `rehearsal`."""
        return {name: self.exceptions[name].observe(rehearsed) for name in self.observed_before}

    def recorded_in(
        self,
        fix: Fix,
        after: Mapping[str, Outcome],
        rehearse: Callable[[], Mapping[str, Observation]],
    ) -> Fix:
        """``fix``, fitted on `given`, with its `checks` and the images that were kept from it."""
        fix = replace(fix, checks=self.checks(after, rehearse))
        if fix.method == "none" or not self.used:
            return fix
        reserved = [key.decode() for key in self.given.reserved]
        reason = f"{len(reserved):,} training images were kept from the repair, to test it."
        return replace(fix, reserved=reserved, reasons=[*fix.reasons, reason])

    def checks(
        self, after: Mapping[str, Outcome], rehearse: Callable[[], Mapping[str, Observation]]
    ) -> list[Check]:
        """One for each marked concept. ``rehearse`` gives `observe` of the same kind of repair.

        A repair can learn to ignore edits alone. So where real exceptions fared worse, they must
        bear out that a concept is removed.
        """
        found = []
        for concept in self.source.catalog.shortcuts(self.source.marks):
            name = self.stand_ins.get(concept.name)
            if name is None:
                found.append(
                    Check(concept.name, "cannot tell", self._why_untested(concept.doubt()))
                )
                continue
            one = check(concept.name, self.before[name], after.get(name), what_is_tested(concept))
            if one.outcome == "removed" and name in self.observed_before:
                one = _borne_out(one, self.observed_before[name], rehearse()[name])
            found.append(one)
        return found

    def _why_untested(self, doubt: str | None) -> str:
        if not _can_be_tested(self.source):
            return _NO_MODEL
        return NOT_SEEN if doubt or len(self.plans) < _MOST_CONCEPTS else _NOT_TESTED


def untested(given: FixInput, why: str = _NO_MODEL) -> list[Check]:
    return [Check(c.name, "cannot tell", why) for c in given.catalog.shortcuts(given.marks)]


def _can_be_tested(given: FixInput) -> bool:
    return given.original.runs_on_pictures and given.training.rows.can_be_edited


def _spare_exceptions(study: Study) -> Exceptions | None:
    inside = study.inside_classes()
    if inside is None:
        return None
    rare = (Kind.OTHER_WITH, Kind.OWN_WITHOUT)
    return Exceptions.among(spare_rows(inside, _OBSERVED_ROWS, wholly=rare))


def _borne_out(removed: Check, before: Observation, after: Observation) -> Check:
    was = before.experiment
    now = after.experiment
    if now.effect < was.effect / 2:
        return removed
    said = (
        f"But the same repair, fitted without {now.images} real exceptions, matched the label of "
        f"{now.right_against:.0%} of them and of {now.right_as_usual:.0%} of usual images."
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
