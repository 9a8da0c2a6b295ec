import numpy as np
import pytest

from unspur.stats.ridge import LeftOutRidge
from unspur.stats.sharpness import Tally, sharpest_cut, sharpness


def sharpness_at(scores, level):
    return sharpness(Tally.of(scores, scores > level), Tally.of(scores, scores <= level))


@pytest.mark.parametrize("level", [-1, 0, 1, 2])
def test_a_bell_curve_has_sharpness_one_wherever_it_is_cut(level):
    scores = np.random.default_rng(0).normal(size=100_000)
    assert sharpness_at(scores, level) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("count", [8, 100, 190])
def test_the_sharpest_cut_is_in_the_gap_however_rare_one_side_is(count):
    scores = np.random.default_rng(0).normal(size=200)
    scores[:count] += 9
    (level,) = sharpest_cut(scores[:, None], fewest=5)
    assert (scores > level).sum() == count
    assert sharpness_at(scores, level) > 2


def test_left_out_predictions_are_those_of_a_fit_without_the_unit():
    rng = np.random.default_rng(0)
    x, target, units = rng.normal(size=(30, 8)), rng.normal(size=30), rng.integers(12, size=30)
    found = LeftOutRidge(x, units, 2.0).left_out(target[:, None])[:, 0]
    for unit in set(units):
        rest = units != unit
        weights = np.linalg.solve(x[rest].T @ x[rest] + 2 * np.eye(8), x[rest].T @ target[rest])
        assert found[~rest] == pytest.approx(x[~rest] @ weights, abs=1e-4)
