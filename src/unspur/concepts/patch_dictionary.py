"""What recurs among the patches of a data set, found without labels.

Patch features are centred and whitened, so that a rare thing such as a tag lies as far from the
rest as a common one, and are then clustered by direction. An image is described by how closely its
best patches match each cluster.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unspur.cache import digest
from unspur.concepts.directions import unit

_BEST_PATCHES = 4
_CHUNK = 64


@dataclass(frozen=True)
class PatchDictionary:
    """``m`` clusters of ``d``-dimensional patch features, in ``r`` whitened dimensions."""

    mean: np.ndarray  # (d,)
    whitening: np.ndarray  # (d, r)
    clusters: np.ndarray  # (m, r) unit vectors

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.mean, self.whitening, self.clusters)

    def matches(self, patches: np.ndarray) -> np.ndarray:
        """(..., m) the cosine of each of ``patches`` (..., d) with each cluster."""
        return _product(self._whitened(patches), self.clusters.T)

    def describe(self, patches: np.ndarray) -> np.ndarray:
        """(n, m + r) for ``patches`` (n, h, w, d): each cluster's best matches, and the mean patch.

        The first part shows things, wherever they lie. The second shows the look of the whole.
        """
        described = np.empty((len(patches), sum(self.clusters.shape)), np.float32)
        for start in range(0, len(patches), _CHUNK):
            chunk = patches[start : start + _CHUNK]
            whitened = self._whitened(chunk.reshape(len(chunk), -1, chunk.shape[-1]))
            matches = np.ascontiguousarray(_product(whitened, self.clusters.T).swapaxes(1, 2))
            best = np.sort(matches, axis=2)[..., -_BEST_PATCHES:].mean(axis=2)
            described[start : start + _CHUNK] = np.hstack([best, whitened.mean(axis=1)])
        return described

    def _whitened(self, patches: np.ndarray) -> np.ndarray:
        return unit(_product(patches.astype(np.float32) - self.mean, self.whitening))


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
    from scipy.sparse import csr_array

    rng, flat = np.random.default_rng(seed), patches.reshape(-1, patches.shape[-1])
    x = flat[np.sort(rng.permutation(len(flat))[:sample])].astype(np.float32)
    mean = _rounded(x.mean(axis=0))
    x = unit(x - mean)
    variance, axes = (part[..., -dimensions:] for part in np.linalg.eigh(x.T @ x / len(x)))
    whitening = _rounded(axes / np.sqrt(variance.clip(1e-4 * variance[-1] + 1e-9)))
    x = unit(x @ whitening)
    centres = x[rng.permutation(len(x))[:clusters]]
    for _ in range(iterations):
        nearest = (x @ centres.T).argmax(axis=1), np.arange(len(x))
        members = csr_array((np.ones(len(x), np.float32), nearest), shape=(len(centres), len(x)))
        centres = unit(members @ x)
    return PatchDictionary(mean, whitening, _rounded(centres))


def _product(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``x @ matrix`` as one matrix product, which is several times quicker than a stack of them."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _rounded(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float16).astype(np.float32)
