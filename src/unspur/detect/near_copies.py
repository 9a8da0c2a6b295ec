"""Near copies: frames of one video, or one photograph saved, cropped or brightened twice."""

import numpy as np

from unspur.concepts.directions import unit

_GRID = 7
_SAME_LAYOUT = 0.6  # a cosine; different pictures of one traffic sign's design stay under it


def layouts(patches: np.ndarray) -> np.ndarray:
    """(n, f) what lies where in each image, on a coarse grid, from ``patches`` (n, h, w, r).

    The image's own mean is taken out, so that two pictures from one scanner are not alike.
    """
    pooled = patches - patches.mean(axis=(1, 2), keepdims=True)
    for axis in (1, 2):
        starts = np.unique(np.arange(_GRID) * patches.shape[axis] // _GRID)
        pooled = np.add.reduceat(pooled, starts, axis=axis)
    return pooled.reshape(len(patches), -1)


def with_copies_joined(units: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """``units`` (n,), where each near copy of an earlier image has joined that image's unit.

    ``layout`` (n, f) is `layouts`, less its mean over the data set.
    """
    directions = unit(layout)
    are_copies = directions @ directions.T >= _SAME_LAYOUT
    joined = units.copy()
    is_left = np.ones(len(units), bool)
    for row in range(len(units)):
        if is_left[row]:
            copies = is_left & are_copies[row]
            joined[np.isin(joined, joined[copies])] = joined[row]
            is_left &= ~copies
    return joined
