"""Refit a model's final linear layer so that the marked concepts stop moving it."""

from collections.abc import Sequence

import numpy as np

from unspur.repair.linear import fit_softmax

_STEADINESS = 0.6  # the price of each kind of change, per squared logit that it moves


def fit_last_layer(
    features: np.ndarray,
    y: np.ndarray,
    start: np.ndarray,
    *,
    offset: np.ndarray,
    changes: Sequence[np.ndarray] = (),
    weights: np.ndarray | None = None,
    fit_bias: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """A new weight (k, d) and bias (k,) for ``features`` (n, d) and labels ``y`` (n,).

    The loss is cross-entropy with ``offset`` (n, k) added to the logits, and two penalties. One is
    on how far ``changes`` move the logits: each is (m, d), the differences that an edit which
    should not matter made to m pictures' features. The other is on the distance from the old
    weight ``start`` (k, d), so what the rows say nothing about stays as the model had it.
    The result depends on the scale of neither the features nor ``start``.
    """
    from scipy.linalg import cho_solve, cholesky, qr, solve_triangular

    k, n = len(start), len(y)
    x = features.astype(np.float32)
    start = start - start.mean(axis=0)
    start = start / max((x @ start.T).std(axis=0).mean(), 1e-12)  # drop its overconfidence
    moves = [change * np.sqrt(_STEADINESS / len(change)) for change in changes]
    moved = np.concatenate([np.zeros((0, x.shape[1]), np.float32), *moves]).astype(np.float32)

    # With few rows, nothing happens outside their span, and the fit is quicker inside it.
    few = n + len(moved) < x.shape[1]
    basis = qr(np.concatenate([x, moved]).T, mode="economic")[0] if few else None
    inside = start if basis is None else start @ basis
    if basis is not None:
        x, moved = x @ basis, moved @ basis

    # Both penalties together are one quadratic form, which is the plain one in other coordinates.
    l2 = max(float(x.var(axis=0).sum()), 1e-12) / (n if weights is None else weights.sum())
    root = cholesky((moved.T @ moved).astype(np.float64) + l2 * np.eye(x.shape[1]), lower=True)
    centre = cho_solve((root, True), l2 * inside.T).T
    weight, bias = fit_softmax(
        solve_triangular(root.astype(np.float32), x.T, lower=True).T,
        y,
        k,
        l2=1.0,
        offset=offset,
        weights=weights,
        start=centre @ root,
        fit_bias=fit_bias,
    )
    weight = solve_triangular(root.T, weight.T).T
    return (weight if basis is None else start + (weight - inside) @ basis.T), bias
