"""How well scores tell two sets of rows apart."""

import math

import numpy as np


def auc(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(g, m) the chance that a member outscores a non-member.

    ``scores`` is (n, m), and ``members`` (n, g) says which rows are in each of ``g`` sets.
    """
    from scipy.stats import rankdata

    inside = members.sum(axis=0)[:, None]
    pairs = inside * (len(scores) - inside)
    lead = members.T.astype(np.float64) @ (rankdata(scores, axis=0) - (len(scores) + 1) / 2)
    return 0.5 + lead / np.maximum(pairs, 1)


def auroc(positive: np.ndarray, scores: np.ndarray) -> float:
    """`auc` for (n,) bool labels and (n,) probabilities; NaN unless both sides have rows.

    A row with no score is ranked on the wrong side of every other.
    """
    if positive.all() or not positive.any():
        return math.nan
    return float(auc(_ranked(positive, scores)[:, None], positive[:, None])[0, 0])


def placements(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(n,) the share of the other side's rows that each row is ranked rightly against.

    These are each row's part in `auroc`, from which its variance follows (DeLong et al. 1988).
    """
    ranked = _ranked(positive, scores)
    found = np.empty(len(ranked))
    for side, sign in ((positive, 1), (~positive, -1)):
        own = sign * ranked[side]
        others = np.sort(sign * ranked[~side])
        below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        found[side] = below / (2 * len(others)) if len(others) else math.nan
    return found


def sensitivity_at(positive: np.ndarray, scores: np.ndarray, specificity: float) -> float:
    """The height of the ROC curve at a specificity, between the two nearest thresholds."""
    from sklearn.metrics import roc_curve

    false, true, _ = roc_curve(positive, _ranked(positive, scores))
    return float(np.interp(1 - specificity + 1e-12, false, true))  # the top of a vertical step


def auc_p_values(areas: np.ndarray, members: np.ndarray, independent: int) -> np.ndarray:
    """(g, m) two-sided, by Mann and Whitney's test. The rows are worth ``independent`` samples."""
    from scipy.special import ndtr

    share = members.mean(axis=0)[:, None]
    return 2 * ndtr(-np.abs(areas - 0.5) * np.sqrt(12 * independent * share * (1 - share)))


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(p, q) between the columns of ``a`` (n, p) and ``b`` (n, q); 0 for a constant one."""
    return _standardised(a).T @ _standardised(b) / len(a)


def _standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / x.std(axis=0).clip(1e-9)


def _ranked(positive: np.ndarray, probability: np.ndarray) -> np.ndarray:
    worst = np.where(positive, -1.0, 2.0)
    return np.where(np.isnan(probability), worst, probability)
