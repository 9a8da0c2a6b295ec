"""The rules from answers to verdicts. Class 1 is the concept's own."""

from types import SimpleNamespace

import numpy as np
import pytest

from unspur.experiments.editors import RegionEditor
from unspur.experiments.exceptions import Observation, compare_exceptions
from unspur.experiments.pilot import WorkingEdit
from unspur.experiments.study import Study
from unspur.experiments.trials import Answers, EditTrial
from unspur.experiments.verdicts import Accuracy, Outcome, check, verdict

RIGHT = Accuracy(own=1, others=1, chance=0.5)


def result(
    adds, edited, control=0, plain=0, of=100, units=None, beside=None, decisive=None, shift=0
):
    """So many of the answers are on the side to which the edit moves the concept."""
    y = np.full(of, 0 if adds else 1)
    units = np.arange(of) if units is None else units
    rows = SimpleNamespace(y=y, units=units, context=SimpleNamespace(classes=["a", "b"]))
    study = Study(None, rows, y == 1, np.array([False, True]))
    is_decisive = adds if decisive is None else decisive
    edit = WorkingEdit(RegionEditor(None, None), adds, np.arange(of), 1.0, is_decisive)
    said = [y ^ (np.arange(of) < count) for count in (plain, control, edited)]
    leads = np.full(of, -8.0)
    answers = Answers(*said, control_lead=leads, edited_lead=leads + shift)
    moved = None if beside is None else (np.arange(of) < beside).astype(int)
    return EditTrial(study, edit).result(answers, moved, [])


def paste(edited, **more):
    return result(True, edited, **more)


def removal(edited, **more):
    return result(False, edited, **more)


def exceptions(right, of=30):
    rows = np.arange(100 + of)
    is_right = (rows < right) | (rows >= of)
    return Observation(compare_exceptions(is_right, 0 * rows, rows < of, rows), [])


ONE_PATIENT_FIRST = np.maximum(np.arange(100), 39)
VERDICTS = {
    "nothing was tested": ([], "unknown"),
    "pasting moves answers": ([paste(60)], "yes"),
    "pasting moves a tenth": ([paste(10), removal(0)], "yes"),
    "only removal moves answers": ([paste(0), removal(20, of=32)], "yes"),
    "pasting moves none": ([paste(0), removal(0, of=10)], "no"),
    "memorised answers hold, but their outputs move": ([paste(0, shift=4)], "unknown"),
    "the outputs move a little": ([paste(0, shift=1)], "no"),
    "too few images": ([paste(0, of=10)], "unknown"),
    "a small lead": ([paste(15, control=10)], "unknown"),
    "only the control moves answers": ([removal(0, control=30)], "unknown"),
    "unedited pictures get the same answers": ([paste(30, control=0, plain=30)], "no"),
    "paste and removal are not pooled": ([paste(0), removal(3, of=10)], "unknown"),
    "removal leaves the class's evidence": ([removal(0)], "unknown"),
    "removal hides the class's evidence": ([removal(30, beside=30)], "unknown"),
    "the control changes as much": ([paste(57, control=51, of=64)], "unknown"),
    "the control changes most": ([paste(100, control=60)], "unknown"),
    "no answer is left to move": ([paste(100, control=100, plain=100)], "unknown"),
    "a part of a look": ([paste(0, decisive=False)], "unknown"),
    "one patient moves": ([paste(40, units=ONE_PATIENT_FIRST)], "unknown"),
    "forty patients move": ([paste(40)], "yes"),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_a_verdict_needs_an_experiment_that_could_have_gone_the_other_way(case):
    results, uses = VERDICTS[case]
    assert verdict("tag", results).uses == uses


@pytest.mark.parametrize(("upset", "uses"), [(22, "no"), (32, "unknown")])
def test_no_is_not_said_of_an_edit_that_may_upset_many_more_answers_than_its_control(upset, uses):
    rows = SimpleNamespace(
        y=np.zeros(100, int), units=np.arange(100), context=SimpleNamespace(classes=[*"abc"])
    )
    study = Study(None, rows, rows.y == 1, np.array([False, True, False]))
    edit = WorkingEdit(RegionEditor(None, None), True, np.arange(100), 1.0, True)
    control = np.where(np.arange(100) >= 80, 2, 0)
    edited = np.where(np.arange(100) < upset, 2, 0)
    leads = np.full(100, -8.0)
    found = EditTrial(study, edit).result(Answers(rows.y, control, edited, leads, leads), None, [])
    assert verdict("tag", [found]).uses == uses


@pytest.mark.parametrize(
    ("results", "right", "uses"),
    [([], 0, "unknown"), ([], 30, "unknown"), ([paste(0)], 5, "unknown"), ([paste(0)], 30, "no")],
)
def test_exceptions_are_only_observed(results, right, uses):
    found = verdict("tag", results, exceptions(right))
    assert found.uses == uses
    assert "Only observed" in found.evidence


def test_one_patient_s_exceptions_count_once():
    rows = np.arange(400)
    is_exception = rows < 40
    by_image = compare_exceptions(rows >= 20, 0 * rows, is_exception, rows)
    by_patient = compare_exceptions(rows >= 20, 0 * rows, is_exception, np.maximum(rows, 39))
    assert by_patient.low < 0 < by_image.low


@pytest.mark.parametrize(
    ("before", "after", "accuracy", "outcome"),
    [
        (paste(90), paste(2), RIGHT, "removed"),
        (paste(90), paste(40), RIGHT, "reduced"),
        (paste(90), paste(85), RIGHT, "not removed"),
        (paste(1), paste(0), RIGHT, "cannot tell"),
        (paste(14, of=15), paste(2, of=15), RIGHT, "reduced"),
        (removal(90), removal(0), RIGHT, "reduced"),
        (paste(90), paste(60, control=60), RIGHT, "cannot tell"),
        (paste(90), paste(0), Accuracy(own=0, others=1, chance=0.5), "cannot tell"),
        (paste(100), paste(0), Accuracy(own=0.5, others=0.5, chance=0.5), "cannot tell"),
        (paste(20), paste(0), Accuracy(own=1, others=0.7, chance=0.1), "cannot tell"),
    ],
)
def test_what_a_fix_is_said_to_have_done(before, after, accuracy, outcome):
    assert check("tag", Outcome([before], RIGHT), Outcome([after], accuracy)).outcome == outcome
