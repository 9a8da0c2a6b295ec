"""What recurs among the patches of a data set, found without labels.

Patch features are centred and whitened, so that a rare thing such as a tag lies as far from the
rest as a common one, and are then clustered by direction. An image is described by how closely its
best patches match each cluster.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unspur.cache import digest
from unspur.concepts.directions import unit
from unspur.stats.moments import class_means

_BEST_PATCHES = 4
_CHUNK = 64
_PATCHES_AT_ONCE = 1024  # so few stay in the processor's cache


@dataclass(frozen=True)
class PatchDictionary:
    """``m`` clusters of ``d``-dimensional patch features, in ``r`` whitened dimensions."""

    mean: np.ndarray  # (d,)
    whitening: np.ndarray  # (d, r)
    clusters: np.ndarray  # (m, r) unit vectors
    part_count: int = 0
    """The last clusters are parts of things. A part fills one patch, so its best match counts."""

    def with_parts(self, parts: np.ndarray) -> "PatchDictionary":
        """``parts`` (p, r) become the last clusters."""
        clusters = np.vstack([self.clusters, _rounded(parts)])
        return replace(self, clusters=clusters, part_count=self.part_count + len(parts))

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.mean, self.whitening, self.clusters)

    def matches(self, patches: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """(..., c) the cosine of each of ``patches`` (..., d) with the ``clusters`` by number."""
        return _product(self.whitened(patches), self.clusters[clusters].T)

    def describe(self, patches: np.ndarray) -> np.ndarray:
        """(n, m + r) for ``patches`` (n, h, w, d): each cluster's best matches, and the mean patch.

        The first part shows things, wherever they lie. The second shows the look of the whole.
        """
        described = np.empty((len(patches), sum(self.clusters.shape)), np.float32)
        is_part = np.arange(len(self.clusters)) >= len(self.clusters) - self.part_count
        for start in range(0, len(patches), _CHUNK):
            chunk = patches[start : start + _CHUNK]
            whitened = self.whitened(chunk.reshape(len(chunk), -1, chunk.shape[-1]))
            matches = np.ascontiguousarray(_product(whitened, self.clusters.T).swapaxes(1, 2))
            highest = np.sort(matches, axis=2)[..., -_BEST_PATCHES:]
            best = np.where(is_part, highest[..., -1], highest.mean(axis=2))
            described[start : start + _CHUNK] = np.hstack([best, whitened.mean(axis=1)])
        return described

    def whitened(self, patches: np.ndarray) -> np.ndarray:
        """(..., r) unit vectors for ``patches`` (..., d)."""
        flat = patches.reshape(-1, patches.shape[-1])
        whitened = np.empty((len(flat), self.whitening.shape[1]), np.float32)
        for start in range(0, len(flat), _PATCHES_AT_ONCE):
            part = slice(start, start + _PATCHES_AT_ONCE)
            centred = flat[part].astype(np.float32)
            centred -= self.mean
            whitened[part] = unit(centred @ self.whitening)
        return whitened.reshape(*patches.shape[:-1], whitened.shape[1])


def fit_dictionary(
    patches: np.ndarray,
    *,
    clusters: int = 256,
    dimensions: int = 192,
    sample: int = 30_000,
    iterations: int = 6,
    seed: int = 0,
) -> PatchDictionary:
    """Spherical k-means on a ``sample`` of ``patches`` (..., d).

    The arrays are rounded to half precision, in which they are stored.
    """
    rng = np.random.default_rng(seed)
    flat = patches.reshape(-1, patches.shape[-1])
    x = flat[np.sort(rng.permutation(len(flat))[:sample])].astype(np.float32)
    mean = _rounded(x.mean(axis=0))
    x = unit(x - mean)
    variance, axes = np.linalg.eigh(x.T @ x / len(x))
    variance = variance[-dimensions:]
    axes = axes[:, -dimensions:]
    whitening = _rounded(axes / np.sqrt(variance.clip(1e-4 * variance[-1] + 1e-9)))
    x = unit(x @ whitening)
    centres = x[rng.permutation(len(x))[:clusters]]
    for _ in range(iterations):
        nearest = (x @ centres.T).argmax(axis=1)
        centres = unit(class_means(x, nearest, len(centres)))
    return PatchDictionary(mean, whitening, _rounded(centres))


def _product(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``x @ matrix`` as one matrix product, which is several times quicker than a stack of them."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _rounded(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float16).astype(np.float32)
