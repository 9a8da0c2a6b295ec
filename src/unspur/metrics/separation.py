"""How well scores tell two sets of rows apart."""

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


def auc_p_values(areas: np.ndarray, members: np.ndarray, independent: int) -> np.ndarray:
    """(g, m) two-sided, by Mann and Whitney's test. The rows are worth ``independent`` samples."""
    from scipy.special import ndtr

    share = members.mean(axis=0)[:, None]
    return 2 * ndtr(-np.abs(areas - 0.5) * np.sqrt(12 * independent * share * (1 - share)))


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(p, q) between the columns of ``a`` (n, p) and ``b`` (n, q); 0 for a constant one."""
    a, b = ((x - x.mean(axis=0)) / x.std(axis=0).clip(1e-9) for x in (a, b))
    return a.T @ b / len(a)
