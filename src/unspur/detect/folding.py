"""Fold the concepts that pick out the same images into one card.

Everything that goes with a class correlates across classes, so that alone would fold a shortcut
into the real evidence. Two concepts are one thing only if they also rise together inside a class.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.concepts.moments import class_gaps
from unspur.detect.survey import Survey


@dataclass(frozen=True)
class Comparison:
    """Some concepts of a survey, each turned so that one class has more of it."""

    concepts: np.ndarray
    """(m,) their numbers in the survey."""
    inside: np.ndarray
    """(m, s) scores less their class's mean, of length 1."""
    presence: np.ndarray
    """(m, s) presence less its mean, of length 1."""
    gaps: np.ndarray
    """(m,) the class's mean score less the other classes', on the scale of ``inside``."""

    def likeness(self, at: int) -> np.ndarray:
        """(m,) from 0 to 1: how nearly each concept picks out the same images as the ``at``-th.

        It is the geometric mean of two correlations: of presence over all images, and of scores
        inside the classes.
        """
        overall, inside = self.presence @ self.presence[at], self.inside @ self.inside[at]
        # Two columns or formats that follow the classes exactly have nothing to differ in.
        is_constant = ~self.inside.any(axis=1)
        inside = np.where(is_constant & is_constant[at], 1, inside)
        return np.sqrt(overall.clip(0) * inside.clip(0))

    def explained_by(self, others: list[int]) -> np.ndarray:
        """(m,) the share of each concept's gap that its slopes on ``others`` account for.

        "Litter box" follows "cat" inside every class, and that slope predicts its whole gap.
        """
        basis = self.inside[others]
        slopes = np.linalg.lstsq(basis @ basis.T, basis @ self.inside.T)[0]
        return self.gaps[others] @ slopes / self.gaps.clip(1e-12)


def compare(found: Survey, c: int, concepts: np.ndarray, signs: np.ndarray) -> Comparison:
    """``signs`` (m,) are -1 for the ``concepts`` that class ``c`` lacks, and 1 for the rest."""
    signs = signs.astype(np.float32)[:, None]
    inside, presence = found.inside_classes(concepts), found.presence(concepts).astype(np.float32)
    size = np.abs(found.means[:, concepts]).max(axis=0)[:, None]
    inside[np.abs(inside) <= 1e-5 * size] = 0  # the rounding error of a class's mean
    presence -= presence.mean(axis=1, keepdims=True)
    gaps = class_gaps(found.means[:, concepts])[c] / np.linalg.norm(inside, axis=1).clip(1e-9)
    return Comparison(concepts, unit(inside) * signs, unit(presence) * signs, gaps * signs[:, 0])


def fold(
    compared: Comparison, most: int, *, same_images: float, explained: float | None = None
) -> list[list[int]]:
    """At most ``most`` groups of concept numbers. Earlier concepts come first and lead a group.

    With ``explained``, a concept is dropped once the leaders account for that share of its gap.
    """
    left = np.ones(len(compared.concepts), bool)
    leaders: list[int] = []
    groups = []
    while left.any() and len(groups) < most:
        leaders.append(int(left.argmax()))
        members = left & (compared.likeness(leaders[-1]) >= same_images)
        members[leaders[-1]] = True
        groups.append(compared.concepts[members].tolist())
        left &= ~members
        if explained is not None:
            left &= compared.explained_by(leaders) < explained
    return groups
