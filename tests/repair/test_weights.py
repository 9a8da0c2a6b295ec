import numpy as np
import pytest

from unspur.errors import InputError
from unspur.repair.weights import Weighting, permutation_weights


@pytest.mark.parametrize("k", [2, 3])
def test_weights_match_the_exact_ratio_on_discrete_data(k):
    rng = np.random.default_rng(0)
    y = rng.choice(k, 4000, p=np.arange(2, k + 2) / np.arange(2, k + 2).sum())
    v = np.where(rng.random(len(y)) < 0.7, y, rng.integers(k, size=len(y)))
    joint = np.histogram2d(y, v, bins=k)[0] / len(y)
    exact = (joint.sum(1, keepdims=True) * joint.sum(0) / joint)[y, v]
    weights = permutation_weights(v, y).weights
    assert np.abs(weights / exact - 1).mean() < 0.05
    weighted = np.cov(y, v, aweights=weights)
    assert np.corrcoef(y, v)[0, 1] > 0.6
    assert abs(weighted[0, 1]) / np.sqrt(weighted[0, 0] * weighted[1, 1]) < 0.06


def test_weights_stay_near_one_under_independence():
    rng = np.random.default_rng(1)
    result = permutation_weights(rng.normal(size=(1500, 6)), rng.choice(["a", "b"], 1500))
    assert np.abs(result.weights - 1).mean() < 0.1
    assert result.effective_size > 0.97 * 1500


def test_a_few_counterexamples_are_weighted_up():
    y = np.arange(48) % 2
    rare = np.arange(48) < 8
    weights = permutation_weights(y ^ rare, y).weights
    assert weights[rare].mean() > 2.5 * weights[~rare].mean()


def test_the_seed_decides_the_weights():
    rng = np.random.default_rng(2)
    y = rng.integers(2, size=200)
    v = y + rng.normal(size=200)
    first, again, other = (permutation_weights(v, y, seed=seed).weights for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_effective_size_counts_the_rows_that_carry_weight():
    assert Weighting(np.array([2.0, 2.0, 0.0, 0.0])).effective_size == 2


@pytest.mark.parametrize("v", [np.zeros(9), np.full(10, np.nan)])
def test_bad_scores_are_refused(v):
    with pytest.raises(InputError):
        permutation_weights(v, np.arange(10) % 2)
