"""Holmex's transfer editing: add to a black box what dropping the marks does to a white box."""

import numpy as np

from unspur.errors import InputError
from unspur.repair.linear import LinearRepair
from unspur.stats.softmax_regression import fit_softmax

# An image's cosines with phrases differ by hundredths. Unscaled, any ordinary penalty would leave
# the white boxes almost flat, and their difference too small to move the black box.
_SCORE_SCALE = 100.0
_L2 = 1e-3


def fit_transfer(
    z: np.ndarray,
    y: np.ndarray,
    k: int,
    good: np.ndarray,
    marked: np.ndarray,
    *,
    ensemble: float | None = None,
) -> LinearRepair:
    """Fit ``y_b + delta``, or with ``ensemble=lam``, ``lam y_b + (1 - lam) y_c + delta``.

    ``y_b`` is the black box. ``y_c`` is a white box on the ``good`` (g, d) and ``marked`` (s, d)
    concept vectors, and ``delta`` is a white box on the good ones alone, less ``y_c``. The class
    names make a good set. ``z`` is (n, d) unit embeddings and ``y`` (n,) indices of ``k`` classes.
    """
    keep = 1.0 if ensemble is None else ensemble
    if not 0 <= keep <= 1:
        raise InputError(f"The ensemble weight is {keep}. Give a number from 0 to 1.")
    clean = fit_white_box(z, y, k, good)
    biased = fit_white_box(z, y, k, np.vstack([good, marked])) if len(marked) else clean
    return LinearRepair(clean.weight - keep * biased.weight, clean.bias - keep * biased.bias, keep)


def fit_white_box(z: np.ndarray, y: np.ndarray, k: int, concepts: np.ndarray) -> LinearRepair:
    """A linear classifier that sees only the scores of the (m, d) ``concepts``."""
    directions = _SCORE_SCALE * concepts.astype(np.float64)
    weight, bias = fit_softmax(z @ directions.T, y, k, l2=_L2)
    return LinearRepair(weight @ directions, bias)
