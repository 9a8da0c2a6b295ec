"""Where in an image a concept lies, judged by which clusters of patches give it away."""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.metrics.separation import auc

_MOST_CLUSTERS = 12
_NEARLY_THE_BEST = 0.85
_HIGH = 0.9  # the quantile that stands for a good match
_MOST_AREA = 0.3
_ECHO = 1 / 8  # of the evidence in the strongest piece


@dataclass(frozen=True)
class Regions:
    dictionary: PatchDictionary
    clusters: np.ndarray
    """(c,) those that tell the images with the concept from those without it."""
    levels: np.ndarray
    """(c,) midway between a good match in the images with it, and one in those without."""

    def evidence(self, patches: np.ndarray) -> np.ndarray:
        """(n, h, w) for ``patches`` (n, h, w, d). It is above 0 on the concept."""
        return (self.dictionary.matches(patches, self.clusters) - self.levels).max(axis=-1)

    def masks(self, patches: np.ndarray) -> np.ndarray:
        return masks_from(self.evidence(patches))


def masks_from(evidence: np.ndarray) -> np.ndarray:
    """(n, h, w) bool: the cells whose ``evidence`` is above 0, and their neighbours.

    No mask covers more than about a third of its image, so that the subject is left.
    """
    from scipy.ndimage import maximum_filter

    around = maximum_filter(np.array([*map(_without_echoes, evidence)]), size=(1, 3, 3))
    most = np.quantile(around, 1 - _MOST_AREA, axis=(1, 2), keepdims=True)
    return (around > 0) & (around >= most)


def _without_echoes(evidence: np.ndarray) -> np.ndarray:
    """(h, w). A vision transformer repeats a striking thing in a few lone cells elsewhere."""
    from scipy.ndimage import label

    pieces, _ = label(evidence > 0, np.ones((3, 3)))
    totals = np.bincount(pieces.ravel(), evidence.clip(0).ravel())
    return np.where(totals[pieces] >= _ECHO * totals.max(), evidence, 0)


def fit_regions(dictionary: PatchDictionary, matches: np.ndarray, shown: np.ndarray) -> Regions:
    """``matches`` (n, m) are the images' best matches with each cluster; ``shown`` is (n,) bool."""
    return regions_of(dictionary, matches, shown, _telling(matches, shown)[:_MOST_CLUSTERS])


def _telling(matches: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The clusters that tell the two sides apart nearly as well as any, the best first."""
    lead = auc(matches, shown[:, None])[0] - 0.5
    best = np.argsort(-lead, kind="stable")
    return best[lead[best] >= min(_NEARLY_THE_BEST * lead[best[0]], lead[best[0]])]


def regions_of(
    dictionary: PatchDictionary, matches: np.ndarray, shown: np.ndarray, clusters: np.ndarray
) -> Regions:
    """`fit_regions`, where the ``clusters`` (c,) that lie on the concept are known."""
    with_it = np.quantile(matches[shown][:, clusters], _HIGH, axis=0)
    without = np.quantile(matches[~shown][:, clusters], _HIGH, axis=0)
    return Regions(dictionary, clusters, (with_it + without) / 2)
