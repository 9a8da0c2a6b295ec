"""A named evaluation stays until the same data is evaluated again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

OUTPUTS = "data/outputs.csv"


def recorded(run):
    return {one["name"]: one["after"]["accuracy"] for one in run.store.evaluations()}


@pytest.fixture
def evaluated(found):
    found.mark("column:site")
    found.fix()
    found.evaluate("data/test.csv", predictions=OUTPUTS, name="First hospital")
    found.evaluate("data/val.csv", predictions=OUTPUTS)
    return found


def test_going_back_brings_back_that_fix_s_evaluations(evaluated):
    first = recorded(evaluated)
    evaluated.fix("none")
    evaluated.evaluate("data/test.csv", predictions=OUTPUTS, name="First hospital")
    second = recorded(evaluated)
    assert second == {"First hospital": 0.5} and first["First hospital"] > 0.5
    for expected in (first, second):
        evaluated.revert()
        assert recorded(evaluated) == expected


def test_a_new_model_keeps_the_figures_and_says_what_to_repeat(evaluated, find, caplog):
    outputs = pd.read_csv(OUTPUTS)
    outputs.assign(red=outputs.red + 0.5).to_csv("data/newer.csv", index=False)
    run = find(predictions="data/newer.csv")
    assert "'First hospital', 'val.csv'" in caplog.text and not recorded(run)

    run.fix()
    run.evaluate("data/val.csv", predictions="data/newer.csv")
    assert run.store.evaluations_to_repeat() == ["First hospital"]
    kept = json.loads(Path("run/evaluation.json").read_text())["other_fixes"]
    assert "First hospital" in [entry["figures"]["name"] for entry in kept]


def test_other_images_under_the_same_name_are_kept_beside_the_first(find):
    run = find()
    run.fix()
    shutil.copytree("data/test", "again/test")
    for folder in ("data/test", "data/val", "again/test", "data/val"):
        run.evaluate(folder, name="test")
    sizes = {one["name"]: one["before"]["n"] for one in run.store.evaluations()}
    assert sizes == {"test": 24, "test (2)": 16}
