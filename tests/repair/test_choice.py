"""What the default keeps, for a good model and a tag on a minority of one class."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tagged import CLASSES, as_tensor, trained_network, write_tagged

from unspur.encode.encoder import Encoder
from unspur.experiments.exceptions import Exceptions, Observation
from unspur.experiments.study import Study
from unspur.repair import fine_tune, last_layer
from unspur.repair.accuracy_check import Comparison, RealImages
from unspur.repair.fix_input import FixInput
from unspur.repair.judge import _ConceptTest
from unspur.repair.offer import offer_of_blend
from unspur.repair.on_embeddings import EncoderClassifier
from unspur.run.experiment_records import Experiment
from unspur.run.validation import stored_validation

TAG = "column:tagged=yes"


@pytest.fixture
def audit(find, work):
    """``audit(**options)`` is a run with the tag marked."""
    for name, size in (("train", 400), ("new", 200)):
        table = write_tagged(work / "tagged", name, size, exceptions=0, share=0.4)
        table["tagged"] = np.where(table.pop("group") == "tag", "yes", "no")
        table.to_csv(f"tagged/{name}.csv", index=False)
    write_tagged(work / "tagged", "test", 200, 0.5)
    network = trained_network(work / "tagged", pd.read_csv("tagged/train.csv"), steps=60)

    def audit(**options):
        model = {"model": network, "transform": as_tensor, "model_classes": CLASSES}
        run = find("tagged/train.csv", **model, **options)
        run.mark(TAG)
        return run

    return audit


def with_fit(monkeypatch, module, name, fit):
    monkeypatch.setattr(module, name, replace(getattr(module, name), fit=fit))


def test_the_model_teaches_itself_and_held_out_images_judge_the_one_fit(audit, monkeypatch):
    run = audit(val="tagged/new.csv")
    fits = []

    def watched(given):
        fits.append(fine_tune.fit(given))
        return fits[-1]

    with_fit(monkeypatch, fine_tune, "FINE_TUNE", watched)
    fix = run.fix()
    assert len(fits) == 1 and fix.state is fits[0].state
    assert fix.method == "fine-tune" and not fix.reserved
    assert "as it did for the unedited image" in " ".join(fix.reasons)
    result = run.evaluate("tagged/test.csv")
    assert result.before.worst_group < 0.5 and result.after.worst_group > 0.9
    changed, gained, lost = fix.summary
    assert changed.startswith("Repaired with fine-tune.") and "removed" in changed
    assert gained.startswith("Gained: ") and "put in" in gained
    assert lost.startswith("Lost, of 200 held-out images: ") and "no class" in lost


def test_teaching_itself_needs_no_encoder_and_its_control_no_training(audit, monkeypatch):
    run = audit()
    monkeypatch.setattr(Encoder, "pictures", lambda *_: pytest.fail("The encoder was run."))
    fix = run.fix()
    assert fix.method == "fine-tune" and fix.reserved
    assert fix.summary[-1].startswith("Unknown: who lost on new images")
    monkeypatch.setattr(fine_tune, "distil", lambda *_, **__: pytest.fail("The control trained."))
    result = run.evaluate("tagged/test.csv")
    assert result.control.mean_group == result.before.mean_group < result.after.mean_group


@pytest.mark.parametrize("val", ["tagged/new.csv", None])
@pytest.mark.parametrize(
    ("bias", "why"), [(0, "was not shown to help"), (1000, "'down' fell from")]
)
def test_a_useless_or_harmful_repair_is_not_kept(audit, monkeypatch, val, bias, why):
    """With a large bias the model answers 'across' to everything, and so follows no tag."""
    run = audit(val=val)
    before = run.predict("tagged/test.csv")

    def shifted(given):
        layer = given.original.context.model.layer
        state = {"weight": layer.weight, "bias": layer.bias + np.array([bias, 0])}
        return replace(last_layer.fit(given), state=state)

    monkeypatch.setattr(fine_tune, "can_fit", lambda given: False)
    with_fit(monkeypatch, last_layer, "LAST_LAYER", shifted)
    fix = run.fix()
    assert fix.method == "none" and why in repr(fix) and "Collect" in repr(fix)
    assert run.predict("tagged/test.csv").equals(before)


def test_a_few_val_rows_or_the_default_prior_are_no_reason_to_change_the_model(audit):
    run = audit()
    run.mark(TAG, undo=True)
    pd.read_csv("tagged/new.csv").head(4).to_csv("tagged/four.csv", index=False)
    assert run.fix(val="tagged/four.csv").method == "none"
    assert run.fix(prior="balanced").method == "none"


@pytest.mark.parametrize("is_better", [True, False])
def test_blend_is_offered_only_where_it_is_clearly_better(audit, monkeypatch, is_better):
    """It stands in as a classifier that is always right, beside a model that errs or does not."""
    run = audit(val="tagged/new.csv")
    given = FixInput(run.classifier(None), run.concepts, [])
    rows = stored_validation(run.training)
    monkeypatch.setattr(EncoderClassifier, "logits", lambda self, rows: np.eye(2)[rows.y])
    right = np.arange(len(rows)) >= (50 if is_better else 1)
    said = offer_of_blend(given, Comparison(RealImages.of(given.original, rows, []), right, right))
    assert len(said) == is_better
    for part in ("75% right", "100% with", "--method blend", "million", " ms") if said else ():
        assert part in said[0]


def test_losing_the_answers_that_the_shortcut_gave_away_is_no_harm(audit):
    run = audit(val="tagged/new.csv")
    rows = stored_validation(run.training)
    images = RealImages.of(run.classifier(None), rows, [Study.of(run.concepts.named(TAG))])
    is_tagged = (rows.data.columns.tagged == "yes").to_numpy()
    assert np.array_equal(images.is_helped, is_tagged)
    all_right = np.ones(len(rows), bool)
    every_other = np.arange(len(rows)) % 4 < 2
    assert Comparison(images, all_right, ~is_tagged | every_other).harm is None
    assert "fell from 100%" in Comparison(images, all_right, is_tagged | every_other).harm


def test_right_answers_on_exceptions_that_a_repair_has_seen_are_no_gain(audit):
    study = Study.of(audit().concepts.named(TAG))
    before = Experiment("exceptions", 32, 0.8, 0.6, 1.0, "", 1.0, 0.2)
    memorised = replace(before, effect=0.0)
    test = _ConceptTest(study, None, None, Exceptions.among(study), Observation(before, []))
    keys = study.rows.keys.tolist()
    by_the_tag = dict(zip(keys, study.shown.astype(int), strict=True))
    by_the_class = dict(zip(keys, study.rows.y, strict=True))
    assert not test.is_evened(memorised, {})
    assert not test.is_evened(memorised, by_the_tag)
    assert not test.is_evened(before, by_the_class)
    assert test.is_evened(memorised, by_the_class)


def test_new_exceptions_show_a_gain_that_the_run_s_held_out_images_cannot(audit):
    run = audit(val="tagged/new.csv")
    run.mark(TAG, undo=True)
    exceptions = write_tagged(Path("tagged"), "exceptions", 150, exceptions=0.5)
    exceptions.drop(columns="group").to_csv("tagged/exceptions.csv", index=False)
    fix = run.fix(val="tagged/exceptions.csv")
    assert fix.method == "last-layer" and len(fix.reserved) == 50
    result = run.evaluate("tagged/test.csv")
    assert result.after.worst_group > result.before.worst_group + 0.5
