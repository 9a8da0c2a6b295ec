"""One pass over the rows: how every concept is spread over the classes, and is that chance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from unspur.concepts.moments import class_gaps

Scorer = Callable[[np.ndarray], np.ndarray]
"""From (r,) row numbers to their (r, m) scores."""

TAIL = 0.1
_POOL, _CHUNK = 4000, 8192
_CLIP = 2.5  # in deviations, so that a few odd images cannot make a small class look significant


@dataclass(frozen=True)
class Survey:
    """``m`` concepts over ``k`` classes. The p-values are for one class and one concept."""

    means: np.ndarray  # (k, m)
    tails: np.ndarray  # (k, m) the mean of the highest `TAIL` of a class's scores
    within: np.ndarray  # (m,) the deviation inside a class
    is_binary: np.ndarray  # (m,)
    p_mean: np.ndarray  # (k, m) that the class's mean is this far from the rest's
    p_tail: np.ndarray  # (k, m) that the class has this many of the highest scores

    @property
    def gaps(self) -> np.ndarray:
        return class_gaps(self.means)


def survey(score: Scorer, y: np.ndarray, k: int, *, units: np.ndarray) -> Survey:
    """Rows with one value of ``units`` (n,), such as a patient's, count as one in the tests."""
    n, counts = len(y), np.bincount(y, minlength=k)
    order = np.argsort(units, kind="stable")
    pool = score(order[:: -(-n // _POOL)])
    centre, reach = pool.mean(axis=0), _CLIP * pool.std(axis=0) + 1e-12
    high = np.quantile(pool, 1 - max(TAIL / k, 0.0025), axis=0)
    means, squares, tails, clipped, clipped_squares, above = np.zeros((6, k, len(centre)))
    is_binary = np.ones(len(centre), bool)
    for c, rows in _chunks(y, order, k):
        x = score(rows)
        maybe = np.flatnonzero(is_binary)
        is_binary[maybe] = ((x[:, maybe] == 0) | (x[:, maybe] == 1)).all(axis=0)
        above[c] += (x > high).sum(axis=0)
        x = np.ascontiguousarray((x - centre).T)
        means[c] += x.sum(axis=1)
        squares[c] += np.einsum("mn,mn->m", x, x)
        top = int(len(rows) * (1 - TAIL))
        x.partition(top, axis=1)
        tails[c] += x[:, top:].mean(axis=1) * len(rows)
        x.clip(-reach[:, None], reach[:, None], out=x)
        clipped[c] += x.sum(axis=1)
        clipped_squares[c] += np.einsum("mn,mn->m", x, x)
    size = counts[:, None]
    means /= size
    within = np.sqrt((squares / size - means**2).mean(axis=0).clip(0))
    worth = len(np.unique(units)) / n
    p_mean = _mean_test(clipped, clipped_squares, size, worth)
    p_mean[:, is_binary] = _count_test(((means + centre) * size)[:, is_binary], size, worth)
    p_tail = _tail_test(above, size, worth)
    return Survey(means + centre, tails / size + centre, within, is_binary, p_mean, p_tail)


def _chunks(y: np.ndarray, order: np.ndarray, k: int) -> Iterator[tuple[int, np.ndarray]]:
    by_class = order[np.argsort(y[order], kind="stable")]
    for c, rows in enumerate(np.split(by_class, np.cumsum(np.bincount(y, minlength=k))[:-1])):
        parts = -(-len(rows) // _CHUNK)
        yield from ((c, rows[part::parts]) for part in range(parts))


def _mean_test(sums: np.ndarray, squares: np.ndarray, size: np.ndarray, worth: float) -> np.ndarray:
    """The normal approximation to shuffling the labels."""
    from scipy.special import ndtr

    n = size.sum()
    mean = sums.sum(axis=0) / n
    variance = (squares.sum(axis=0) / n - mean**2).clip(1e-24) * size * (n - size) / (n - 1)
    return 2 * ndtr(-np.abs(sums - size * mean) / np.sqrt(variance / worth))


def _count_test(ones: np.ndarray, size: np.ndarray, worth: float) -> np.ndarray:
    """Fisher's exact test."""
    from scipy.stats import hypergeom

    ones, size = np.rint(ones * worth), np.rint(size * worth).clip(1)
    chance = hypergeom(size.sum(), ones.sum(axis=0), size)
    return np.nan_to_num(2 * np.minimum(chance.cdf(ones), chance.sf(ones - 1)), nan=1).clip(max=1)


def _tail_test(above: np.ndarray, size: np.ndarray, worth: float) -> np.ndarray:
    """The binomial chance that the class draws this many of the rows above a common level."""
    from scipy.special import betainc

    rest = above.sum(axis=0) - above
    return betainc((above * worth).clip(1e-9), rest * worth + 1, size / size.sum())
