import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from unspur.metrics import score, sensitivity_at, split_into_cells
from unspur.metrics.paired import auroc_gain, mean_difference, mean_group_gain


def test_the_interval_covers_the_true_gain_when_patients_move_together():
    rng = np.random.default_rng(0)
    patients = np.arange(400) // 10
    cells = split_into_cells(patients % 2, patients // 2 % 2)
    covered = {"by patient": 0, "by image": 0}
    for _ in range(400):
        baseline = (rng.random(40) < 0.6)[patients]
        right = np.where(
            (rng.random(40) < 0.5)[patients], (rng.random(40) < 0.8)[patients], baseline
        )
        for name, units in {"by patient": patients, "by image": np.arange(400)}.items():
            gain = mean_group_gain(right, baseline, cells, units)
            covered[name] += gain.low <= 0.1 <= gain.high
    assert covered["by patient"] >= 0.9 * 400
    assert covered["by image"] < 0.6 * 400


@pytest.mark.parametrize("units_a_class", [1, 2, 3])
def test_many_classes_of_few_units_give_a_narrow_interval_that_covers(units_a_class):
    rng = np.random.default_rng(0)
    units = np.arange(80 * units_a_class).repeat(5)
    cells = split_into_cells(units % 80, None)
    gains = []
    for _ in range(200):
        change = rng.choice([-1, 0, 1], units.max() + 1, p=[0.05, 0.7, 0.25])[units]
        gains.append(mean_group_gain(change >= 0, change <= 0, cells, units))
    assert np.mean([gain.low < 0.2 < gain.high for gain in gains]) > 0.9
    assert np.mean([gain.low > 0 for gain in gains]) > 0.85


def test_the_interval_of_a_mean_difference_covers_the_truth():
    draws = np.random.default_rng(0).choice([-1, 0, 1], (400, 60), p=[0.05, 0.75, 0.2])
    found = [mean_difference(differences, np.arange(60)) for differences in draws]
    assert np.mean([one.low < 0.15 < one.high for one in found]) > 0.93


def test_pairing_sees_a_gain_that_the_two_scores_intervals_do_not():
    y = np.arange(600) % 2
    baseline, right = np.arange(600) < 360, np.arange(600) < 384
    gain = mean_group_gain(right, baseline, split_into_cells(y, None), np.arange(600))
    before, after = (score(y, np.eye(2)[y ^ ~r], "ab") for r in (baseline, right))
    assert gain.value == pytest.approx(after.mean_group - before.mean_group) == pytest.approx(0.04)
    assert gain.low > 0
    assert after.mean_group_interval[0] < before.mean_group_interval[1]


def test_agreeing_on_few_rows_proves_little():
    y, right = np.arange(12) % 2, np.ones(12, bool)
    gain = mean_group_gain(right, right, split_into_cells(y, None), np.arange(12))
    assert gain.value == 0
    assert gain.high > 0.2


def test_a_moved_threshold_changes_neither_auroc_nor_matched_sensitivity():
    rng = np.random.default_rng(1)
    positive = np.arange(1000) % 2 == 1
    noise, units = rng.normal(size=1000), np.arange(1000)
    old, shifted, better = (
        1 / (1 + np.exp(-x - noise)) for x in (1 * positive, positive + 2, 2 * positive)
    )
    assert auroc_gain(positive, shifted, old, units).value == 0
    assert sensitivity_at(positive, shifted, 0.9) == sensitivity_at(positive, old, 0.9)
    level = np.sort(old[~positive])[449]
    assert sensitivity_at(positive, old, 0.9) == pytest.approx((old[positive] > level).mean())
    gain = auroc_gain(positive, better, old, units)
    assert gain.value == pytest.approx(
        roc_auc_score(positive, better) - roc_auc_score(positive, old)
    )
    assert gain.low > 0


def test_a_cell_too_small_to_judge_is_never_the_worst_group():
    y = np.r_[np.zeros(40, int), np.ones(8, int)]
    groups = np.r_[["usual"] * 39, ["odd"], ["usual"] * 4, ["odd"] * 4]
    chosen = y ^ np.isin(np.arange(48), (39, 47))
    scores = score(y, np.eye(2)[chosen], "ab", groups=groups, smallest_cell=10)
    judged = scores.groups.query("judged")[["class", "group", "n"]].to_numpy().tolist()
    assert judged == [["a", "usual", 39], ["b", "", 8]]
    assert (scores.worst_group, scores.mean_group) == (7 / 8, 15 / 16)
    assert score(y, np.eye(2)[chosen], "ab", groups=groups).worst_group == 0


def test_the_same_split_twice_is_no_more_evidence():
    rng = np.random.default_rng(2)
    y, group = rng.integers(2, size=(2, 400))
    chances = np.eye(2)[y ^ (rng.random(400) < 0.3)]
    once = score(y, chances, "ab", groups=group)
    twice = score(y, chances, "ab", groups=np.c_[group, group + 2])
    assert twice.mean_group_interval == pytest.approx(once.mean_group_interval)
