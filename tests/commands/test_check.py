"""``check`` on models whose use of a tag is known."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from squares import CLASSES as COLOURS
from squares import WORDS, by_the_ground
from tagged import CLASSES, by_the_stripes, by_the_tag, tag_pattern, write_tagged
from tiny_models import save_onnx

import unspur
from unspur.detect import cost
from unspur.encode.encoder import Encoder

TEST = "tagged/test.csv"


def always_across(pictures):
    return np.c_[np.ones(len(pictures)), np.zeros(len(pictures))]


@pytest.fixture(scope="module")
def audited(prepared, tmp_path_factory):
    """Holds ``tagged/``, and a ``run`` of the model that follows the tag, which is marked."""
    folder = tmp_path_factory.mktemp("audited")
    write_tagged(folder / "tagged")
    write_tagged(folder / "tagged", "test", size=80, exceptions=0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNSPUR_CACHE", str(prepared / "cache"))
        options = {"encoder": prepared / "encoder", "vocabulary": WORDS, "model_classes": CLASSES}
        run = unspur.find(folder / "tagged/train.csv", folder / "run", model=by_the_tag, **options)
        run.mark(tag_pattern(run), name="<i>tag</i>")
    return folder


@pytest.fixture
def run(audited, work):
    shutil.copytree(audited, work, dirs_exist_ok=True)
    return unspur.Run("run", model=by_the_tag)


def check(run, model, data=TEST):
    return run.check(data, model=model, model_classes=CLASSES)


def results(found):
    return {one.name: one.result for one in found.groups}


def test_a_model_that_uses_the_mark_fails_though_no_group_is_worse(run):
    found = check(run, by_the_tag)
    assert [one.uses for one in found.concepts] == ["yes"]
    assert set(results(found).values()) == {"ok"}
    assert not found.passed
    assert "Failed: the new model uses a marked concept." in str(found)


def test_a_fair_model_passes_and_needs_no_encoder_the_second_time(run, monkeypatch):
    found = check(run, by_the_stripes)
    assert (found.passed, found.untested, found.concepts[0].uses) == (True, [], "no")
    cell = next(one for one in found.groups if one.name == "across / tag")
    assert (cell.n, cell.current, cell.new) == (20, 0, 1)
    monkeypatch.delattr(Encoder, "_image_tower")
    assert check(unspur.Run("run", model=by_the_tag), by_the_stripes) == found


def test_a_model_with_one_answer_follows_no_concept_and_still_fails(run):
    found = check(run, always_across)
    assert found.concepts[0].uses != "yes"
    assert results(found)["down, mean group"] == "worse"
    assert not found.passed


def test_without_a_group_column_the_marks_split_the_classes(run):
    pd.read_csv(TEST).drop(columns="group").to_csv("tagged/plain.csv", index=False)
    found = check(run, by_the_stripes, "tagged/plain.csv")
    assert found.groups_from == "estimate"
    assert "down / without <i>tag</i>" in results(found)


def test_it_changes_only_the_record_which_outlives_fix_and_find(run, find):
    def files():
        return {p.name: p.read_bytes() for p in run.path.rglob("*") if p.is_file()}

    before = files()
    check(run, by_the_tag)
    assert {name for name, now in files().items() if before.get(name) != now} == {
        "checks.json",
        "report.html",
    }
    run.fix()
    assert "the repaired model" in check(run, by_the_stripes).compared_with
    again = find("tagged/train.csv", model=by_the_stripes, model_classes=CLASSES)
    assert "unrepaired" in check(again, by_the_stripes).compared_with
    assert [bool(one.failures) for one in again.store.checked_versions()] == [True, False, False]
    report = Path("run/report.html").read_text()
    assert "Failed. It uses &lt;i&gt;tag" in report
    assert "<i>tag" not in report


def test_it_lists_what_it_could_not_test(run):
    table = pd.read_csv(TEST).query("label == 'down'")
    table.iloc[17:].to_csv("tagged/few.csv", index=False)
    run.mark("umbrella")
    found = check(run, by_the_stripes, "tagged/few.csv")
    assert found.passed
    for what in ("umbrella", "'down / clean': too few", "'across': the data has no"):
        assert any(why.startswith(what) for why in found.untested), what
    assert "as far as it could be tested" in str(found)


def test_unreadable_images_cannot_make_a_model_pass(run):
    for file in sorted(Path("tagged/test").iterdir())[:40]:
        file.write_bytes(b"")
    with pytest.raises(unspur.InputError, match="40 of the 80 images cannot be read"):
        check(run, always_across)


def test_a_concept_may_matter_to_a_class_for_which_it_is_not_marked(find, work):
    table = write_tagged(work / "tagged")
    table.loc[table.index[::4], "label"] = "third"
    table.to_csv("tagged/train.csv", index=False)
    classes = [*CLASSES, "third"]

    def model(pictures):
        return np.c_[by_the_tag(pictures), np.full(len(pictures), -1)]

    run = find("tagged/train.csv", model=model, model_classes=classes)
    run.mark(tag := tag_pattern(run), class_name="third")
    found = run.check("tagged/train.csv", model=model, model_classes=classes)
    assert found.passed
    assert "not marked" in found.untested[0]
    assert any("also training images" in note for note in found.notes)
    run.mark(tag, class_name="down")
    assert not run.check("tagged/train.csv", model=model, model_classes=classes).passed


def test_a_taught_concept_is_the_same_whatever_the_model_makes_find_flag(find, work, monkeypatch):
    table = write_tagged(work / "tagged")
    write_tagged(work / "tagged", "val", size=20)
    examples = ["tagged/" + path for path in table.query("group == 'tag'").path[:3]]

    def scores(out, is_costly):
        def with_costs(findings, *rest):
            findings = cost.with_costs(findings, *rest)
            return findings.assign(flagged=findings.concept.str.startswith("pattern:") & is_costly)

        monkeypatch.setattr("unspur.commands.find.with_costs", with_costs)
        monkeypatch.setattr("unspur.commands.find.probe_flagged", lambda *_: None)
        run = find("tagged/train.csv", out, model=by_the_tag, model_classes=CLASSES)
        run.mark("label", examples=examples)
        return run.scores("tagged/val.csv")["label"].tolist()

    assert scores("one", True) == scores("other", False)


def colour_model(file, red):
    """A graph that says red by the mean colour or, with ``red`` at -1, says the opposite."""
    layer = torch.nn.Linear(3, 2, bias=False)
    layer.weight.data = red * torch.tensor([[0.0, 0, 1], [1, 0, 0]])
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), layer)
    save_onnx(Path(file), network.eval(), labels=COLOURS)
    return file


def test_the_exit_status_tells_a_failure_from_bad_input(found, command, program):
    line = "check run data/test.csv --predictions data/outputs.csv --model"
    printed = json.loads(command(line, colour_model("good.onnx", 1), "--json").stdout)
    assert (printed["passed"], printed["concepts"]) == (True, [])
    assert printed["groups"][-1].items() >= {"class": "red", "group": "light", "new": 1}.items()
    assert "none is marked" in printed["untested"][0]
    assert "no model at" in command(line, "missing.onnx", status=2).stderr
    assert "--predictions" in command("check run data/test.csv --model good.onnx", status=2).stderr
    failed = subprocess.run([program, *line.split(), colour_model("bad.onnx", -1)])
    assert failed.returncode == 1


def test_the_same_model_passes_where_nothing_is_marked(find):
    run = find(model=by_the_ground, model_classes=COLOURS)
    assert run.check("data/test.csv", model=by_the_ground, model_classes=COLOURS).passed
