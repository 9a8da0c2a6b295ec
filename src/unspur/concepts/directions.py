"""Directions among image embeddings that score a concept."""

import math
from functools import lru_cache

import numpy as np

from unspur.stats.ridge import solve_ridge

_CHUNK = 8192
_MOST_ROWS = 20_000
_MOST_CLASS_AXES = 32


def unit(x: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. A row of zeros stays so."""
    return x / np.linalg.norm(x, axis=-1, keepdims=True).clip(1e-9)


def span(vectors: np.ndarray, most: int | None = None) -> np.ndarray:
    """An orthonormal basis (r, d) for the rows of ``vectors``, its main axes first."""
    if not len(vectors):
        return vectors
    _, size, axes = np.linalg.svd(vectors, full_matrices=False)
    return axes[size > max(1e-4 * size[0], 1e-6)][:most]


def without(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """``vectors`` (m, d) less their parts along an orthonormal ``basis`` (r, d)."""
    return vectors - vectors @ basis.T @ basis


def from_phrases(
    text: np.ndarray, background: np.ndarray, classes: np.ndarray | None
) -> np.ndarray:
    """Directions (m, d) for phrases, less ``background`` and what tells the class names apart.

    Without that last step "snow" scores every husky highly, indoors as well.
    """
    vectors = text - background
    if classes is None:
        return vectors
    return without(vectors, _class_axes(classes.astype(np.float32).tobytes(), len(classes)))


def from_scores(scores: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Directions (s, d) that best reproduce ``scores`` (n, s), by ridge regression."""
    if not scores.shape[1]:
        return np.zeros((0, z.shape[1]), np.float32)
    z = thinned(z)
    scores = thinned(scores)
    z = z - z.mean(axis=0)
    return unit(_whiten(z, z.T @ (scores - scores.mean(axis=0)), 3.0).T)


def project(z: np.ndarray, directions: np.ndarray, tiles: np.ndarray | None = None) -> np.ndarray:
    """Scores (n, m). With ``tiles`` (n, t, d), a picture scores as its best part does."""
    directions = np.asarray(directions, np.float32)
    found = np.empty((len(z), len(directions)), np.float32)
    for start in range(0, len(z), _CHUNK):
        rows = slice(start, start + _CHUNK)
        found[rows] = z[rows].astype(np.float32) @ directions.T
        if tiles is None:
            continue
        for tile in tiles[rows].swapaxes(0, 1):
            np.maximum(found[rows], tile.astype(np.float32) @ directions.T, out=found[rows])
    return found


def thinned(x: np.ndarray, most: int = _MOST_ROWS) -> np.ndarray:
    """At most ``most`` evenly spaced rows, as float32."""
    step = math.ceil(len(x) / most)
    return np.asarray(x[::step], np.float32)


@lru_cache(maxsize=2)
def _class_axes(names: bytes, k: int) -> np.ndarray:
    """Kept, since every search on the review page needs them several times."""
    classes = np.frombuffer(names, np.float32).reshape(k, -1)
    return span(classes - classes.mean(axis=0), _MOST_CLASS_AXES)


def _whiten(centred: np.ndarray, vectors: np.ndarray, shrink: float) -> np.ndarray:
    covariance = centred.T @ centred / len(centred)
    return solve_ridge(covariance, vectors, shrinkage=shrink)
