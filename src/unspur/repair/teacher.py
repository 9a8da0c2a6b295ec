"""What a fine-tuned model should answer for each training image.

A model has learned a class from those of its images that the shortcut did not give away. Where
they are most of the class, the model is its own best teacher: it should answer with the concept as
it does without. Any other class is relearned, from the labels or the encoder.
"""

import numpy as np

from unspur.repair.edits import Edits
from unspur.repair.training_set import TrainingSet
from unspur.stats.moments import class_means
from unspur.stats.softmax_regression import log_softmax

_SURE = 0.9


def classes_to_relearn(data: TrainingSet, wanted: np.ndarray, edits: Edits) -> np.ndarray:
    """(k,) bool, for the marked concepts that are ``wanted`` (s,).

    They are the classes that mostly show one, and those that go with one that no edit puts in.
    """
    put_in = {name: edit.has_it for edit in edits.changes for name in edit.concepts}
    relearned = np.zeros(data.k, bool)
    for j in np.flatnonzero(wanted):
        name = data.marked.names[j]
        shown = data.marked.shown[:, j]
        has_it = put_in.get(name, shown != (shown.mean() > 0.5))
        shares = class_means(has_it[:, None].astype(float), data.y, data.k)[:, 0]
        goes_with = shares > (shares.min() + shares.max()) / 2
        relearned |= goes_with & ((shares > 0.5) | (name not in put_in))
    return relearned


def from_labels(y: np.ndarray, k: int) -> np.ndarray:
    """(n, k) logits that give each label most of the probability."""
    return np.log(np.where(np.arange(k) == y[:, None], _SURE, (1 - _SURE) / (k - 1)))


def combined(own: np.ndarray, taught: np.ndarray, relearned: np.ndarray) -> np.ndarray:
    """(n, k) logits from the model's ``own`` and those that it is ``taught``, which are (n, k) too.

    The second give the chance of each ``relearned`` (k,) class. The model shares out the rest.
    """
    from scipy.special import logsumexp

    targets = log_softmax(taught.astype(np.float64))
    kept = ~relearned
    if kept.any():
        rest = logsumexp(targets[:, kept], axis=1, keepdims=True)
        targets[:, kept] = rest + log_softmax(own[:, kept].astype(np.float64))
    return targets
