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


class LeftOutRidge:
    """Ridge regression on centred rows ``x`` (n, d), prepared for many targets.

    Rows with one value of ``units`` (n,), such as a patient's, are left out together. A unit that
    holds half of all the rows is left out row by row, since too little would be left without it.
    """

    def __init__(self, x: np.ndarray, units: np.ndarray, penalty: float) -> None:
        from scipy.linalg import cholesky, solve_triangular
        from scipy.sparse import block_diag

        self._root = cholesky(x.T @ x + penalty * np.eye(x.shape[1]), lower=True)
        # The hat matrix is `factor @ factor.T`, which is never formed.
        factor = solve_triangular(self._root, x.T, lower=True).T
        self._factor = factor.astype(np.float32)
        self._order = np.argsort(units, kind="stable")
        blocks: list[np.ndarray] = []
        for rows in np.split(self._order, np.flatnonzero(np.diff(units[self._order])) + 1):
            groups = [rows] if len(rows) < len(x) / 2 else rows[:, None]
            for group in groups:
                blocks.append(np.linalg.inv(np.eye(len(group)) - factor[group] @ factor[group].T))
        self._inflation = block_diag(blocks, format="csr", dtype=np.float32)

    def weights(self, target: np.ndarray) -> np.ndarray:
        """(d,) for a centred ``target`` (n,)."""
        from scipy.linalg import solve_triangular

        return solve_triangular(self._root.T, self._factor.T @ target)

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """(n, s) each row's prediction of centred ``targets`` (n, s), fitted without its unit."""
        targets = targets.astype(np.float32)
        residuals = targets - self._factor @ (self._factor.T @ targets)
        predictions = targets.copy()
        predictions[self._order] -= self._inflation @ residuals[self._order]
        return predictions
