"""Experiments on models whose use of a tag is known."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tagged import CLASSES, by_the_stripes, by_the_tag, tag_pattern, write_tagged

import unspur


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


def test_a_phrase_that_is_not_seen_is_never_said_to_be_used_or_removed(audit, monkeypatch):
    run, _ = audit(by_the_tag)
    monkeypatch.setattr("unspur.concepts.phrase.is_seen", lambda *_: False)
    (found,) = run.probe("umbrella").verdicts
    assert (found.uses, found.experiments) == ("unknown", [])
    run.mark("umbrella")
    assert [check.outcome for check in run.fix().checks] == ["cannot tell"]
