"""Where in each picture a phrase is, and where the subject is, by the encoder's words."""

from collections.abc import Sequence

import numpy as np

from unspur.cache import cached, digest
from unspur.concepts.directions import unit
from unspur.run.rows import Rows
from unspur.stats.ridge import solve_ridge
from unspur.stats.two_groups import level_between

_ROUNDS = 2
_CHUNK = 32
_HIGH = 0.85  # the quantile of cells that stands for a good match


def patch_vectors(rows: Rows) -> np.ndarray:
    """(m, h, w, d) that can be compared with phrases, as bytes, which keep their directions."""
    encoder = rows.context.encoder
    pictures = [rows.picture(row) for row in range(len(rows))]

    def compute(at: Sequence[int]) -> np.ndarray:
        vectors = encoder.patches([pictures[i] for i in at])
        peak = np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-9)
        return np.round(127 * vectors / peak).astype(np.int8)

    keys = [digest(np.asarray(picture)) for picture in pictures]
    title = "Finding the marked regions"
    return cached(f"patch bytes {encoder.spec}", keys, compute, batch_size=_CHUNK, progress=title)


def phrase_masks(patches: np.ndarray, direction: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """(n, h, w) bool: where `patch_vectors` match a phrase as they do in the images ``shown``."""
    maps = _smooth(unit(patches.astype(np.float32)) @ direction, 1.0)
    with_it = np.quantile(maps[shown], _HIGH)
    without = np.quantile(maps[~shown], _HIGH)
    return maps > (with_it + without) / 2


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
    for _ in range(_ROUNDS):
        smooth = _smooth(level.reshape(patches.shape[:3]), 1.0)
        smooth = (smooth - smooth.mean(axis=(1, 2), keepdims=True)).ravel()
        label = (smooth > level_between(smooth)).astype(np.float32)
        direction = solve_ridge(covariance, x.T @ (label - label.mean()) / len(x), shrinkage=1.0)
        level = x @ direction.astype(np.float32) + label.mean()
    return _smooth(level.reshape(patches.shape[:3]), 0.7)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-9)


def _smooth(maps: np.ndarray, cells: float) -> np.ndarray:
    """``cells`` is the radius on a grid of 14 by 14."""
    from scipy.ndimage import gaussian_filter

    radius = cells * maps.shape[1] / 14
    return gaussian_filter(maps, (0, radius, radius), mode="nearest")
