"""Experiments on models whose use of a tag is known."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tagged import CLASSES, by_the_stripes, by_the_tag, tag_pattern, write_tagged

import unspur
from unspur.experiments.trials import Result, compare_exceptions, paired_interval
from unspur.experiments.verdicts import check, verdict
from unspur.run.experiment_records import Experiment


@pytest.fixture
def audit(find, work):
    def audit(model, exceptions=0.05):
        write_tagged(work / "tagged", exceptions=exceptions)
        run = find("tagged/train.csv", model=model, model_classes=CLASSES)
        run.probe(name := tag_pattern(run))
        return run, run.search(name).iloc[0]

    return audit


@pytest.mark.parametrize("exceptions", [0, 0.05])
@pytest.mark.parametrize(("model", "uses"), [(by_the_tag, "yes"), (by_the_stripes, "no")])
def test_the_same_rows_give_yes_for_one_model_and_no_for_the_other(audit, model, uses, exceptions):
    run, card = audit(model, exceptions)
    assert card.uses == uses
    assert "100 images" in card.evidence
    assert set(run.search(card.concept.upper()).uses) <= {uses}
    listed = pd.read_csv("run/findings.csv")
    assert set(listed.uses[listed.concept == card.concept]) <= {uses}


def test_a_measurement_is_turned_up_and_down(find):
    from squares import by_the_ground

    run = find(model=by_the_ground, model_classes=["blue", "red"])
    (found,) = run.probe("brightness").verdicts
    assert found.uses == "yes"
    assert any("Turning the brightness" in one.sentence for one in found.experiments)


def test_the_standard_set_shows_a_model_that_needs_no_centre(audit):
    run, _ = audit(by_the_tag)
    found = {one.kind: one for one in run.probe().standard}
    assert [*found] == ["centre blanked", "border blanked", "crop", "tint", "blur", "JPEG"]
    assert found["centre blanked"].effect == 0
    assert found["border blanked"].effect == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("outputs", ["logits", "rounded", "hard"])
def test_a_table_of_outputs_never_says_no_and_cannot_be_probed(find, work, command, outputs):
    table = write_tagged(work / "tagged")
    logits = by_the_stripes([Image.open(f"tagged/{path}") for path in table.path])
    chance = 1 / (1 + np.exp(-logits[:, 1].round(0 if outputs == "hard" else 9) * 9))
    values = logits if outputs == "logits" else np.c_[1 - chance, chance].round(2)
    predictions = pd.DataFrame(values, columns=CLASSES).assign(path="tagged/" + table.path)
    assert "no" not in set(find("tagged/train.csv", predictions=predictions).findings.uses)
    assert "--model" in command("probe run", status=2).stderr


def test_a_run_from_embeddings_says_that_it_has_nothing_to_edit(find):
    rng = np.random.default_rng(0)
    run = find((rng.normal(size=(40, 32)), ["a", "b"] * 20))
    with pytest.raises(unspur.InputError, match="images that can be edited"):
        run.probe("sky")


def edit(followed, of=100, control=0):
    differences = np.r_[np.ones(followed, int), -np.ones(control, int)]
    differences = np.r_[differences, np.zeros(of - len(differences), int)]
    return Result(Experiment("add", of, *paired_interval(differences), ""), [], differences)


def exceptions(right, of=30):
    is_exception = np.arange(100 + of) < of
    correct = np.where(is_exception, np.arange(100 + of) < right, True)
    return Result(compare_exceptions(correct * 1.0, np.zeros(100 + of, int), is_exception), [])


@pytest.mark.parametrize(
    ("results", "uses"),
    [
        ([], "unknown"),
        ([edit(60)], "yes"),
        ([edit(0)], "no"),
        ([edit(0, of=10)], "unknown"),
        ([edit(14, control=8)], "unknown"),
        ([exceptions(30)], "unknown"),
        ([edit(0), exceptions(5)], "yes"),
        ([Result(edit(0).experiment, [], None)], "unknown"),
    ],
)
def test_no_needs_an_experiment_that_could_have_said_yes(results, uses):
    assert verdict("tag", results).uses == uses


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ([edit(90)], [edit(2)], "removed"),
        ([edit(90)], [edit(40)], "reduced"),
        ([edit(90)], [edit(85)], "not removed"),
        ([edit(1)], [edit(0)], "cannot tell"),
        ([exceptions(3)], [exceptions(30)], "reduced"),
        ([edit(90), exceptions(3)], [edit(0), exceptions(6)], "reduced"),
        ([edit(90), exceptions(18)], [edit(0), exceptions(27)], "reduced"),
        ([edit(90), exceptions(3)], [edit(0), exceptions(30)], "removed"),
        ([], [], "cannot tell"),
    ],
)
def test_what_a_fix_is_said_to_have_done(before, after, outcome):
    assert check("tag", before, after).outcome == outcome


def test_a_paired_interval_covers_the_truth():
    rng = np.random.default_rng(0)
    draws = rng.choice([-1, 0, 1], (400, 60), p=[0.05, 0.75, 0.2])
    assert np.mean([low < 0.15 < high for _, low, high in map(paired_interval, draws)]) > 0.93


def test_a_phrase_that_is_not_seen_is_never_said_to_be_used_or_removed(audit, monkeypatch):
    run, _ = audit(by_the_tag)
    monkeypatch.setattr("unspur.concepts.phrase.is_seen", lambda *_: False)
    (found,) = run.probe("umbrella").verdicts
    assert (found.uses, found.experiments) == ("unknown", [])
    run.mark("umbrella")
    assert [check.outcome for check in run.fix().checks] == ["cannot tell"]
