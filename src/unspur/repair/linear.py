"""Repairs that are linear in some features, and their fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.stats.softmax_regression import LARGE, fit_softmax, log_softmax, minimise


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

    def total(parts: Sequence[np.ndarray | float]) -> np.ndarray:
        scaled = [scale * part for part, scale in zip(parts, scales, strict=True)]
        return np.sum(np.broadcast_arrays(*scaled), axis=0)

    return LinearRepair(
        weight=total([repair.weight for repair in repairs]),
        bias=total([repair.bias for repair in repairs]),
        keep=total([repair.keep for repair in repairs]),
    )


def mean_margin(logits: np.ndarray) -> float:
    """How far the top logit leads the next, on average."""
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    return float((first - second).mean())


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

    k = len(start)
    n = len(y)
    x = np.asarray(x, np.float32)
    l2 *= max(float(x.var(axis=0).sum()), 1e-12) / n
    moves = [change * np.sqrt(invariance / len(change)) for change in changes if len(change)]
    moved = np.concatenate([np.zeros((0, x.shape[1]), np.float32), *moves]).astype(np.float32)

    # With few rows, nothing happens outside their span, and the fit is quicker inside it.
    basis = None
    inside = start
    if n + len(moved) < x.shape[1]:
        basis, _ = qr(np.concatenate([x, moved]).T, mode="economic")
        inside = start @ basis
        x = x @ basis
        moved = moved @ basis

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
