"""Logistic regression with a Gaussian prior, for few rows of many features."""

from dataclasses import dataclass

import numpy as np

_MOST_STEPS = 50
_LONGEST_STEP = 4.0  # in log-odds; Newton's method overshoots where the rows are separable
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class LogisticFit:
    weight: np.ndarray
    """(d,)"""
    left_out: np.ndarray
    """(n,) each row's log-odds if it had been left out, by one Newton step from this fit."""


def fit_logistic(
    x: np.ndarray, is_yes: np.ndarray, *, weights: np.ndarray, offset: np.ndarray
) -> LogisticFit:
    """The most probable ``weight`` for log-odds ``offset + x @ weight``, each with prior N(0, 1).

    ``x`` is (n, d), so a feature's scale says how far it may move the log-odds. The rest are (n,).
    """
    # Nothing happens outside the span of the rows, and the fit is quicker inside it.
    basis, _ = np.linalg.qr(x.T.astype(np.float64))
    x = x @ basis
    weight = np.zeros(x.shape[1])
    for _ in range(_MOST_STEPS):
        chances = sigmoid(offset + x @ weight)
        residuals = weights * (chances - is_yes)
        curvature = weights * chances * (1 - chances)
        hessian = (x.T * curvature) @ x + np.eye(len(weight))
        step = np.linalg.solve(hessian, x.T @ residuals + weight)
        longest = np.abs(x @ step).max(initial=0)
        if longest < _TOLERANCE:
            break
        weight -= step / max(1, longest / _LONGEST_STEP)
    variance = (np.linalg.solve(hessian, x.T).T * x).sum(axis=1)
    left_out = offset + x @ weight + variance * residuals / (1 - curvature * variance)
    return LogisticFit(basis @ weight, left_out)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def logit(p: np.ndarray) -> np.ndarray:
    p = np.clip(p, 1e-6, 1 - 1e-6)
    return np.log(p / (1 - p))
