"""Which of a model's concepts show a phrase, and what to call them. Arrays only."""

import numpy as np

from unspur.concepts.directions import unit
from unspur.stats.ridge import solve_ridge

_RIDGE = 1.0
_FAINTEST_MATCH = 0.12
_SHARE_OF_BEST_NAME = 0.35
_SHARE_WITHOUT_CLASS_NAMES = 0.5
_LOOK_ALIKE = 0.6
_SAME_MEANING = 0.45


def translate(prototypes: np.ndarray, features: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Prototypes (m, c) as unit vectors in the encoder's text space, (m, d).

    ``features`` (p, c) and ``patches`` (p, d) describe the same cells of some images, as the
    backbone and as the encoder see them. A ridge regression between the two pools the evidence
    of every cell, so a prototype gets a meaning even if those images hardly show it.
    """
    features = features - features.mean(0)
    patches = patches - patches.mean(0)
    mapping = solve_ridge(features.T @ features, features.T @ patches, shrinkage=_RIDGE)
    return unit(prototypes @ mapping).astype(np.float32)


def prototypes_showing(
    phrase: np.ndarray, meanings: np.ndarray, classes: np.ndarray, named: np.ndarray
) -> np.ndarray:
    """Which prototypes show ``phrase`` (d,): (m,) bool. All vectors are centred and unit.

    A prototype that is more like one of the ``classes`` (c, d) is a part of that class, and stays.
    So does one that is much more like its own best name, whose similarity is ``named`` (m,).
    """
    match = meanings @ phrase
    rivals = classes[classes @ phrase < 0.999]
    share = _SHARE_OF_BEST_NAME if len(rivals) else _SHARE_WITHOUT_CLASS_NAMES
    floor = (meanings @ rivals.T).max(1, initial=_FAINTEST_MATCH)
    return match > np.maximum(floor, share * named)


def phrases_showing(phrase: np.ndarray, concepts: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Which text ``concepts`` (m, d) mean nearly ``phrase`` (d,), more than they mean a class."""
    rivals = classes[classes @ phrase < 0.999]
    return concepts @ phrase > (concepts @ rivals.T).max(1, initial=_SAME_MEANING)


def look_alikes(concept: int, meanings: np.ndarray, used: np.ndarray) -> np.ndarray:
    """``concept``, and those like it that the head does not use: (m,) bool.

    Nobody is shown the unused ones, and retraining would turn to them first.
    """
    alike = (meanings @ meanings[concept] > _LOOK_ALIKE) & ~used
    alike[concept] = True
    return alike
