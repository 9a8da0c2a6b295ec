"""Fold the concepts that pick out the same images into one card.

Everything that goes with a class correlates across classes, so that alone would fold a shortcut
into the real evidence. Two concepts are one thing only if they also rise together inside a class.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.detect.survey import Survey
from unspur.stats.moments import class_gaps


@dataclass(frozen=True)
class Comparison:
    """Some concepts of a survey, each turned so that one class has more of it."""

    concepts: np.ndarray
    """(m,) their numbers in the survey."""
    inside: np.ndarray
    """(m, s) scores less their class's mean, of length 1."""
    presence: np.ndarray
    """(m, s) presence less its mean, of length 1."""

    def likeness(self, at: int) -> np.ndarray:
        """(m,) from 0 to 1: how nearly each concept picks out the same images as the ``at``-th.

        It is the geometric mean of two correlations: of presence over all images, and of scores
        inside the classes.
        """
        overall = self.presence @ self.presence[at]
        inside = self.inside @ self.inside[at]
        # Two columns or formats that follow the classes exactly have nothing to differ in.
        is_constant = np.count_nonzero(self.inside, axis=1) == 0
        inside = np.where(is_constant & is_constant[at], 1, inside)
        return np.sqrt(overall.clip(0) * inside.clip(0))


def compare(found: Survey, concepts: np.ndarray, signs: np.ndarray) -> Comparison:
    """``signs`` (m,) are -1 for the ``concepts`` that the class lacks, and 1 for the rest."""
    signs = signs.astype(np.float32)[:, None]
    inside = found.inside_classes(concepts)
    presence = found.presence(concepts).astype(np.float32)
    presence -= presence.mean(axis=1, keepdims=True)
    return Comparison(concepts, unit(inside) * signs, unit(presence) * signs)


def explained_share(found: Survey, c: int, concept: int, others: list[int]) -> float:
    """The share of a concept's gap for class ``c`` that its slopes on ``others`` account for.

    Sharpness follows forest inside every class of birds, and that slope predicts its whole gap.
    """
    concepts = np.array([*others, concept])
    inside = found.inside_classes(concepts)
    size = np.linalg.norm(inside, axis=1).clip(1e-9)
    inside = inside / size[:, None]
    gaps = class_gaps(found.means[:, concepts])[c] / size
    slopes = np.linalg.lstsq(inside[:-1].T, inside[-1])[0]
    return float(gaps[:-1] @ slopes / gaps[-1]) if gaps[-1] else 1.0


def fold(
    compared: Comparison,
    same_images: float,
    most: int | None = None,
    *,
    apart: np.ndarray | None = None,
) -> list[list[int]]:
    """Groups of concept numbers, at most ``most``. Earlier concepts come first and lead a group.

    No group has two of the concepts that are ``apart`` (m,).
    """
    left = np.ones(len(compared.concepts), bool)
    groups: list[list[int]] = []
    while left.any() and len(groups) != most:
        leader = int(left.argmax())
        members = left & (compared.likeness(leader) >= same_images)
        members[leader] = True
        if apart is not None:
            members[np.flatnonzero(members & apart)[1:]] = False
        groups.append(compared.concepts[members].tolist())
        left &= ~members
    return groups
