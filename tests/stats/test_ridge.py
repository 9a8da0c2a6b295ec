import numpy as np

from unspur.stats.ridge import fit_ridge, solve_ridge


def test_both_forms_give_the_same_weights():
    rng = np.random.default_rng(0)
    x, targets = rng.normal(size=(40, 6)), rng.normal(size=(40, 2))
    x -= x.mean(axis=0)
    weight, bias = fit_ridge(x, targets, penalty=3 * (x**2).sum() / 6)
    assert np.allclose(weight.T, solve_ridge(x.T @ x, x.T @ targets, shrinkage=3))
    assert np.allclose(bias, targets.mean(axis=0))
