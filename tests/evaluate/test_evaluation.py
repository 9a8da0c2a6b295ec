import shutil
from pathlib import Path

import pandas as pd
import pytest

from unspur import InputError
from unspur.page.session import Review


def evaluate(run, change=None):
    table = pd.read_csv("data/test.csv")
    (change(table) if change else table).to_csv("data/scored.csv", index=False)
    return run.evaluate("data/scored.csv", predictions="data/outputs.csv")


def ungrouped(table):
    return table.drop(columns="group")


def test_before_and_after_by_true_group(found, caplog):
    found.mark("column:site")
    found.fix()
    result = evaluate(found)
    assert (result.groups_from, result.shared_with_training) == ("column", 0)
    assert result.before.groups.accuracy.tolist() == [1, 0, 0, 1]
    table = result.table.set_index("measure")
    assert table.loc["red / dark", ["n", "before"]].tolist() == [6, 0]
    low, value, high = table.loc["worst group", ["after_low", "after", "after_high"]]
    assert low < value == result.after.worst_group <= high
    assert not caplog.records


def test_without_a_column_groups_are_classes_or_are_called_estimates(found):
    plain = evaluate(found, ungrouped)
    assert (plain.groups_from, plain.before.worst_group) == ("classes", 0.5)
    found.mark("brightness")
    estimated = evaluate(found, ungrouped)
    assert estimated.to_dict()["groups_estimated"]
    assert "not ground truth" in str(estimated)
    assert sorted(estimated.before.groups.accuracy) == [0, 0, 1, 1]


@pytest.mark.parametrize("groups", ["given", "estimated"])
def test_one_rule_covers_small_groups(found, groups):
    found.mark("brightness")

    def four_a_group(table):
        table = table.groupby(["label", "group"]).head(4)
        return table if groups == "given" else ungrouped(table)

    result = evaluate(found, four_a_group)
    assert sorted(result.before.groups.query("not judged").accuracy) == [0, 0, 1, 1]
    assert result.before.worst_group == 0.5  # the classes count instead
    assert "too small to judge" in str(result)


def test_a_marked_column_that_the_data_lacks_leaves_the_classes(found, caplog):
    found.mark("column:site")
    assert evaluate(found, lambda t: t[["path", "label"]]).groups_from == "classes"
    assert "cannot be estimated" in caplog.text


def test_an_unreadable_image_is_an_error(found):
    Path("data/test/blue/0.png").write_bytes(b"")
    before = evaluate(found).before
    assert (before.n, before.unanswered, before.accuracy) == (24, 1, 11 / 24)


def test_classes_are_matched_by_name(found):
    before = evaluate(found, lambda t: t.query("label == 'red' and site == 'b'")).before
    assert (before.accuracy, before.classes["class"].tolist()) == (1, ["red"])
    with pytest.raises(InputError, match="no class 'green'"):
        evaluate(found, lambda t: t.replace("red", "green"))


def test_a_copy_of_a_training_image_is_a_leak(found, caplog):
    shutil.copy("data/train/red/7.png", "data/test/red/0.png")
    assert evaluate(found).shared_with_training == 1
    assert "1 of these 24 images are also training images" in caplog.text


def test_units_widen_intervals_and_can_leak(found, find, caplog):
    def few_patients(table):
        right = (table.label == "red") == (table.site == "b")
        return table.assign(patient=right.map({True: "train-0", False: "new"}))

    by_patient = find(out="other", predictions="data/outputs.csv", unit="patient")
    narrow, wide = (evaluate(r, few_patients).before.accuracy_interval for r in (found, by_patient))
    assert wide[0] < narrow[0] < narrow[1] < wide[1]
    assert caplog.text.count("1 values of 'patient' are also in the training data") == 1
    evaluate(by_patient, lambda t: t.drop(columns="patient"))
    assert "count as independent" in caplog.text


def test_the_record_belongs_to_one_fix(found):
    found.fix()
    assert found.store.evaluations() == []
    result = evaluate(found)
    assert [one["after"] for one in found.store.evaluations()] == [result.to_dict()["after"]]
    found.fix(threshold=0.9)
    assert found.store.evaluations() == []


def test_rows_that_the_fix_was_fitted_on_are_reported_everywhere(found, caplog):
    shutil.rmtree("data/test")
    found.mark("column:site")
    found.fix(val="data/val.csv")
    result = found.evaluate("data/val.csv", predictions="data/outputs.csv")
    said = "16 of these 16 images were given to `unspur fix --val`"
    assert (result.shared_with_training, result.shared_with_val) == (16, 16)
    assert said in caplog.text
    assert said in str(result)
    assert Review(found).outcome().measured is None
    shown = Review(found, val="data/val.csv").outcome()
    assert said in shown.sets[0].note and shown.conclusion.outcome == "unknown"
    found.export("out.onnx")
    assert said in next(Path().glob("out*.card.md")).read_text()
