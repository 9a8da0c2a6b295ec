"""Linear repairs, and the softmax regression that fits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

LARGE = 2_000_000
"""Rows times classes, past which a fit settles for a few steps."""


@dataclass(frozen=True)
class LinearRepair:
    """``keep * black box + z @ weight.T + bias``: every repair that needs the encoder."""

    weight: np.ndarray
    """(k, d)"""
    bias: np.ndarray
    """(k,)"""
    keep: float | np.ndarray = 0.0
    """The black box's weight: one for all classes, or (k,)."""

    def __call__(self, z: np.ndarray, logits: np.ndarray | None = None) -> np.ndarray:
        """Repaired logits (n, k) from embeddings (n, d) and the black box's logits (n, k)."""
        edit = np.asarray(z, np.float32) @ self.weight.T + self.bias
        return edit if logits is None or not np.any(self.keep) else self.kept(logits) + edit

    def kept(self, logits: np.ndarray) -> np.ndarray:
        """The black box's share (n, k). Adding a number to a whole row changes no probability."""
        keep = np.broadcast_to(self.keep, self.bias.shape)
        return keep * logits - (keep - keep.mean()) * (logits @ keep / keep.sum())[:, None]


def weighted_sum(repairs: Sequence[LinearRepair], scales: Sequence[float]) -> LinearRepair:
    """The repair whose logits are that sum of theirs. At most one may use the black box."""
    parts = [(s * r.weight, s * r.bias, s * r.keep) for r, s in zip(repairs, scales, strict=True)]
    return LinearRepair(
        *(np.sum(np.broadcast_arrays(*part), 0) for part in zip(*parts, strict=True))
    )


def mean_margin(logits: np.ndarray) -> float:
    """How far the top logit leads the next, on average."""
    top = np.partition(logits, -2, axis=1)[:, -2:]
    return float((top[:, 1] - top[:, 0]).mean())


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

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        w, b = flat[k:].reshape(k, d), flat[:k] * fit_bias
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
        return value, np.concatenate([residual.sum(axis=0) * fit_bias, slope.ravel()])

    limits = {"maxiter": steps, "ftol": 1e-11 if dtype is np.float64 else 1e-8, "gtol": 1e-7}
    best = minimise(loss, np.zeros(k * (d + 1)), options=limits)
    weight = start + (best[k:].reshape(k, d) * scale) @ axes.T
    return weight, best[:k] * fit_bias - weight @ centre


def fit_anchored(
    x: np.ndarray,
    y: np.ndarray,
    start: np.ndarray,
    *,
    offset: np.ndarray,
    l2: float,
    changes: Sequence[np.ndarray] = (),
    invariance: float = 0.0,
    fit_bias: bool = True,
) -> LinearRepair:
    """Softmax regression on ``x`` (n, d) with ``offset`` (n, k), under two penalties.

    One is on the distance from the weight ``start`` (k, d), so what the rows say nothing about
    stays as it was. ``l2`` is in units of the variance of ``x`` per row. The other, ``invariance``,
    is on how far ``changes`` move the logits: each is (m, d), the differences that an edit which
    should not matter made to m rows (Heinze-Deml and Meinshausen's conditional variance penalty).
    """
    from scipy.linalg import cho_solve, cholesky, qr, solve_triangular

    k, n = len(start), len(y)
    x = np.asarray(x, np.float32)
    l2 *= max(float(x.var(axis=0).sum()), 1e-12) / n
    moves = [change * np.sqrt(invariance / len(change)) for change in changes if len(change)]
    moved = np.concatenate([np.zeros((0, x.shape[1]), np.float32), *moves]).astype(np.float32)

    # With few rows, nothing happens outside their span, and the fit is quicker inside it.
    few = n + len(moved) < x.shape[1]
    basis = qr(np.concatenate([x, moved]).T, mode="economic")[0] if few else None
    inside = start if basis is None else start @ basis
    if basis is not None:
        x, moved = x @ basis, moved @ basis

    # Both penalties together are one quadratic form, which is the plain one in other coordinates.
    root = cholesky((moved.T @ moved).astype(np.float64) + l2 * np.eye(x.shape[1]), lower=True)
    weight, bias = fit_softmax(
        solve_triangular(root.astype(np.float32), x.T, lower=True).T,
        y,
        k,
        l2=1.0,
        offset=offset,
        start=cho_solve((root, True), l2 * inside.T).T @ root,
        fit_bias=fit_bias,
        steps=20 if n * k > LARGE else 300,
    )
    weight = solve_triangular(root.T, weight.T).T
    return LinearRepair(weight if basis is None else start + (weight - inside) @ basis.T, bias)


def fit_scales(
    terms: np.ndarray,
    y: np.ndarray,
    *,
    start: np.ndarray | Sequence[float],
    l2: float = 0.0,
    offset: np.ndarray | float = 0.0,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The (t,) scales, none negative, under which a sum of logits ``terms`` (t, n, k) fits best."""
    share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    rows = np.arange(len(y))

    def loss(scales: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(np.tensordot(scales.astype(terms.dtype), terms, 1) + offset)
        residual = np.exp(log_p)
        residual[rows, y] -= 1
        slope = np.einsum("tnk,nk->tn", terms, residual) @ share
        away = scales - start
        return l2 * away @ away / 2 - share @ log_p[rows, y], slope + l2 * away

    return minimise(loss, start, bounds=[(0, None)] * len(terms), tol=1e-7)
