"""Permutation weighting: sample weights under which the label is independent of the shortcut.

A classifier (the paper's eta) learns to tell real ``(label, shortcut)`` pairs from pairs whose
labels were shuffled. Its odds on a real pair estimate ``p(y) / p(y | v)``.
"""

from dataclasses import dataclass

import numpy as np

from unspur.errors import InputError
from unspur.stats.moments import balanced
from unspur.stats.softmax_regression import fit_softmax, log_softmax

_LARGEST_LOG_ODDS = 8.0
_FEWEST_LEAF_ROWS = 2
_MOST_LEAF_ROWS = 10


@dataclass(frozen=True)
class Weighting:
    """One weight per row, (n,), with mean 1."""

    weights: np.ndarray

    @property
    def effective_size(self) -> float:
        """How many equally weighted rows would estimate a mean as precisely (Kish's formula)."""
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())


def permutation_weights(
    v: np.ndarray,
    y: np.ndarray,
    *,
    units: np.ndarray | None = None,
    folds: int = 5,
    permutations: int = 5,
    seed: int = 0,
) -> Weighting:
    """Cross-fitted estimates of ``p(y) / p(y | v)``.

    ``v`` is (n,) or (n, m), the scores of what must not matter; ``y`` is (n,), labels of any
    type. A row's weight comes from boosted trees that saw neither it nor a shuffled copy of it.
    The trees of a fold learn from all the permutations at once, which averages them at the cost
    of one fit. They stop growing when they stop helping on the held-out rows, which keeps the
    weights near 1 where there is nothing to undo. Rows with one value of ``units`` (n,), such as
    a patient's, share a fold.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import GroupKFold, KFold

    v = np.asarray(v, dtype=np.float64)
    v = v[:, None] if v.ndim == 1 else v
    classes, labels = np.unique(y, return_inverse=True)
    if v.ndim != 2 or labels.shape != (len(v),):
        raise InputError(f"Give one row of scores per label, not {v.shape} for {labels.shape}.")
    if not np.isfinite(v).all():
        raise InputError("The scores hold NaN or infinity. Fill or drop those rows.")
    if permutations < 1 or not 2 <= folds <= len(v):
        raise InputError(f"Use at least 1 permutation, and between 2 and {len(v)} folds.")
    if len(classes) < 2 or not v.shape[1]:
        return Weighting(np.ones(len(v)))

    rng = np.random.default_rng(seed)
    one_hot = np.eye(len(classes))[labels]
    v = (v - v.mean(0)) / v.std(0).clip(1e-9)
    leaf = int(np.clip(len(v) // 50, _FEWEST_LEAF_ROWS, _MOST_LEAF_ROWS))

    def pairs(rows: np.ndarray, log_p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        label_rows = [rows, *(rng.permutation(rows) for _ in range(permutations))]
        x = np.vstack(
            [np.c_[one_hot[source], v[rows], log_p[rows, labels[source]]] for source in label_rows]
        )
        shuffled = np.arange(len(x)) >= len(rows)
        return x, shuffled, np.where(shuffled, 1 / permutations, 1.0)

    log_odds = np.empty(len(v))
    splits = KFold(folds, shuffle=True, random_state=seed).split(v)
    unit_count = 0 if units is None else len(np.unique(units))
    if unit_count > 1:
        by_unit = GroupKFold(min(folds, unit_count), shuffle=True, random_state=seed)
        splits = by_unit.split(v, groups=units)
    for fit, held in splits:
        # Neither the label nor the scores differ by themselves between real and shuffled pairs, so
        # a tree would have no first split. A linear guess at how well the two agree gives it one.
        even = balanced(labels[fit], len(classes))
        slope, bias = fit_softmax(v[fit], labels[fit], len(classes), l2=1e-3, weights=even)
        log_p = log_softmax(v @ slope.T + bias)
        x, shuffled, weight = pairs(fit, log_p)
        held_x, held_shuffled, held_weight = pairs(held, log_p)
        eta = HistGradientBoostingClassifier(
            learning_rate=0.2,
            max_iter=200,
            max_leaf_nodes=max(8, 2 * len(classes)),
            min_samples_leaf=leaf * (permutations + 1),
            max_bins=32,
            early_stopping=True,
            n_iter_no_change=3,
            random_state=seed,
        ).fit(x, shuffled, weight, X_val=held_x, y_val=held_shuffled, sample_weight_val=held_weight)
        log_odds[held] = eta.decision_function(held_x[: len(held)])
    weights = np.exp(np.clip(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))
    return Weighting(weights / weights.mean())
