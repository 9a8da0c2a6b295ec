"""The exact sparse head over concepts that do not learn."""

import numpy as np

from unspur.stats.softmax_regression import log_softmax, minimise

_ADDED_PER_CLASS = 25
_MOST_ROUNDS = 12


def sparse_head(
    activations: np.ndarray,
    y: np.ndarray,
    removed: np.ndarray,
    *,
    weights: np.ndarray,
    offset: np.ndarray | None = None,
    l1: np.ndarray | float,
    l2: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative elastic-net softmax regression: weight (k, m) and bias (k,).

    ``activations`` is (n, m), ``removed`` (k, m) pins weights at zero, and ``offset`` (n, k) is
    added to the logits. The penalties are fractions of the steepest gradient at zero, so they mean
    the same however much the offset leaves to learn. ``l1`` may differ by concept, (m,).

    Few of thousands of concepts end up used, so the problem is solved on a working set, which
    grows by the concepts whose gradient outweighs the penalty.
    """
    k = len(removed)
    truth = np.eye(k)[y]
    share = (weights / weights.sum())[:, None]
    base = np.zeros_like(truth) if offset is None else offset

    def fit_and_slope(logits: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(logits + base)
        return -float((share * truth * log_p).sum()), share * (np.exp(log_p) - truth)

    def objective(flat: np.ndarray, x: np.ndarray, price: np.ndarray) -> tuple[float, np.ndarray]:
        w = flat[k:].reshape(k, -1)
        b = flat[:k]
        loss, slope = fit_and_slope(x @ w.T + b)
        gradient = np.r_[slope.sum(0), (slope.T @ x + price + l2 * w).ravel()]
        return loss + (price * w).sum() + l2 / 2 * np.square(w).sum(), gradient

    weight = np.zeros(removed.shape)
    bias = np.zeros(k)
    _, slope_at_zero = fit_and_slope(np.zeros_like(truth))
    steepest = np.abs(slope_at_zero.T @ activations).max()
    prices = np.broadcast_to(l1 * steepest, removed.shape[1])
    l2 = l2 * steepest
    for _ in range(_MOST_ROUNDS):
        working = np.asarray(weight.any(0))
        _, slope = fit_and_slope(activations[:, working] @ weight[:, working].T + bias)
        gain = -(slope.T.astype(activations.dtype) @ activations) - prices
        gain[removed | working] = -np.inf
        if working.any() and (gain < 0.02 * prices).all():
            break
        working[np.argsort(-gain, axis=1)[:, :_ADDED_PER_CLASS]] = True
        bounds = [(None, None)] * k + [(0, 0 if cut else None) for cut in removed[:, working].flat]
        solved = minimise(
            objective,
            np.r_[bias, weight[:, working].ravel()],
            args=(activations[:, working].astype(np.float64), prices[working]),
            bounds=bounds,
            options={"maxiter": 200, "ftol": 1e-7},
        )
        bias = solved[:k]
        weight[:, working] = solved[k:].reshape(k, -1)
    return weight, bias
