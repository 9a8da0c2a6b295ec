"""Cases in which there is nothing to claim, through the calls that a user makes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from tagged import (
    CLASSES,
    as_tensor,
    by_the_stripes,
    by_the_tag,
    tag_pattern,
    trained_network,
    write_tagged,
)

import unspur
from unspur import methods
from unspur.commands import probe
from unspur.experiments import pilot, trials
from unspur.metrics import Difference
from unspur.repair import lessons, with_encoder
from unspur.repair.fix_input import FixInput
from unspur.run.records import Control, Fix
from unspur.run.rows import Rows

TAG = "column:tagged=yes"
SITE = "column:site=b"


def constant(pictures):
    return np.tile([1.0, 0.0], (len(pictures), 1))


def at_random(pictures):
    seeds = [int(np.asarray(picture, int).sum()) for picture in pictures]
    return np.array([np.random.default_rng(seed).normal(size=2) for seed in seeds])


@pytest.fixture
def table(work):
    """The tag has a column. The site follows the class as closely, and leaves no trace."""
    table = write_tagged(work / "tagged", exceptions=0.1)
    rng = np.random.default_rng(0)
    is_at_b = (table.label == CLASSES[1]) ^ (rng.random(len(table)) < 0.08)
    table["tagged"] = np.where(table.group == "tag", "yes", "no")
    table["site"] = np.where(is_at_b, "b", "a")
    table["patient"] = [f"{row % 2}-{row // 6}" for row in table.index]
    table.to_csv("tagged/train.csv", index=False)
    return table


@pytest.fixture
def audit(find, table):
    def audit(model, **options):
        return find(
            "tagged/train.csv", model=model, model_classes=CLASSES, trust_outputs=True, **options
        )

    return audit


@pytest.fixture
def run(audit, table, work, request):
    """A network that has learned the tag, which is marked."""
    usual = table[(table.tagged == "yes") == (table.label == CLASSES[1])]
    network = trained_network(work / "tagged", usual)
    run = audit(network, transform=as_tensor, unit=getattr(request, "param", None))
    run.mark(TAG)
    return run


@pytest.mark.parametrize(
    ("model", "uses"),
    [(by_the_tag, "yes"), (by_the_stripes, "no"), (constant, "no"), (at_random, "unknown")],
)
def test_only_a_model_that_reads_the_tag_is_said_to_use_anything(audit, model, uses):
    run = audit(model)
    tag, site = run.probe(TAG, SITE).verdicts
    assert (tag.uses, site.uses) == (uses, "unknown")
    assert {one.kind for one in site.experiments} <= {"exceptions"}
    if model in (constant, at_random):
        assert "yes" not in set(run.findings.uses)


def test_a_column_that_leaves_no_trace_is_not_repaired(run):
    before = run.predict("tagged/train.csv")
    run.mark(TAG, undo=True)
    run.mark(SITE)
    fix = run.fix()
    assert (fix.method, fix.checks[0].outcome) == ("none", "cannot tell")
    assert run.predict("tagged/train.csv").equals(before)


def test_removed_is_about_the_model_that_is_kept(run, monkeypatch):
    def outcome(method, fix, **options):
        refitted = replace(methods.BLACK_BOX_METHODS[method], fit=lambda given: fix)
        monkeypatch.setitem(methods.BLACK_BOX_METHODS, method, refitted)
        return run.fix(method, **options).checks[0].outcome

    tuned = run.fix("fine-tune")
    assert outcome("fine-tune", tuned) == "removed"
    assert outcome("fine-tune", tuned, threshold=1) == "cannot tell"
    assert outcome("fine-tune", tuned, threshold=0) == "cannot tell"

    one_answer = {"weight": np.zeros((2, 16)), "bias": np.array([1.0, 0])}
    assert (
        outcome("last-layer", Fix("last-layer", ["One answer."], state=one_answer)) == "cannot tell"
    )
    assert "to 0%, so the repair may have removed more" in run.last_fix.checks[0].evidence


@pytest.mark.parametrize("run", ["patient"], indirect=True)
def test_rows_that_judge_a_repair_never_reach_its_fit_its_teacher_or_its_donors(run, monkeypatch):
    seen = {"judging": set(), "fitting": set()}
    teachers = []
    doing = []

    def during(work, function):
        def watched(*arguments, **options):
            doing.append(work)
            try:
                return function(*arguments, **options)
            finally:
                doing.pop()

        return watched

    def noting(function, keys_of):
        def watched(*arguments, **options):
            if doing:
                seen[doing[-1]].update(keys_of(*arguments))
            return function(*arguments, **options)

        return watched

    def teacher(given, rows, edits, blend_on=with_encoder.blend_on):
        teachers.append(len(rows))
        seen["fitting"].update(rows.keys)
        return blend_on(given, rows, edits)

    method = methods.BLACK_BOX_METHODS["fine-tune"]
    watched = replace(method, fit=during("fitting", method.fit))
    monkeypatch.setitem(methods.BLACK_BOX_METHODS, "fine-tune", watched)
    monkeypatch.setattr(trials.EditTrial, "run", during("judging", trials.EditTrial.run))
    monkeypatch.setattr(pilot, "_OPEN_PICTURES", 0)
    monkeypatch.setattr(Rows, "picture", noting(Rows.picture, lambda rows, at: [rows.keys[at]]))
    fitted_on = noting(FixInput.training_set, lambda given, rows, z: rows.keys)
    monkeypatch.setattr(FixInput, "training_set", fitted_on)
    monkeypatch.setattr(with_encoder, "blend_on", teacher)
    monkeypatch.setattr(lessons, "_with_the_labels", lessons._with_the_encoder)

    fix = run.fix("fine-tune", epochs=1)
    rows = run.training.rows
    patients = {
        work: set(rows.data.columns.patient[np.isin(rows.keys, list(keys))])
        for work, keys in seen.items()
    }
    assert teachers and "into half of them" in " ".join(fix.reasons)
    assert len(patients["judging"]) > 10 and len(patients["fitting"]) > 50
    assert not patients["judging"] & patients["fitting"]


def test_the_control_takes_the_same_steps_on_the_same_rows(run):
    fix = run.fix("fine-tune", epochs=1)
    run.evaluate("tagged/train.csv")
    control = run.store.read(Control)
    rows = len(run.training.rows) - len(fix.reserved)
    assert fix.reserved and "relearned 'down'" in " ".join(control.reasons)
    assert f"for {fix.extent['steps']} steps, on {rows} images" in control.reasons[0]


def test_the_same_predictions_get_no_interval(run, work):
    write_tagged(work / "tagged", "test", 40, 0.5)
    run.fix("none")
    result = run.evaluate("tagged/test.csv")
    assert result.auroc_gain == result.marks_effect == Difference(0, 0, 0)
    assert "interval" not in " ".join(result.to_dict()["conclusions"])


def test_a_verdict_lapses_when_its_concept_is_taught(audit, table):
    run = audit(by_the_tag)
    name = tag_pattern(run)
    assert run.probe(name).verdicts[0].uses == "yes"
    run.teach(name, dict(zip(table.path[:20], table.index[:20] % 4 < 2, strict=True)))
    for findings in (run.findings, run.search(name), pd.read_csv("run/findings.csv")):
        card = findings[findings.concept == name].iloc[0]
        assert card.uses == "unknown" and "has changed since it was tested" in card.evidence
    assert "has changed since it was tested" in (run.path / "report.html").read_text()


def test_a_find_cannot_renumber_what_is_being_tested(audit, monkeypatch):
    run = audit(by_the_tag)
    held = []

    def look_at_the_lock(*arguments, test=probe.verdicts_on):
        with pytest.raises(TimeoutError):
            FileLock(run.path / ".work.lock", timeout=0).acquire()
        held.append(True)
        return test(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(probe, "verdicts_on", look_at_the_lock)
        run.probe(TAG)
    assert held

    def after_another_find(working=run.store.working):
        audit(by_the_stripes)
        return working()

    monkeypatch.setattr(run.store, "working", after_another_find)
    with pytest.raises(unspur.InputError, match="made again while `probe` waited"):
        run.probe(TAG)
