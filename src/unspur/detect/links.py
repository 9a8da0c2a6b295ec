"""How closely each concept goes with each class, and how much that looks like an artefact."""

from dataclasses import dataclass

import numpy as np

from unspur.detect.survey import Survey
from unspur.detect.things import FEWEST_UNITS, PART_OF_A_CLASS

SHARP = 2.0
"""The `sharpness` inside a class from which a concept is plainly there or not."""


@dataclass(frozen=True)
class Links:
    """``m`` concepts and ``k`` classes. Each array is (k, m)."""

    strength: np.ndarray
    """Cohen's h; negative where the class lacks the concept."""
    in_part: np.ndarray
    """How sharply it divides the class's own images: 0 by degrees, and 1 at `SHARP`. It falls to 0
    again as the concept becomes as common elsewhere."""
    as_a_whole: np.ndarray
    """How sharply and completely it divides the class from the rest. The class's own evidence
    does that too, so 1 takes twice `SHARP`, and all of the class against none of the rest."""

    @classmethod
    def of(cls, found: Survey) -> "Links":
        elsewhere = found.shares_elsewhere(np.ones(len(found.shares)))
        strength = separation(found.shares, elsewhere)
        fewer_units = found.votes.units_on_the_rarer_side
        is_in_part = (found.shares <= PART_OF_A_CLASS) & (fewer_units.round() >= FEWEST_UNITS - 1)
        excess = (found.sharpness_in_class - 1) / (SHARP - 1)
        exclusiveness = 1 - elsewhere / found.shares.clip(1e-9)
        return cls(
            strength=strength,
            in_part=np.where(is_in_part & (strength > 0), excess * exclusiveness, 0),
            as_a_whole=found.sharpness / (2 * SHARP) * np.abs(strength) / np.pi,
        )

    @property
    def prominence(self) -> np.ndarray:
        """From 1 up, the concept is too sharp to be taken for real evidence."""
        return np.maximum(self.in_part, self.as_a_whole)


def separation(shares: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
    """(k, m) Cohen's h between each class's ``shares`` and the share ``elsewhere``.

    It runs from 0 to pi, which is all against none. A class that has a concept must also have that
    much more of it than most other classes, and one that lacks it that much less than all of them.
    So one class's object is not reported as missing from each of the others.
    """
    own = 2 * np.arcsin(np.sqrt(shares))
    rest = 2 * np.arcsin(np.sqrt(elsewhere))
    ordered = np.sort(np.where(np.isnan(own), rest, own), axis=0)
    median = ordered[(len(shares) - 1) // 2]
    second_lowest = ordered[1]
    more = np.minimum(own - rest, own - median).clip(min=0)
    less = np.maximum(own - rest, own - second_lowest).clip(max=0)
    return np.nan_to_num(more + less)
