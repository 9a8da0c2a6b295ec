"""What the marked concepts alone say about the label."""

import numpy as np

from unspur.stats.softmax_regression import LARGE, fit_softmax, log_softmax


def shortcut_offset(v: np.ndarray, y: np.ndarray, k: int, *, l2: float = 1e-3) -> np.ndarray:
    """``log p(y | v)`` (n, k), from the marked concepts' scores ``v`` (n, s).

    A classifier trained with this added to its logits has no use for the marked concepts, since
    the offset already holds what they say. It then predicts as if classes were equally common.
    """
    v = np.asarray(v, np.float64).reshape(len(y), -1)
    v = (v - v.mean(axis=0)) / np.maximum(v.std(axis=0), 1e-9)
    weight, bias = fit_softmax(v, y, k, l2=l2, steps=20 if len(y) * k > LARGE else 300)
    return log_softmax(v @ weight.T + bias)
