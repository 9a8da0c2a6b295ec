import numpy as np
import pytest

from unspur.errors import InputError
from unspur.repair.transfer import fit_transfer, fit_white_box

GOOD, MARKED = np.eye(8)[:3], np.eye(8)[3:5]


def sample(*, biased, seed, n=600):
    """Axes 0 to 2 show the classes, as faintly as real cosines. Axis 3 goes with class 0."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3
    z = np.eye(8)[y] + 0.35 * rng.standard_normal((n, 8))
    z[:, 3] += 1.5 * (y == 0 if biased else y != 0)
    logits = 4 * z[:, :3] + np.outer(6 * z[:, 3] - 4.5, [1, 0, 0])
    return 0.03 * z, y, logits


def test_no_marks_leave_the_black_box_exactly_unchanged():
    z, y, logits = sample(biased=True, seed=0)
    assert np.array_equal(fit_transfer(z, y, 3, GOOD, MARKED[:0])(z, logits), logits)


@pytest.mark.parametrize("ensemble", [None, 0.5])
def test_a_mark_repairs_the_black_box_and_a_pointless_one_does_not(ensemble):
    z, y, _ = sample(biased=True, seed=0)
    test_z, test_y, logits = sample(biased=False, seed=1)

    def accuracy(marked):
        repair = fit_transfer(z, y, 3, GOOD, marked, ensemble=ensemble)
        return np.mean(repair(test_z, logits).argmax(axis=1) == test_y)

    assert accuracy(MARKED[:1]) > accuracy(MARKED[1:]) + 0.1


def test_the_ensemble_is_the_papers_formula():
    z, y, logits = sample(biased=True, seed=0)
    clean = fit_white_box(z, y, 3, GOOD)(z, logits)
    biased = fit_white_box(z, y, 3, np.vstack([GOOD, MARKED]))(z, logits)
    expected = 0.3 * logits + 0.7 * biased + (clean - biased)
    repair = fit_transfer(z, y, 3, GOOD, MARKED, ensemble=0.3)
    assert repair(z, logits) == pytest.approx(expected, abs=1e-3)


def test_row_and_class_order_change_nothing():
    z, y, logits = sample(biased=True, seed=0)
    rows, order = np.random.default_rng(1).permutation(len(y)), np.array([2, 0, 1])
    repair = fit_transfer(z, y, 3, GOOD, MARKED, ensemble=0.5)
    shuffled = fit_transfer(z[rows], order.argsort()[y[rows]], 3, GOOD[order], MARKED, ensemble=0.5)
    assert shuffled(z, logits[:, order]) == pytest.approx(repair(z, logits)[:, order], abs=0.01)


def test_the_ensemble_weight_is_a_share():
    z, y, _ = sample(biased=True, seed=0)
    with pytest.raises(InputError, match="from 0 to 1"):
        fit_transfer(z, y, 3, GOOD, MARKED, ensemble=1.5)
