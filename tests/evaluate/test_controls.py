"""Controls, estimated groups and the record, on more test images than `squares` has."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from squares import write_squares

import unspur
from unspur import methods
from unspur.evaluate.audit_record import Heading, assemble
from unspur.evaluate.conclusion import conclude
from unspur.run.records import Control

OUTPUTS = "data/outputs.csv"


@pytest.fixture
def run(find):
    shutil.rmtree("data")
    write_squares(Path("data"), {"train": 48, "val": 16, "test": 80})
    return find(predictions=OUTPUTS)


def evaluate(run, data="data/test.csv", **options):
    return run.evaluate(data, predictions=OUTPUTS, **options)


@pytest.mark.parametrize(
    "options", [{}, {"val": "data/val.csv", "prior": "training", "threshold": 0.7}]
)
def test_the_control_is_the_same_repair_with_no_marks(run, options):
    run.fix(**options)
    unmarked = evaluate(run)
    assert unmarked.control.to_dict() == unmarked.after.to_dict()
    assert unmarked.marks_helped == "unknown"
    run.mark("column:site")
    fix = run.fix(**options)
    shutil.rmtree("data/val")
    assert evaluate(unspur.Run("run")).marks_effect is not None
    control = run.store.read(Control)
    # It leans on the encoder as the fix does, so it is not just the unrepaired model.
    assert fix.extent["trust"] < 0.5 and np.any(control.state["weight"])
    assert "Nothing is marked" in control.reasons[0]
    assert any("--val images" in reason for reason in control.reasons) == ("val" in options)


def test_the_control_is_fitted_once_and_outlives_other_marks(run, monkeypatch):
    fits, fit = [], methods.fit
    monkeypatch.setattr(
        methods,
        "fit",
        lambda name, given, **more: fits.append(len(given.marks)) or fit(name, given, **more),
    )
    for concept in ("column:site", "brightness"):
        run.mark(concept)
        run.fix("blend")
        evaluate(run)
        evaluate(unspur.Run("run"))
    run.fix("transfer")
    evaluate(run)
    assert fits == [1, 0, 2, 2, 0]


def test_marks_get_no_credit_for_what_the_encoder_does_without_them(run):
    run.mark("column:site")
    run.fix("blend")
    result = evaluate(run)
    assert result.control.mean_group >= result.after.mean_group > result.before.mean_group
    assert result.marks_helped == "no"
    run.fix("zero-shot")
    result = evaluate(run)
    assert result.marks_helped == "no"
    assert result.zero_shot.to_dict() == result.after.to_dict()


def test_a_set_without_exceptions_cannot_show_that_the_marks_did_not_help(run, monkeypatch):
    monkeypatch.setattr("unspur.evaluate.comparison.WORTHWHILE_GAIN", 1.0)  # always ruled out
    table = pd.read_csv("data/test.csv").drop(columns="group")
    at_site_a = table.site == "a"
    sets = {
        "one class at site b": table[at_site_a | (table.label == "red")],
        "none at site b": table[at_site_a],
    }
    run.mark("column:site", "brightness")
    run.fix("blend")
    assert evaluate(run).marks_helped == "no"
    for name, rows in sets.items():
        rows.to_csv(f"data/{name}.csv", index=False)
        figures = evaluate(run, f"data/{name}.csv").to_dict()
        assert figures["marks_helped"] == "unknown"
        assert "this set cannot show" in figures["conclusions"][0]
        assert conclude(figures).answers["Did the marks do it?"][0].startswith("Unknown")


def test_rows_that_were_fitted_on_cannot_show_that_marks_helped(run):
    run.mark("column:site")
    run.fix("blend")
    result = evaluate(run, "data/train.csv")
    assert (result.marks_helped, result.marks_effect) == ("unknown", None)


def test_unreadable_images_are_counted_aloud(run, command):
    for number in range(20):
        Path(f"data/test/red/{number}.png").write_bytes(b"")
    said = command(f"evaluate run data/test.csv --predictions {OUTPUTS}")
    assert "20 of these 80 images are unreadable" in said.stdout
    figures = json.loads(
        command(f"evaluate run data/test.csv --json --predictions {OUTPUTS}").stdout
    )
    assert (figures["unreadable"], figures["control"]) == (20, None)
    assert evaluate(run).confusion["before"].to_numpy().tolist() == [[20, 20, 0], [10, 10, 20]]


def test_each_marked_concept_that_can_be_measured_splits_the_classes_by_itself(run, caplog):
    pd.read_csv("data/test.csv").drop(columns="group").to_csv("data/plain.csv", index=False)
    run.mark("column:site", "brightness", "contrast", "sand")
    groups = evaluate(run, "data/plain.csv").before.groups
    assert groups.groupby("class").n.sum().tolist() == [3 * 40] * 2
    assert "Groups cannot be estimated for 'sand'" in caplog.text
    assert {"site a", "site b", "dark pictures", "bright pictures"} <= set(groups.group)
    assert groups.judged.tolist() == (groups.n >= 5).tolist()


def test_the_card_and_the_report_hold_every_evaluation_by_name(run):
    run.mark("column:site", reason="A site is <no> colour.")
    run.fix()
    first = evaluate(run)
    shutil.copytree("data", "elsewhere")
    run.evaluate("elsewhere/test.csv", predictions="elsewhere/outputs.csv")
    evaluate(run, "data/val.csv", name="Site C")
    evaluate(run)
    (section,) = [s for s in assemble(run.training, run.concepts) if s.key == "evaluations"]
    names = [block.text for block in section.blocks if isinstance(block, Heading)]
    assert names == ["elsewhere/test.csv", "Site C", "test.csv"]
    run.export("out.onnx")
    card = Path("out.card.md").read_text()
    assert all(f"### {name}\n" in card for name in names)
    assert r"A site is \<no\> colour." in card
    assert "| before | after | no marks | zero-shot |" in card
    assert first.to_dict()["conclusions"][0] in card
    assert str(run.path.parent) not in card


def test_a_card_with_no_evaluation_gives_no_figures(run):
    run.fix()
    run.export("out.onnx")
    card = Path("out.card.md").read_text()
    assert "Not measured" in card
    assert "How well the model does on images that it was not fitted on." in card
    assert "worst" not in card
