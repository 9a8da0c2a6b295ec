"""Run folders that earlier versions wrote still open, predict the same, and can be carried on."""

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
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format-1", tmp_path / "copy"))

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
