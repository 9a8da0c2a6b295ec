"""On held-out images, make a repair do at least as well as a plain logistic regression would.

The repairs discount whatever the marks can explain, and stay near their start. That may waste a
few real counterexamples, such as one class's images from a new hospital.
"""

from collections.abc import Callable

import numpy as np

from unspur.repair.linear import LinearRepair, weighted_sum
from unspur.repair.training_set import TrainingSet
from unspur.stats.moments import class_means
from unspur.stats.ridge import fit_ridge
from unspur.stats.softmax_regression import LARGE, fit_softmax


def fit_push(
    x: np.ndarray, y: np.ndarray, k: int, pushed: np.ndarray, *, fit_bias: bool
) -> LinearRepair:
    """Logits that favour their own class on the rows ``pushed`` (n,), and are zero on the others.

    It is ridge regression. If those rows have a look of their own, it moves only their like.
    """
    target = np.eye(k, dtype=np.float32)[y] - 1 / k
    target[~pushed] = 0
    penalty = max(float(x.var(axis=0).sum()), 1e-12)
    return LinearRepair(*fit_ridge(x, target, penalty=penalty, fit_bias=fit_bias))


def fit_plain(x: np.ndarray, y: np.ndarray, k: int, *, fit_bias: bool = True) -> LinearRepair:
    """Logistic regression on standardised features, with scikit-learn's default penalty."""
    steps = 20 if len(y) * k > LARGE else 100
    spread = x.std(axis=0)
    spread = np.where(spread > 0, spread, 1)
    weight, bias = fit_softmax(x / spread, y, k, l2=1 / len(y), fit_bias=fit_bias, steps=steps)
    return LinearRepair(weight / spread, bias)


def out_of_fold(fit: Callable[[np.ndarray], LinearRepair], val: TrainingSet) -> np.ndarray:
    """(m, k) logits for ``val``. ``fit`` is given the indices of the rows to learn from."""
    folds = val.folds(val.own_units)
    logits = np.empty((len(val.y), val.k))
    for fold in np.unique(folds):
        held = folds == fold
        logits[held] = fit(np.flatnonzero(~held))(val.z[held])
    return logits


def expected_errors(logits: np.ndarray, y: np.ndarray) -> float:
    """To a tenth, the mean of the errors counted and of those that normal margins would make.

    The count alone cannot tell two classifiers apart on a few rows that both get right.
    """
    from scipy.special import ndtr

    own = np.arange(logits.shape[1]) == y[:, None]
    margins = logits[own] - np.where(own, -np.inf, logits).max(axis=1)
    normal = len(y) * ndtr(-margins.mean() / max(margins.std(), 1e-12))
    return round(float((margins <= 0).sum() + normal) / 2, 1)


def repeats_shortcut(data: TrainingSet, val: TrainingSet, *, model_does_better: bool) -> bool:
    """Whether the marks go with the classes in ``val`` at least half as much as in training.

    A classifier that uses the shortcut does best on such rows, so they cannot judge a repair. One
    class alone says little, so there the unrepaired model must also do better than the repair.
    """
    spread = data.marked.scores.std(axis=0).clip(1e-9)
    means = class_means(data.marked.scores / spread, data.y, data.k)
    one_class = len(set(val.y)) == 1
    centre = (means if one_class else means[val.y]).mean(axis=0)
    usual = means[val.y] - centre
    agrees = (usual * (val.marked.scores / spread - centre)).sum() > (usual**2).sum() / 2
    return bool(agrees and (model_does_better or not one_class))


def match_plain_refit(
    repair: LinearRepair,
    logits: np.ndarray,
    data: TrainingSet,
    val: TrainingSet,
    *,
    unrepaired: np.ndarray,
    fit_bias: bool = True,
) -> LinearRepair | None:
    """``repair``, changed until it errs no more on ``val`` than `fit_plain`; None if no need.

    ``logits`` (m, k) are the repair's on ``val``, out of fold, and the rest is judged the same way.
    ``unrepaired`` (m, k) are the user's model's. `fit_push` is tried first, since it leaves other
    images alone. The refit is the last resort.
    """
    errors = expected_errors(logits, val.y)
    if repeats_shortcut(data, val, model_does_better=expected_errors(unrepaired, val.y) < errors):
        return None

    def refit(rows: np.ndarray) -> LinearRepair:
        pooled = data.pooled(val.take(rows))
        return fit_plain(pooled.z, pooled.y, data.k, fit_bias=fit_bias)

    def push(rows: np.ndarray) -> LinearRepair:
        pooled = data.pooled(val.take(rows))
        is_val = np.arange(len(pooled.y)) >= len(data.y)
        return fit_push(pooled.z, pooled.y, data.k, is_val, fit_bias=fit_bias)

    plain = out_of_fold(refit, val)
    everything = np.arange(len(val.y))
    allowed = expected_errors(plain, val.y)
    if errors <= allowed:
        return None
    for fit, term in ((push, out_of_fold(push, val)), (refit, plain)):
        size = logits.std(axis=1).mean() / max(term.std(axis=1).mean(), 1e-12)
        tried = size * np.geomspace(1 / 8, 16, 15)
        if scales := [s for s in tried if expected_errors(logits + s * term, val.y) <= allowed]:
            # The least that is enough on these rows would fall just short on the next ones.
            scale = scales[1] if len(scales) > 1 else scales[0]
            return weighted_sum([repair, fit(everything)], [1.0, scale])
    return refit(everything)
