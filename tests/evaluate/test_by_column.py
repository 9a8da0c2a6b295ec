"""``evaluate --by``, balanced accuracy, each class's AUROC, and the name of the fix."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from unspur import InputError, metrics
from unspur.evaluate.repair_hash import repair_hash

OUTPUTS = "data/outputs.csv"


def test_balanced_accuracy_and_each_auroc_are_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 200, p=[0.7, 0.2, 0.1])
    chances = rng.dirichlet(np.ones(3), 200) + 0.3 * np.eye(3)[y]
    scores = metrics.score(y, chances, ["a", "b", "c"])
    assert scores.balanced_accuracy == pytest.approx(balanced_accuracy_score(y, chances.argmax(1)))
    low, high = scores.balanced_accuracy_interval
    assert low < scores.balanced_accuracy < high
    expected = [roc_auc_score(y == c, chances[:, c]) for c in range(3)]
    assert scores.classes.auroc.tolist() == pytest.approx(expected)


def test_each_value_scores_as_its_rows_do_alone(found):
    found.mark("column:site")
    fix = found.fix()
    result = found.evaluate("data/test.csv", predictions=OUTPUTS, by="site")
    assert list(result.by_value) == ["a", "b"]
    pd.read_csv("data/test.csv").query("site == 'b'").to_csv("data/b.csv", index=False)
    alone = found.evaluate("data/b.csv", predictions=OUTPUTS).to_dict()
    for stage in ("before", "after", "control"):
        assert result.to_dict()["by_value"]["b"][stage] == alone[stage]
    assert result.table.set_index("measure").loc["site = a: accuracy", "n"] == 12
    assert result.scored_fix == {
        "method": fix.method,
        "hash": repair_hash(fix),
        "marks": ["column:site"],
    }
    assert repair_hash(fix) in str(result)


def test_values_stay_text_and_empty_cells_are_a_value(found, command):
    values = ["007", "<b>x</b>", "=1+1", ""]
    table = pd.read_csv("data/test.csv")
    table.assign(device=values * 6).to_csv("data/devices.csv", index=False)
    line = f"evaluate run data/devices.csv --predictions {OUTPUTS} --by device"
    printed = command(line).stdout
    assert "device is empty: accuracy" in printed
    assert "no fix yet" in printed
    found.fix()
    figures = json.loads(command(f"{line} --json").stdout)
    assert sorted(figures["by_value"]) == sorted(values)
    assert figures["by_value"]["007"]["before"]["mean_auroc"] is None  # it has one class
    notebook = found.evaluate("data/devices.csv", predictions=OUTPUTS, by="device")._repr_html_()
    for html in (notebook, Path("run/report.html").read_text()):
        assert "device = &lt;b&gt;x" in html
        assert "<b>x" not in html


def test_a_missing_column_is_refused(found):
    with pytest.raises(InputError, match=r"no column 'sex'.*'site'"):
        found.evaluate("data/test.csv", predictions=OUTPUTS, by="sex")
