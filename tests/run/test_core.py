import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from squares import CLASSES, by_the_ground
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


def test_val_leaves_out_training_images(found, caplog, monkeypatch):
    from unspur.run import blackbox

    edit("data/val.csv", lambda t: pd.concat([t, pd.read_csv("data/train.csv")[:5]]))
    requests, fit = [], blackbox.fit
    monkeypatch.setattr(blackbox, "fit", lambda run, r: requests.append(r) or fit(run, r))
    repaired(found, val="data/val.csv")
    assert "Left out 5" in caplog.text
    assert requests[0].val.data.paths == pd.read_csv("data/val.csv").path[:16].tolist()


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
    same(run.predict(f"{data}/test.csv", predictions=f"{data}/outputs.csv"), expected)
    assert "changed" not in caplog.text


def test_predict_replaces_its_own_output_but_never_its_input(found):
    for _ in range(2):
        found.predict("data/test.csv", predictions=OUTPUTS, out="data/out.csv")
    with pytest.raises(InputError, match="new name"):
        found.predict("data/test.csv", predictions="data/out.csv", out="data/out.csv")
