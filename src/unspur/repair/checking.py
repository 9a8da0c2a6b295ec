"""Test a repair by experiment, on training images that are kept from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from unspur.experiments.study import Study
from unspur.experiments.trials import Result, Trial, trials_for
from unspur.experiments.verdicts import check, verdict
from unspur.metrics.separation import correlation
from unspur.repair.fix_input import FixInput
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Check
from unspur.stats.moments import position_in_class

Results = dict[str, list[Result]]
"""For each concept that is tested, the result of each of its trials."""

_USUAL, _EXCEPTIONS, _SHARE_OF_ROWS = 64, 30, 0.125
_SHARE_OF_A_CLASS = 0.25
_MOST_CONCEPTS = 3
_NO_MODEL = (
    "Experiments need your model itself. Run `unspur evaluate` on images that break the pattern, "
    "or `unspur find` with --model."
)
_NOT_TESTED = "Only the marks that go most closely with a class were tested. Use `unspur probe`."


@dataclass(frozen=True)
class RepairTest:
    """The same trials for the unrepaired model and for any repair."""

    given: FixInput
    """With the trials' images reserved."""
    studies: Sequence[Study]
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For a concept that divides the images as a tested one does, the name of that one."""

    @classmethod
    def of(cls, given: FixInput) -> RepairTest:
        """For the marked concepts that go most closely with a class."""
        concepts = given.catalog.shortcuts(given.marks)
        if not concepts or not given.training.rows.can_be_edited:
            return cls(given, [])
        given.rows()  # reads the images that the fit needs, so that both see the same ones
        studies = sorted(map(Study.of, concepts), key=_link, reverse=True)
        distinct: list[Study] = []
        for study in studies:
            if len(distinct) < _MOST_CONCEPTS and not any(_mirrors(study, s) for s in distinct):
                distinct.append(study)
        most = int(_SHARE_OF_ROWS * len(studies[0].rows))
        spare = [study.take(_can_be_spared(study)) for study in distinct]
        held = [s.take(s.first_rows(min(_USUAL, most), min(_EXCEPTIONS, most))) for s in spare]
        reserved = np.concatenate([study.rows.keys for study in held])
        pairs = ((s, tested) for s in studies for tested in distinct if _mirrors(s, tested))
        stand_ins = {s.concept.name: tested.concept.name for s, tested in pairs}
        return cls(replace(given, reserved=reserved), held, stand_ins)

    @cached_property
    def trials(self) -> dict[str, list[Trial]]:
        return {study.concept.name: trials_for(study) for study in self.studies}

    @cached_property
    def before(self) -> Results:
        return self.run(self.given.original)

    def run(self, classifier: Classifier) -> Results:
        if not classifier.runs_on_pictures:
            return {}
        return {name: [t.run(classifier) for t in trials] for name, trials in self.trials.items()}

    def checks(self, after: Results) -> list[Check]:
        """One for each marked concept."""
        found = []
        for concept in self.given.catalog.shortcuts(self.given.marks):
            name = concept.name
            tested = self.stand_ins.get(name, "")
            if tested in after and tested in self.before:
                found.append(check(name, self.before[tested], after[tested]))
            elif after.get(tested):
                now = verdict(name, after[tested])
                outcome = "not removed" if now.uses == "yes" else "cannot tell"
                said = f"A table of outputs cannot be tested. The repaired model: {now.evidence}"
                found.append(Check(name, outcome, said, None, now))
            else:
                found.append(Check(name, "cannot tell", _NOT_TESTED if self.before else _NO_MODEL))
        return found


def untested(given: FixInput, why: str = _NO_MODEL) -> list[Check]:
    return [Check(c.name, "cannot tell", why) for c in given.catalog.shortcuts(given.marks)]


def _can_be_spared(study: Study) -> np.ndarray:
    """(n,) bool. The images with a concept may be one small class, which the repair needs."""
    y = study.rows.y
    is_early = position_in_class(y, study.rows.keys) < _SHARE_OF_A_CLASS * np.bincount(y)[y]
    return is_early | study.is_exception


def _link(study: Study) -> float:
    classes = study.goes_with[study.rows.y]
    return float(np.abs(correlation(study.shown[:, None], classes[:, None]))[0, 0])


def _mirrors(one: Study, other: Study) -> bool:
    """Whether they are one concept, or the two values of a column."""
    are_values = one.concept.is_category and other.concept.is_category
    return one is other or (are_values and bool((one.shown != other.shown).all()))
