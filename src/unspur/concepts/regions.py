"""Where in an image a concept lies, judged by which clusters of patches give it away."""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.metrics.separation import auc

_MOST_CLUSTERS = 12
_NEARLY_THE_BEST = 0.85
_HIGH = 0.9  # the quantile that stands for a good match
_MOST_AREA = 0.3
_IMAGES_TO_PLACE = 48


@dataclass(frozen=True)
class Regions:
    dictionary: PatchDictionary
    clusters: np.ndarray
    """(c,) those that tell the images with the concept from those without it."""
    levels: np.ndarray
    """(c,) midway between a good match in the images with it, and one in those without."""

    def evidence(self, patches: np.ndarray) -> np.ndarray:
        """(n, h, w) for ``patches`` (n, h, w, d). It is above 0 on the concept."""
        return (self.dictionary.matches(patches)[..., self.clusters] - self.levels).max(axis=-1)

    def masks(self, patches: np.ndarray) -> np.ndarray:
        """(n, h, w) bool: the cells with evidence and their neighbours, the strongest first.

        No mask covers more than about a third of its image, so that the subject is left.
        """
        from scipy.ndimage import maximum_filter

        around = maximum_filter(self.evidence(patches), size=(1, 3, 3))
        most = np.quantile(around, 1 - _MOST_AREA, axis=(1, 2), keepdims=True)
        return (around > 0) & (around >= most)

    def hold(self, cluster: int, patches: np.ndarray, shown: np.ndarray) -> bool:
        """Whether the best match of ``cluster`` mostly lies inside them, in the rows ``shown``."""
        patches = patches[np.flatnonzero(shown)[:_IMAGES_TO_PLACE]]
        best = self.dictionary.matches(patches)[..., cluster].reshape(len(patches), -1).argmax(1)
        inside = self.masks(patches).reshape(len(patches), -1)[np.arange(len(patches)), best]
        return bool(cluster in self.clusters or inside.mean() > 0.5)


def fit_regions(dictionary: PatchDictionary, matches: np.ndarray, shown: np.ndarray) -> Regions:
    """``matches`` (n, m) are the images' best matches with each cluster; ``shown`` is (n,) bool."""
    return _with_levels(dictionary, matches, shown, _telling(matches, shown)[:_MOST_CLUSTERS])


def regions_around(
    dictionary: PatchDictionary,
    patches: np.ndarray,
    matches: np.ndarray,
    shown: np.ndarray,
    seed: int,
) -> Regions:
    """`fit_regions`, with only the clusters that mostly lie on or beside the cluster ``seed``."""
    from scipy.ndimage import maximum_filter

    others = (telling := _telling(matches, shown))[telling != seed]
    found = dictionary.matches(patches[np.flatnonzero(shown)[:_IMAGES_TO_PLACE]])
    best_cells = found.reshape(len(found), -1, found.shape[-1]).argmax(axis=1)
    regions = _with_levels(dictionary, matches, shown, np.array([seed]))
    while True:
        on_it = (found[..., regions.clusters] > regions.levels).any(axis=-1)
        near = maximum_filter(on_it, size=(1, 3, 3)).reshape(len(found), -1)
        joins = np.take_along_axis(near, best_cells[:, others], axis=1).mean(axis=0) > 0.5
        if not joins.any():
            return regions
        regions = _with_levels(dictionary, matches, shown, np.r_[regions.clusters, others[joins]])
        others = others[~joins]


def _telling(matches: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The clusters that tell the two sides apart nearly as well as any, the best first."""
    lead = auc(matches, shown[:, None])[0] - 0.5
    best = np.argsort(-lead, kind="stable")
    return best[lead[best] >= min(_NEARLY_THE_BEST * lead[best[0]], lead[best[0]])]


def _with_levels(
    dictionary: PatchDictionary, matches: np.ndarray, shown: np.ndarray, clusters: np.ndarray
) -> Regions:
    sides = (matches[side if side.any() else ~side][:, clusters] for side in (shown, ~shown))
    with_it, without = (np.quantile(side, _HIGH, axis=0) for side in sides)
    return Regions(dictionary, clusters, (with_it + without) / 2)
