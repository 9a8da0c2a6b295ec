"""A concept in some labelled images: which of them show it, and which classes it goes with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from unspur.concepts.concept import Concept, FieldConcept
from unspur.concepts.presence import level_of, shown
from unspur.concepts.taught import is_plain_phrase, teaching_pool
from unspur.errors import InputError
from unspur.run.rows import Rows
from unspur.stats.moments import class_means, position_in_class

FEWEST_EXCEPTIONS = 6
"""With fewer, images of one class cannot be compared with and without a concept."""

_RARE_ROWS = 48


class Kind(IntEnum):
    """An image, by whether it shows the concept and whether its class is the concept's own."""

    OTHER_WITHOUT = 0
    OTHER_WITH = 1
    OWN_WITHOUT = 2
    OWN_WITH = 3


@dataclass(frozen=True, eq=False)
class Study:
    concept: Concept
    rows: Rows
    """Training rows, unless it was moved to others."""
    shown: np.ndarray
    """(n,) bool"""
    goes_with: np.ndarray
    """(k,) bool: the concept's own classes, which show it more than the others do."""

    @classmethod
    def of(cls, concept: Concept) -> Study:
        sample = teaching_pool(concept.sources)
        if isinstance(concept, FieldConcept):
            return cls._of_field(concept, sample)
        return cls._with_presence(concept, sample, shown(concept, sample))

    def shows(self, rows: Rows) -> np.ndarray:
        """(m,) bool for any pictures, edited or not, by the concept's own score."""
        # What was taught of a phrase may lean on its class, which an edit leaves as it is.
        words = self.concept.untaught
        is_worded = is_plain_phrase(self.concept) and np.isfinite(level_of(words))
        return shown(words if is_worded else self.concept, rows)

    def shown_in(self, rows: Rows) -> np.ndarray | None:
        """(m,) bool for other rows; None if they lack what the concept is read from."""
        try:
            return shown(self.concept, rows)
        except InputError:
            return None

    def moved_to(self, rows: Rows) -> Study | None:
        """On held-out ``rows``, with the classes that it goes with in training."""
        found = self.shown_in(rows)
        if found is None:
            return None
        moved = replace(self, rows=rows, shown=found).take(~self.concept.missing(rows))
        return moved if len(moved.rows) else None

    @cached_property
    def gives_away(self) -> np.ndarray:
        """(k, 2) bool: whether lacking it, or showing it, is twice as common in a class as in the
        others. A model that uses the concept gets help with such an image."""
        k = len(self.goes_with)
        shares = class_means(np.c_[~self.shown, self.shown].astype(float), self.rows.y, k)
        return shares > 2 * (shares.sum(axis=0) - shares) / (k - 1)

    def take(self, rows: np.ndarray) -> Study:
        return replace(self, rows=self.rows.take(rows), shown=self.shown[rows])

    @property
    def is_own_class(self) -> np.ndarray:
        """(n,) bool"""
        return self.goes_with[self.rows.y]

    @property
    def is_exception(self) -> np.ndarray:
        """(n,) bool: the rows that break the pattern."""
        return self.shown != self.is_own_class

    @cached_property
    def kinds(self) -> np.ndarray:
        """(n,) each row's `Kind`."""
        own = np.where(self.shown, Kind.OWN_WITH, Kind.OWN_WITHOUT)
        other = np.where(self.shown, Kind.OTHER_WITH, Kind.OTHER_WITHOUT)
        return np.where(self.is_own_class, own, other)

    def first(self, counts: Sequence[int]) -> Study:
        """At most so many rows of each `Kind`, from as many units and classes as there are."""
        rows = self.rows
        if not len(rows):
            return self
        _, unit = np.unique(np.c_[rows.units, self.kinds], axis=0, return_inverse=True)
        turn_in_unit = position_in_class(unit, rows.keys)
        by_unit = np.lexsort((rows.keys, turn_in_unit)).argsort()
        turn_in_class = position_in_class(rows.y * len(Kind) + self.kinds, by_unit)
        order = np.lexsort((rows.keys, turn_in_class, turn_in_unit))
        turn = position_in_class(self.kinds, order.argsort())
        is_taken = turn < np.asarray(counts)[self.kinds]
        return self.take(order[is_taken[order]])

    def inside_classes(self) -> Study | None:
        """The classes that have images with and without it; None if the exceptions are too few."""
        y = self.rows.y
        varies = np.isin(y, np.intersect1d(y[self.shown], y[~self.shown]))
        with_it = np.bincount(y[varies & self.shown], minlength=len(self.goes_with))
        without = np.bincount(y[varies & ~self.shown], minlength=len(self.goes_with))
        if np.minimum(with_it, without).sum() < FEWEST_EXCEPTIONS:
            return None
        return self.take(varies)

    @classmethod
    def _with_presence(cls, concept: Concept, rows: Rows, shown: np.ndarray) -> Study:
        k = len(rows.context.classes)
        shares = np.bincount(rows.y, shown, k) / np.bincount(rows.y, minlength=k).clip(1)
        goes_with = shares > (shares.min() + shares.max()) / 2
        goes_with[shares.argmax()] = True
        return cls(concept, rows, shown, goes_with)

    @classmethod
    def _of_field(cls, concept: Concept, sample: Rows) -> Study:
        """Every row has a value, so the ``sample`` is filled up with any kind that it lacks."""
        rows = concept.sources.training_rows()
        everything = cls._with_presence(concept, rows, shown(concept, rows))
        everything = everything.take(~concept.missing(rows))
        is_sampled = np.isin(everything.rows.keys, sample.keys)
        sampled_first = np.lexsort((everything.rows.keys, ~is_sampled)).argsort()
        is_needed = position_in_class(everything.kinds, sampled_first) < _RARE_ROWS
        chosen = np.flatnonzero(is_sampled | is_needed)
        in_order = chosen[np.argsort(everything.rows.keys[chosen], kind="stable")]
        return everything.take(in_order)
