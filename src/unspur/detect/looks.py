"""Find looks: a way that whole pictures appear, such as a scanner's grain or a type of wafer.

Each class is a first guess at which images share a look, and so is each of its most exclusive
neighbourhoods. Self-training, which sees no label, then moves the guess to a division that the
pictures themselves bear out.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.concepts.image_features import Detector
from unspur.detect.self_training import SelfTraining
from unspur.detect.things import FEWEST_UNITS

_NEIGHBOURHOODS = 2  # for a class
_NEIGHBOURS = 2 * FEWEST_UNITS


@dataclass(frozen=True)
class Look:
    detector: Detector
    left_out: np.ndarray
    """(n,) the log-odds that each image shows it, judged without the image's own unit."""


def find_looks(features: np.ndarray, y: np.ndarray, units: np.ndarray) -> list[Look]:
    """The looks of ``n`` images with labels ``y``, from (n, f) whole-picture ``features``."""
    directions = unit(features - features.mean(axis=0))
    guesses = []
    for c in np.unique(y):
        guesses += [y == c, *_exclusive_neighbourhoods(directions, y == c, units)]
    trainer = SelfTraining(features, units)
    refined = trainer.refine(np.column_stack(guesses))
    log_odds = trainer.log_odds(refined)
    return [
        Look(trainer.detector(guess), scores)
        for guess, scores in zip(refined.T, log_odds.T, strict=True)
        if FEWEST_UNITS <= (scores > 0).sum() <= len(y) - FEWEST_UNITS
    ]


def _exclusive_neighbourhoods(
    directions: np.ndarray, is_own: np.ndarray, units: np.ndarray
) -> list[np.ndarray]:
    """(n,) bool each: images of the class that are far more like each other than like the rest."""
    own = np.flatnonzero(is_own)
    if min(len(own), (~is_own).sum()) <= _NEIGHBOURS:
        return []
    likeness = directions[own] @ directions.T
    likeness[units[own, None] == units] = -1
    neighbours = own[np.argsort(-likeness[:, own], axis=1, kind="stable")[:, :_NEIGHBOURS]]
    inside = np.take_along_axis(likeness, neighbours, axis=1).mean(axis=1)
    outside = np.sort(likeness[:, ~is_own], axis=1)[:, -_NEIGHBOURS:].mean(axis=1)
    found: list[np.ndarray] = []
    for at in np.argsort(outside - inside, kind="stable"):
        members = np.isin(np.arange(len(is_own)), [own[at], *neighbours[at]])
        if not any((members & earlier).any() for earlier in found):
            found.append(members)
        if len(found) == _NEIGHBOURHOODS:
            break
    return found
