"""Where in each picture the subject is, as opposed to the things and places that were marked."""

import numpy as np

from unspur.concepts.presence import cut

_ROUNDS = 2


def subject_maps(
    patches: np.ndarray, concepts: np.ndarray, subjects: np.ndarray | None
) -> np.ndarray:
    """(n, h, w), near 1 on what the class is about and near 0 where a concept shows.

    ``patches`` is (n, h, w, d); ``concepts`` (s, d) are the marked concepts' vectors and
    ``subjects`` (k, d) the class names', if they have any. One patch's likeness to a phrase is
    noisy. So the smoothed likenesses only label the patches, and a linear classifier fitted to
    those labels over all the pictures draws the maps.
    """
    x = patches.reshape(-1, patches.shape[-1]).astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)
    level = -_standard(_standard(x @ concepts.T).max(axis=1))
    if subjects is not None:
        level += _standard((x @ subjects.T).max(axis=1))
    x -= x.mean(axis=0)
    covariance = x.T @ x / len(x)
    covariance += (np.trace(covariance) / len(covariance) + 1e-9) * np.eye(len(covariance))
    for _ in range(_ROUNDS):
        smooth = _smooth(level.reshape(patches.shape[:3]), 1.0)
        smooth = (smooth - smooth.mean(axis=(1, 2), keepdims=True)).reshape(-1, 1)
        label = (smooth > cut(smooth)).ravel().astype(np.float32)
        direction = np.linalg.solve(covariance, x.T @ (label - label.mean()) / len(x))
        level = x @ direction.astype(np.float32) + label.mean()
    return _smooth(level.reshape(patches.shape[:3]), 0.7)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-9)


def _smooth(maps: np.ndarray, cells: float) -> np.ndarray:
    """``cells`` is the radius on a grid of 14 by 14."""
    from scipy.ndimage import gaussian_filter

    radius = cells * maps.shape[1] / 14
    return gaussian_filter(maps, (0, radius, radius), mode="nearest")
