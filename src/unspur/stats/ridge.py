"""Ridge regression: from the rows themselves, or from their second moments."""

import numpy as np


def fit_ridge(
    x: np.ndarray,
    targets: np.ndarray,
    *,
    penalty: float,
    weights: np.ndarray | None = None,
    fit_bias: bool = True,
    positive: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the summed squared error of ``x @ W.T + b``, plus ``penalty * |W|^2``.

    ``x`` is (n, d), ``targets`` (n, k) or (n,), and ``weights`` (n,). Returns ``W`` (k, d) or
    (d,), and ``b`` (k,) or a scalar. With ``positive``, no weight is below zero.
    """
    from sklearn.linear_model import Ridge

    ridge = Ridge(penalty, fit_intercept=fit_bias, positive=positive).fit(x, targets, weights)
    return ridge.coef_, ridge.intercept_ + np.zeros(targets.shape[1:])


def solve_ridge(covariance: np.ndarray, moments: np.ndarray, *, shrinkage: float) -> np.ndarray:
    """The ridge weights (d,) or (d, k), from the features' ``covariance`` (d, d).

    ``moments`` (d,) or (d, k) is the features' covariance with the targets. The penalty is
    ``shrinkage`` times the mean variance of a feature, so the features' scale does not matter.
    """
    width = len(covariance)
    penalty = shrinkage * max(np.trace(covariance) / width, 1e-12)
    return np.linalg.solve(covariance + penalty * np.eye(width), moments)
