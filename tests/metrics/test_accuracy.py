import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from unspur.errors import InputError
from unspur.metrics import calibration_error, decide, score

TWO = ["healthy", "ill"]


def answering(y, right):
    return np.eye(2)[np.where(right, y, 1 - y)]


def test_cells_are_label_by_group():
    y = np.array([0, 0, 0, 0, 1, 1])
    right = np.array([1, 1, 1, 0, 1, 0], bool)
    scores = score(y, answering(y, right), TWO, groups=list("aabbab"))
    assert scores.groups[["class", "group", "n", "accuracy"]].values.tolist() == [
        ["healthy", "a", 2, 1.0],
        ["healthy", "b", 2, 0.5],
        ["ill", "a", 1, 1.0],
        ["ill", "b", 1, 0.0],
    ]
    assert (scores.accuracy, scores.mean_group, scores.worst_group) == (4 / 6, 0.625, 0.0)
    assert (scores.sensitivity, scores.specificity) == (0.5, 0.75)
    assert scores.diagnostics["sensitivity"].tolist() == [1.0, 0.0]


def test_without_groups_the_cells_are_the_classes_that_occur():
    scores = score([0, 2, 2], np.eye(3)[[0, 2, 1]], ["a", "b", "c"])
    assert scores.groups["class"].tolist() == scores.classes["class"].tolist() == ["a", "c"]
    assert scores.worst_group == 0.5
    assert scores.auroc is None


def test_an_abstention_is_an_error():
    scores = score([0, 1, 1], [[0.9, 0.1], [0.2, 0.8], [np.nan, np.nan]], TWO)
    assert (scores.unanswered, scores.sensitivity, scores.auroc) == (1, 0.5, 0.5)


def test_threshold_is_on_the_second_class():
    probabilities = np.array([[0.8, 0.2], [0.9, 0.1], [np.nan, np.nan]])
    assert decide(probabilities).tolist() == [0, 0, -1]
    assert decide(probabilities, 0.2).tolist() == [1, 0, -1]
    assert score([1, 0], probabilities[:2], TWO, threshold=0.2).accuracy == 1
    with pytest.raises(InputError, match="two classes"):
        decide(np.eye(3), 0.5)
    with pytest.raises(InputError, match="from 0 to 1"):
        decide(probabilities, 20)


def test_interval_and_auroc_match_the_libraries():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    p = np.clip(0.3 * y + 0.7 * rng.random(300), 0, 1).round(1)
    scores = score(y, np.c_[1 - p, p], TWO)
    wilson = binomtest(round(scores.accuracy * 300), 300).proportion_ci(method="wilson")
    assert scores.accuracy_interval == pytest.approx(tuple(wilson))
    assert scores.auroc == pytest.approx(roc_auc_score(y, p))


def test_group_intervals_cover_the_truth_when_cells_tie():
    rng = np.random.default_rng(0)
    y, groups = np.tile([0, 1], 100), np.repeat(np.arange(5), 40)
    runs = [score(y, answering(y, rng.random(200) < 0.8), TWO, groups=groups) for _ in range(150)]
    for name in ("mean_group_interval", "worst_group_interval"):
        low, high = np.array([getattr(run, name) for run in runs]).T
        assert np.mean((low <= 0.8) & (high >= 0.8)) >= 0.92


def test_units_restore_the_coverage_that_repeated_images_take_away():
    rng = np.random.default_rng(0)
    y, units = np.tile([0, 1], 200), np.repeat(np.arange(40), 10)
    covered = {"with": [], "without": []}
    for _ in range(100):
        probabilities = answering(y, rng.random(400) < rng.beta(0.7, 0.3, 40)[units])
        for name, given in (("with", units), ("without", None)):
            scores = score(y, probabilities, TWO, units=given)
            intervals = scores.accuracy_interval, scores.mean_group_interval
            covered[name].append([low <= 0.7 <= high for low, high in intervals])
    assert np.mean(covered["with"], axis=0).min() >= 0.9
    assert np.mean(covered["without"], axis=0).max() < 0.8


def test_rows_with_no_unit_stand_alone():
    y = np.tile([0, 1], 20)
    probabilities = answering(y, np.arange(40) > 7)
    alone = score(y, probabilities, TWO, units=[""] * 40)
    assert alone.accuracy_interval == score(y, probabilities, TWO).accuracy_interval


def test_calibration_error_is_the_overconfidence():
    y = np.array([0] * 6 + [1] * 4)
    assert calibration_error(y, np.tile([0.9, 0.1], (10, 1))) == pytest.approx(0.3)
    assert calibration_error(y, np.tile([0.6, 0.4], (10, 1))) == pytest.approx(0)


def test_json_is_strict_when_figures_are_undefined():
    scores = score([0, 0], np.full((2, 2), np.nan), TWO, groups=["x", None], units=[1, 1])
    read = json.loads(json.dumps(scores.to_dict(), allow_nan=False))
    assert read["auroc"] is read["calibration_error"] is None
    assert read["accuracy"] == read["mean_group"] == read["worst_group"] == 0
    assert [row["group"] for row in read["groups"]] == ["", "x"]


def test_bad_shapes_are_refused():
    with pytest.raises(InputError, match="no rows"):
        score([], np.empty((0, 2)), TWO)
    with pytest.raises(InputError, match="every row"):
        score([0, 2], np.eye(2), TWO)
