"""Run folders that earlier versions wrote still open, predict the same, and can be carried on."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import unspur

FIXTURES = Path(__file__).with_name("fixtures")
KINDS = ["probe", "table", "model", "concepts", "prototypes"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", [1])
def test_a_stored_run(version, kind, tmp_path, tmp_path_factory, monkeypatch, caplog):
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path_factory.getbasetemp() / "formats-cache"))
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "copy"))
    settings = Path("runs", kind, "run.json")
    settings.write_text(settings.read_text().replace("/tmp/unspur-fixtures", str(Path.cwd())))
    run = unspur.Run(settings.parent)
    given = {"predictions": "data/outputs.csv"} if kind == "table" else {}
    before, after = (pd.read_csv(f"expected/{kind}-{stage}.csv") for stage in ("before", "after"))

    assert run.kind == kind
    assert run.marks.concept.tolist() == ["column:site", "sky"]
    assert after.prediction.notna().all()
    predicted = run.predict("data/test.csv", **given)
    pd.testing.assert_frame_equal(predicted, after, check_dtype=False, atol=5e-3)
    unrepaired = run.probabilities(run.rows("data/test.csv", **given), None)
    assert unrepaired == pytest.approx(before[run.classes].to_numpy(), abs=5e-3, nan_ok=True)
    assert "changed" not in caplog.text

    run.mark("brightness")
    run.fix()
    assert run.evaluate("data/test.csv", **given).after.n == 4
    assert "brightness" in run.report().read_text()
