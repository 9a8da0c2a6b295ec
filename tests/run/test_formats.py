"""Run folders that earlier versions wrote still open, predict the same, and can be carried on."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import unspur

FIXTURES = Path(__file__).parent.parent / "fixtures"
KINDS = ["probe", "table", "model", "concepts", "prototypes"]


@pytest.fixture
def stored(tmp_path, tmp_path_factory, monkeypatch):
    """``stored(kind)`` opens a copy of a run of format 1."""
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path_factory.getbasetemp() / "formats-cache"))
    for name in ("format-1", "format-1-patterns"):
        shutil.copytree(FIXTURES / name, tmp_path / "copy", dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "copy")

    def stored(kind):
        settings = Path("runs", kind, "run.json")
        settings.write_text(settings.read_text().replace("/tmp/unspur-fixtures", str(Path.cwd())))
        return unspur.Run(settings.parent)

    return stored


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run(stored, kind, caplog):
    run = stored(kind)
    given = {"predictions": "data/outputs.csv"} if kind == "table" else {}
    before, after = (pd.read_csv(f"expected/{kind}-{stage}.csv") for stage in ("before", "after"))

    assert run.kind == kind
    assert run.marks.concept.tolist() == ["column:site", "sky"]
    assert after.prediction.notna().all()
    predicted = run.predict("data/test.csv", **given)
    pd.testing.assert_frame_equal(predicted, after, check_dtype=False, atol=5e-3)
    unrepaired = run.classifier(None).probabilities(run.rows("data/test.csv", **given))
    assert unrepaired == pytest.approx(before[run.classes].to_numpy(), abs=5e-3, nan_ok=True)
    assert "changed" not in caplog.text

    run.mark("brightness")
    run.fix()
    assert run.evaluate("data/test.csv", **given).after.n == 4
    assert "brightness" in run.report().read_text()


def test_a_stored_fix_survives_the_same_find_and_no_other(stored):
    run = stored("probe")
    words, options = run.context.settings.vocabulary, {"encoder": "encoder", "exact": True}
    assert unspur.find("data/train.csv", run.path, vocabulary=words, **options).outdated() is None
    assert unspur.find("data/train.csv", run.path, vocabulary=words[1:], **options).outdated()


def assert_same_table(table, expected_name):
    expected = pd.read_csv(f"expected/{expected_name}.csv")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-2, atol=5e-3)


@pytest.mark.parametrize("name", ["marked", "taught"])
def test_a_stored_pattern_keeps_its_mark_scores_verdicts_and_fix(stored, name, caplog):
    run = stored(name)
    expected = json.loads(Path(f"expected/{name}.json").read_text())

    assert run.marks.concept.tolist() == [expected["pattern"]]
    assert run.marks.reason.tolist() == ["A tag in the corner."]
    verdicts = run.findings[["concept", "class", "uses", "evidence"]]
    assert verdicts.to_dict("records") == expected["verdicts"]
    assert [[check.concept, check.outcome] for check in run.last_fix.checks] == expected["checks"]
    assert run.outdated() is None
    scores = run.scores("tagged/test.csv")
    if name == "marked":
        assert_same_table(scores, "marked-scores")
    else:  # the answers are stored, and the scores are learned from them again
        stored_scores = pd.read_csv("expected/taught-scores.csv")
        assert (scores[expected["pattern"]] > 0).equals(stored_scores[expected["pattern"]] > 0)
    assert_same_table(run.predict("tagged/test.csv"), f"{name}-after")
    assert "changed" not in caplog.text


def test_a_stored_run_keeps_its_answers_evaluations_and_earlier_fix(stored):
    run = stored("taught")
    [answers] = run.store.answers().values()
    assert len(answers.shows) == 16
    assert run.last_fix.method == "fine-tune"
    assert [one["name"] for one in run.store.evaluations()] == ["second site", "test.csv"]
    assert "second site" in run.report().read_text()

    assert run.revert().method == "last-layer"
    assert_same_table(run.predict("tagged/test.csv"), "taught-earlier")


def test_a_stored_pattern_is_the_same_concept_after_another_find(stored):
    run = stored("marked")
    [pattern] = run.marks.concept
    words = run.context.settings.vocabulary
    again = unspur.find(
        "tagged/train.csv", run.path, encoder="encoder", exact=True, vocabulary=words
    )
    expected = pd.read_csv("expected/marked-scores.csv")[pattern].tolist()
    assert again.scores("tagged/test.csv")[pattern].tolist() == pytest.approx(expected, rel=1e-2)
    assert again.outdated() is None
