"""How much evidence images hold when they come in units, such as patients.

Each unit's images share one vote. That is all that they are worth if they show a concept together
or not at all. They are worth more if it comes and goes inside the unit.
"""

from dataclasses import dataclass

import numpy as np

from unspur.stats.moments import class_sums

_TINY = 1e-9
_ROUNDING_ERROR = 1e-3  # of a sum of squares in single precision


@dataclass(frozen=True)
class UnitVotes:
    """``m`` concepts and ``k`` classes. Each array is (k, m), and is a sum over the units."""

    known: np.ndarray
    shown: np.ndarray
    """Of the share of each unit's images that show the concept."""
    squares: np.ndarray
    """Of the square of that share."""

    @property
    def units_on_the_rarer_side(self) -> np.ndarray:
        """(k, m) Kish's effective number of units with the concept, or without it if fewer."""
        absent = self.known - self.shown
        absent_squares = self.known - 2 * self.shown + self.squares
        with_it = self.shown**2 / self.squares.clip(_ROUNDING_ERROR)
        without_it = absent**2 / absent_squares.clip(_ROUNDING_ERROR)
        return np.minimum(with_it, without_it)

    def as_independent(
        self, concepts: np.ndarray, images: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`shown` and `known` for ``concepts``, as the independent images that they are worth.

        This is the correction of Rao and Scott (1992). The variance between units is taken over all
        classes, as if none differed. No unit is worth more than its ``images`` (k, m).
        """
        shown = self.shown[:, concepts]
        known = self.known[:, concepts]
        units = known.sum(axis=0).clip(_TINY)
        share = shown.sum(axis=0) / units
        between_units = self.squares[:, concepts].sum(axis=0) / units - share**2
        worth = share * (1 - share) / between_units.clip(_TINY)
        most = images[:, concepts] / known.clip(_TINY)
        worth = np.minimum(worth.clip(1), most)
        return worth * shown, worth * known


def count_votes(
    is_known: np.ndarray,
    is_shown: np.ndarray,
    y: np.ndarray,
    k: int,
    units: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """(3, k, m) the fields of `UnitVotes`, from (n, m) rows that have ``weights`` (n,) of a vote.

    The counts of several calls can be added. A unit that they divide is then worth less, not more.
    """
    known = is_known.astype(np.float32)
    shown = is_shown.astype(np.float32)
    _, first, cell = np.unique(np.c_[units, y], axis=0, return_index=True, return_inverse=True)
    squares = shown
    if len(first) < len(y):
        shares = class_sums(shown, cell, len(first)) / class_sums(known, cell, len(first)).clip(1)
        squares = shown * shares.astype(np.float32)[cell]
    return np.stack([class_sums(x, y, k, weights=weights) for x in (known, shown, squares)])
