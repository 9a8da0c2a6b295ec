"""Refit a model's final linear layer so that the marked concepts stop moving it."""

from collections.abc import Sequence

import numpy as np

from unspur.concepts.moments import balanced, class_gaps, class_means
from unspur.concepts.reliance import read_outputs
from unspur.repair.linear import fit_softmax
from unspur.repair.training_set import TrainingSet

_INVARIANCE_PENALTY = 0.6  # the price of each kind of change, per squared logit that it moves
_TIED = 0.5  # a gap between classes, in deviations of the concept inside a class
_FOLLOWED = 0.1  # a logit's change per such deviation, as a share of its gap between classes


def in_play(data: TrainingSet, logits: np.ndarray) -> np.ndarray:
    """(s,) bool: the marked concepts that the labels, or a model's ``logits`` (n, k), follow.

    The second matters where the rows are cleaner than those that the model learned from.
    """
    scores, y, k = data.marked.scores.astype(np.float64), data.y, data.k
    means, shares = class_means(scores, y, k), balanced(y, k) / len(y)
    around = scores - means[y]
    spread = np.sqrt(shares @ around**2).clip(1e-9)
    chance = 3 / np.sqrt(np.bincount(y, minlength=k).clip(1))
    tied = np.maximum(_TIED, chance) < np.abs(class_gaps(means) / spread).T
    outputs = read_outputs(logits, y)
    slopes = np.abs((around / spread).T * shares @ outputs.around)
    luck = 3 * outputs.around.std(axis=0) * np.sqrt(shares @ shares)
    followed = slopes > np.maximum(_FOLLOWED * outputs.gaps, luck)
    return ((tied | followed) & data.marked.scope).any(axis=1)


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
    moves = [change * np.sqrt(_INVARIANCE_PENALTY / len(change)) for change in changes]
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
