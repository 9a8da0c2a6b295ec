"""Where each class lies among embeddings, and how its images spread around that."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Every class counts the same, whatever its size."""

    means: np.ndarray  # (k, d)
    within: np.ndarray  # (d, d) covariance inside a class

    @property
    def centre(self) -> np.ndarray:
        return self.means.mean(axis=0)

    @property
    def gaps(self) -> np.ndarray:
        return class_gaps(self.means)

    def spread(self, directions: np.ndarray) -> np.ndarray:
        """(m,) the deviation inside a class of the scores along ``directions`` (m, d)."""
        return np.sqrt(((directions @ self.within) * directions).sum(axis=1).clip(1e-18))


def balanced(y: np.ndarray, k: int) -> np.ndarray:
    """Row weights (n,) with mean 1 that give every class the same total."""
    counts = np.bincount(y, minlength=k)
    return len(y) / (np.count_nonzero(counts) * counts[y])


def unit_weights(units: np.ndarray) -> np.ndarray:
    """Row weights (n,) under which each unit, such as a patient, counts once."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return 1 / sizes[unit]


def class_sums(
    x: np.ndarray, y: np.ndarray, k: int, *, weights: np.ndarray | None = None
) -> np.ndarray:
    """(k, m) sums of ``x`` (n, m), with each row times its ``weights`` (n,)."""
    from scipy.sparse import csr_array

    weights = np.ones(len(y)) if weights is None else weights
    return csr_array((weights.astype(x.dtype), (y, np.arange(len(y)))), shape=(k, len(y))) @ x


def class_means(x: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """(k, m) means of ``x`` (n, m); zeros for a class with no rows."""
    return class_sums(x, y, k, weights=1 / np.bincount(y, minlength=k)[y])


def class_gaps(means: np.ndarray) -> np.ndarray:
    """(k, m) each class's mean less the mean of the other classes' means."""
    return (means - means.mean(axis=0)) * len(means) / (len(means) - 1)


def moments(z: np.ndarray, y: np.ndarray, k: int) -> Moments:
    means = class_means(z, y, k)
    row_scale = np.sqrt(balanced(y, k) / len(y)).astype(z.dtype)
    around = (z - means[y]) * row_scale[:, None]
    return Moments(means, around.T @ around)


def position_in_class(y: np.ndarray, order: np.ndarray) -> np.ndarray:
    """(n,) each row's place among its class's rows, when they are sorted by ``order`` (n,)."""
    by_class = np.lexsort((order, y))
    counts = np.bincount(y)
    places = np.empty(len(y), np.int64)
    places[by_class] = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def even_sample(y: np.ndarray, order: np.ndarray, most: int) -> np.ndarray:
    """Row numbers, at most ``most``, as even over classes as their sizes allow, in ``order``."""
    chosen = np.arange(len(y))
    if len(y) > most:
        places = position_in_class(y, order)
        chosen = np.flatnonzero(places < np.sort(places)[most])
    return chosen[np.argsort(order[chosen], kind="stable")]
