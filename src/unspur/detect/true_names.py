"""Whether a word of the default vocabulary is a true name for the images that score high on it.

A word can follow a class without being in its pictures: "birdhouse" rises with small birds, and
"wig" with long hair. But where the thing is really there, some place in the picture fits that word
better than any other word.
"""

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.concepts.subjects import patch_vectors
from unspur.run.rows import Rows

_IMAGES = 8


def can_check_names(rows: Rows) -> bool:
    """Only the default encoder's patches are known to be fine enough."""
    revision, _ = vocabulary.shipped()
    has_images = rows.data.embeddings is None and rows.can_be_edited
    return has_images and rows.context.encoder.spec.revision == revision


def patches_to_check(showing: Rows) -> np.ndarray:
    """(m, h, w, d) for a few of the images that are said to show a word."""
    return patch_vectors(showing.take(np.argsort(showing.keys, kind="stable")[:_IMAGES]))


def is_true_name(word: str, patches: np.ndarray) -> bool:
    """Whether it is the best word for one of the ``patches`` (m, h, w, d), in half the images."""
    _, shipped = vocabulary.shipped()
    words = vocabulary.phrases()
    vectors = np.array([shipped[one.lower()] for one in words])
    directions = unit(vectors - vectors.mean(axis=0))
    places = patches.reshape(-1, patches.shape[-1]).astype(np.float32)
    is_best = (places @ directions.T).argmax(axis=1) == words.index(word)
    return bool(is_best.reshape(len(patches), -1).any(axis=1).mean() >= 0.5)
