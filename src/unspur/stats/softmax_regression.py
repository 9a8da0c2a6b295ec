"""Softmax regression, fitted by L-BFGS."""

from collections.abc import Callable
from typing import Any

import numpy as np

LARGE = 2_000_000
"""Rows times classes, past which a fit settles for a few steps."""


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log-probabilities along the last axis. A row with a NaN stays NaN."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def minimise(
    loss: Callable[..., tuple[float, np.ndarray]], start: Any, **settings: Any
) -> np.ndarray:
    """L-BFGS-B on a ``loss`` that also returns its gradient."""
    from scipy.optimize import minimize
    from threadpoolctl import ThreadpoolController

    # SciPy's wheel has a BLAS of its own, whose idle threads spin and starve those of NumPy's.
    pools = ThreadpoolController()
    own = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
    with pools.select(filepath=own).limit(limits=1):
        return minimize(loss, start, jac=True, method="L-BFGS-B", **settings).x


def fit_softmax(
    x: np.ndarray,
    y: np.ndarray,
    k: int,
    *,
    l2: float,
    offset: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    start: np.ndarray | None = None,
    fit_bias: bool = True,
    steps: int = 300,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise mean cross-entropy of ``x @ W.T + b + offset``, plus ``l2/2 * |W - start|^2``.

    ``x`` is (n, d); ``y`` is class indices (n,) or soft labels (n, k); ``offset`` is (n, k) and
    ``weights`` (n,). Returns ``W`` (k, d) and ``b`` (k,).
    """
    n, d = x.shape
    dtype = np.float64 if n * max(d, k) < 500_000 else np.float32
    share = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    share = share.astype(dtype)[:, None]
    x = np.asarray(x, dtype)
    centre = share[:, 0] @ x if fit_bias else np.zeros(d, dtype)
    start = np.zeros((k, d)) if start is None else start
    x = x - centre
    base = x @ start.T.astype(dtype)
    if offset is not None:
        base += offset
    # Rescaling each principal axis by its curvature cuts the steps about tenfold.
    variance, axes = np.linalg.eigh(((x * share).T @ x).astype(np.float64))
    scale = 1 / np.sqrt(np.maximum(variance, 0) * 0.05 / max(1, k / 10) + l2 + 1e-12)
    x = x @ (axes * scale).astype(dtype)
    penalty = l2 * scale**2
    target = np.asarray(y, dtype) if y.ndim == 2 else None
    rows = np.arange(n)
    no_bias = np.zeros(k)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        w = flat[k:].reshape(k, d)
        b = flat[:k] if fit_bias else no_bias
        log_p = log_softmax(x @ w.T.astype(dtype) + b.astype(dtype) + base)
        residual = np.exp(log_p)
        if target is None:
            fit = log_p[rows, y]
            residual[rows, y] -= 1
        else:
            fit = (log_p * target).sum(axis=1)
            residual -= target
        residual *= share
        value = -(share[:, 0] * fit).sum(dtype=np.float64) + (penalty * w**2).sum() / 2
        slope = residual.T @ x + penalty * w
        bias_slope = residual.sum(axis=0) if fit_bias else no_bias
        return value, np.concatenate([bias_slope, slope.ravel()])

    limits = {"maxiter": steps, "ftol": 1e-11 if dtype is np.float64 else 1e-8, "gtol": 1e-7}
    best = minimise(loss, np.zeros(k * (d + 1)), options=limits)
    weight = start + (best[k:].reshape(k, d) * scale) @ axes.T
    bias = best[:k] if fit_bias else no_bias
    return weight, bias - weight @ centre
