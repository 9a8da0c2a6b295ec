import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from squares import CLASSES, WORDS, by_the_ground
from tiny import tiny_encoder

import unspur
from unspur import InputError

OUTPUTS = "data/outputs.csv"


def predict(run, predictions=OUTPUTS):
    return run.predict("data/test.csv", predictions=predictions)


def repaired(run, **options):
    run.mark("column:site", "brightness")
    run.fix(**options)
    return run


def edit(file, change, to=None):
    change(pd.read_csv(file)).to_csv(to or file, index=False)


def same(one, other):
    pd.testing.assert_frame_equal(one, other, atol=2e-3)


def test_before_a_fix_the_predictions_are_the_models_own(found):
    own = pd.read_csv(OUTPUTS, index_col="path")
    table = predict(found).set_index("path")
    assert np.allclose(table.red, 1 / (1 + np.exp(-own.red[table.index])))


def test_outputs_are_joined_on_paths_and_not_on_names_or_order(found, work):
    """Every class and split has a file ``0.png``."""
    expected = predict(found)
    outputs = pd.read_csv(OUTPUTS).sample(frac=1, random_state=0)[["red", "path", "blue"]]
    Path("other").mkdir()
    for prefix in ("../data/", "", f"{work}/data/"):  # from its folder, from the data's, absolute
        outputs.assign(path=prefix + outputs.path).to_csv("other/outputs.csv", index=False)
        same(predict(found, "other/outputs.csv"), expected)
    outputs.assign(path=outputs.path.str.rpartition("/")[2]).to_csv("other/outputs.csv")
    with pytest.raises(InputError, match="no row for 24"):
        predict(found, "other/outputs.csv")


def test_row_order_and_class_order_change_no_result(found, find):
    edit("data/train.csv", lambda t: t.sample(frac=1, random_state=1), "data/shuffled.csv")
    edit(OUTPUTS, lambda t: t[::-1][["path", "red", "blue"]], "data/swapped.csv")
    other = find("data/shuffled.csv", "other", predictions="data/swapped.csv")
    columns = ["class", "rank", "concept", "strength", "flagged"]
    same(other.findings[columns], found.findings[columns])
    same(predict(repaired(other), "data/swapped.csv"), predict(repaired(found)))


def test_the_group_column_is_read_by_evaluate_alone(found, find):
    edit("data/train.csv", lambda t: t.drop(columns="group"), "data/ungrouped.csv")
    other = find("data/ungrouped.csv", "other", predictions=OUTPUTS)
    assert other.findings.concept.tolist() == found.findings.concept.tolist()
    same(predict(repaired(other)), predict(repaired(found)))


def test_probabilities_and_inflated_logits_give_the_same_decisions(found, find):
    expected = predict(repaired(found)).prediction
    outputs = pd.read_csv(OUTPUTS)
    red = 1 / (1 + np.exp(-outputs.red))
    for table in (outputs.assign(red=red, blue=1 - red), outputs.assign(red=10 * outputs.red)):
        table.to_csv("data/other.csv", index=False)
        run = repaired(find(out="other", predictions="data/other.csv"))
        assert predict(run, "data/other.csv").prediction.equals(expected)


def test_a_function_as_the_black_box(find):
    repaired(find(model=by_the_ground, model_classes=CLASSES))
    result = unspur.Run("run", model=by_the_ground).evaluate("data/test.csv")
    assert (result.before.worst_group, result.before.accuracy) == (0, 0.5)
    assert result.after.worst_group > 0.6
    with pytest.raises(InputError, match=r"model=\.\.\."):
        unspur.Run("run").evaluate("data/test.csv")


def test_only_a_run_made_with_predictions_takes_them(find):
    with pytest.raises(InputError, match="Leave it out"):
        predict(find())


def test_the_threshold_moves_decisions_and_not_probabilities(found):
    plain = predict(repaired(found))
    threshold = plain.red.nlargest(4).iloc[2:].mean()
    found.fix(threshold=threshold)
    strict = predict(unspur.Run("run"))
    same(strict[CLASSES], plain[CLASSES])
    assert (strict.prediction == "red").sum() == 3
    assert found.evaluate("data/test.csv", predictions=OUTPUTS).after.sensitivity == 3 / 12


def test_val_leaves_out_training_images(found, caplog):
    held_out = found.rows("data/val.csv").keys
    edit("data/val.csv", lambda t: pd.concat([t, pd.read_csv("data/train.csv")[:5]]))
    repaired(found, val="data/val.csv")
    assert "Left out 5" in caplog.text
    assert unspur.Run("run").last_fix.val_keys.tolist() == held_out.tolist()


def test_changed_marks_outdate_the_fix_until_they_are_restored(found):
    expected = predict(repaired(found))
    found.mark("sky", accept=True)
    found.mark("brightness", reason="Only the wording changes.")
    same(predict(found), expected)
    found.mark("sky")
    for verb in (predict, lambda run: run.export("out.onnx")):
        with pytest.raises(InputError, match=r"marks changed.*unspur fix"):
            verb(unspur.Run("run"))
    found.mark("sky", undo=True)
    same(predict(found), expected)


@pytest.mark.parametrize("what", ["labels", "outputs", "encoder", "marked column"])
def test_finding_again_on_something_else_outdates_the_fix(found, find, what):
    expected = predict(repaired(found))
    same(predict(find(predictions=OUTPUTS)), expected)
    options = {"encoder": tiny_encoder("second", seed=1)} if what == "encoder" else {}
    if what == "labels":
        edit("data/train.csv", lambda t: t.assign(label=["red", *t.label[1:]]))
    elif what == "outputs":
        edit(OUTPUTS, lambda t: t.assign(red=t.red + 1))
    elif what == "marked column":
        edit("data/train.csv", lambda t: t.assign(site=t.site[::-1].tolist()))
    run = find(predictions=OUTPUTS, **options)
    with pytest.raises(InputError, match="changed after the last fix"):
        predict(run)
    run.fix()
    assert len(predict(run)) == 24


def test_an_edited_training_image_is_noticed(found, caplog):
    repaired(found)
    shutil.copy("data/val/red/0.png", "data/train/red/0.png")
    predict(found)
    assert "training data has changed" in caplog.text
    with pytest.raises(InputError, match="unspur find` again"):
        found.fix()


def test_an_edited_test_image_is_read_again(found):
    before = predict(repaired(found))
    shutil.copy("data/test/red/0.png", "data/test/blue/0.png")
    after = predict(found)
    assert after.red[0] > before.red[0]
    same(after[1:], before[1:])


def test_an_encoder_changed_in_place_is_refused(find):
    run = repaired(find(encoder=tiny_encoder("own", seed=2)))
    tiny_encoder("own", seed=1)
    with pytest.raises(InputError, match="has changed"):
        unspur.Run(run.path).predict("data/test.csv")


@pytest.mark.parametrize("moved", [["run"], ["data"], ["run", "data"]])
def test_moving_the_run_or_the_data_changes_nothing(found, moved, caplog):
    expected = predict(repaired(found))
    Path("moved").mkdir()
    run, data = (shutil.move(name, "moved") if name in moved else name for name in ("run", "data"))
    run = unspur.Run(run)
    same(run.predict(f"{data}/test.csv", predictions=f"{data}/outputs.csv"), expected)
    run.fix()
    if moved == ["data"]:  # the run cannot know where its images went, and so cannot edit them
        assert "No counterexamples can be made" in caplog.text
        return
    same(run.predict(f"{data}/test.csv", predictions=f"{data}/outputs.csv"), expected)
    assert "changed" not in caplog.text


def test_predict_replaces_its_own_output_but_never_its_input(found):
    for _ in range(2):
        found.predict("data/test.csv", predictions=OUTPUTS, out="data/out.csv")
    with pytest.raises(InputError, match="new name"):
        found.predict("data/test.csv", predictions="data/out.csv", out="data/out.csv")


def upside_down(pictures):
    """Like `by_the_ground` on noise and on most images, but it looks at the first pixel."""
    return by_the_ground(
        [picture.rotate(180) if picture.width == 16 else picture for picture in pictures]
    )


@pytest.mark.parametrize("what", ["function", "embeddings", "vocabulary"])
def test_inputs_that_have_no_file_outdate_the_fix_too(find, what):
    z = np.random.default_rng(0).normal(size=find(out="plain").training.rows.embeddings.shape)
    other_z = np.vstack([z[:-1], z[:1]])
    first, second = {
        "function": [{"model": f, "model_classes": CLASSES} for f in (by_the_ground, upside_down)],
        "embeddings": [{"embeddings": z}, {"embeddings": other_z}],
        "vocabulary": [{"vocabulary": WORDS}, {"vocabulary": WORDS[1:]}],
    }[what]
    find(**first).fix()
    assert find(**first).outdated() is None
    with pytest.raises(InputError, match="changed after the last fix"):
        find(**second).predict("data/test.csv")
    assert find(**first).outdated() is None


def test_find_refuses_to_replace_a_trained_model(find):
    trained = unspur.train(
        "data/train.csv", "run", kind="concepts", encoder="encoder", vocabulary=WORDS
    )
    expected = trained.predict("data/test.csv")
    with pytest.raises(InputError, match="made by `unspur train`"):
        find()
    same(unspur.Run("run").predict("data/test.csv"), expected)


def test_explain_explains_the_answer_that_the_threshold_gave(found):
    plain = predict(repaired(found)).query("prediction == 'red'").nsmallest(1, "red").iloc[0]
    image = f"data/{plain.path}"
    for_red = found.explain(image, predictions=OUTPUTS)
    found.fix(threshold=(1 + plain.red) / 2)
    for_blue = found.explain(image, predictions=OUTPUTS)
    assert found.predict(image, predictions=OUTPUTS).prediction[0] == "blue"
    assert for_blue.attrs == {"prediction": "blue", "runner_up": "red"}
    assert for_blue.contribution.to_numpy() == pytest.approx(-for_red.contribution, abs=1e-5)


@pytest.mark.parametrize("light, dark, red", [(0.3, -2.0, 0.5744), (0.3, 0.1, 0.3)])
def test_one_output_means_the_same_alone_as_in_a_batch(find, light, dark, red):
    def model(pictures):
        return np.where(by_the_ground(pictures)[:, 1] > 0, light, dark)

    find(model=model, model_classes=CLASSES)
    alone = unspur.Run("run", model=model).predict("data/test/red/1.png")
    together = unspur.Run("run", model=model).predict("data/test.csv").set_index("path")
    assert [alone.red[0], together.red["test/red/1.png"]] == pytest.approx([red] * 2, abs=1e-4)


@pytest.mark.parametrize("kind", ["function", "probe", "concepts"])
def test_a_classifier_answers_for_pictures_as_for_their_files(find, kind):
    if kind == "concepts":
        run = unspur.train("data/train.csv", "run", kind=kind, encoder="encoder", vocabulary=WORDS)
    else:
        run = find(
            **{"model": by_the_ground, "model_classes": CLASSES} if kind == "function" else {}
        )
    rows = run.rows("data/test.csv")
    pictures = [Image.open(file) for file in rows.files]
    for classifier in map(run.classifier, [None, repaired(run).last_fix]):
        assert classifier.runs_on_pictures
        assert classifier.picture_logits(pictures) == pytest.approx(
            classifier.logits(rows), abs=0.1
        )


def test_a_table_says_that_it_cannot_answer_for_pictures(found):
    table = found.classifier(None)
    assert not table.runs_on_pictures
    with pytest.raises(InputError, match="with --model"):
        table.picture_logits([Image.new("RGB", (8, 8))])
    assert not found.classifier(found.fix("transfer")).runs_on_pictures
    assert found.classifier(found.fix("zero-shot")).runs_on_pictures
