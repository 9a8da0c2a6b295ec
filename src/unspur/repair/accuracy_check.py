"""Compare a repair with the unrepaired model on real images that it did not learn from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unspur.experiments.answers import answers_as_if_new
from unspur.experiments.study import Study
from unspur.experiments.verdicts import LARGE
from unspur.metrics.accuracy import SMALLEST_CELL, Cells, split_into_cells
from unspur.metrics.paired import TAIL, Difference, mean_difference, mean_group_gain
from unspur.run.classifier import Classifier
from unspur.run.rows import Rows


@dataclass(frozen=True)
class ClassChange:
    """The share right, before and after, of some images of one class."""

    name: str
    before: float
    after: float
    gain: Difference


@dataclass(frozen=True, eq=False)
class RealImages:
    original: Classifier
    rows: Rows
    groups: np.ndarray
    """(n, s) for each concept, a name for whether a row shows it."""
    is_helped: np.ndarray
    """(n,) bool: a marked concept gave the model its answer, so a repair may lose it."""

    @classmethod
    def of(cls, original: Classifier, rows: Rows, studies: Sequence[Study]) -> RealImages:
        """``studies`` are of the marked concepts in the training images."""
        groups = [np.full(len(rows), "")]
        is_helped = np.zeros(len(rows), bool)
        for number, study in enumerate(studies):
            shown = study.shown_in(rows)
            if shown is not None:
                groups.append(np.where(shown, f"with {number}", f"without {number}"))
                is_helped |= study.gives_away[rows.y, shown.astype(int)]
        return cls(original, rows, np.stack(groups[1:] or groups, axis=1), is_helped)

    @property
    def is_new(self) -> bool:
        """Whether the unrepaired model, too, has never seen them."""
        return self.rows.training_index is None

    @cached_property
    def cells(self) -> Cells:
        return split_into_cells(self.rows.y, self.groups, SMALLEST_CELL)

    @cached_property
    def right_before(self) -> np.ndarray:
        return answers_as_if_new(self.original, self.rows) == self.rows.y

    def compare(self, repaired: Classifier) -> Comparison:
        right = answers_as_if_new(repaired, self.rows) == self.rows.y
        return Comparison(self, self.right_before, right)


@dataclass(frozen=True, eq=False)
class Comparison:
    images: RealImages
    before: np.ndarray
    """(n,) bool: which answers were right."""
    after: np.ndarray

    @cached_property
    def mean_group_gain(self) -> Difference:
        return mean_group_gain(self.after, self.before, self.images.cells, self.images.rows.units)

    @cached_property
    def mean_groups(self) -> tuple[float, float]:
        """The mean group accuracy before and after."""
        weights = self.images.cells.row_weights(len(self.after))
        return float(weights @ self.before), float(weights @ self.after)

    def by_class(self, among: np.ndarray) -> list[ClassChange]:
        """On the rows ``among`` (n,) bool, the largest loss first. The intervals hold together."""
        rows = self.images.rows
        labels = np.unique(rows.y[among])
        changes = []
        for label in labels:
            at = among & (rows.y == label)
            before = self.before[at]
            after = self.after[at]
            gain = mean_difference(
                after.astype(int) - before, rows.units[at], tail=TAIL / len(labels)
            )
            name = rows.context.classes[label]
            changes.append(ClassChange(name, before.mean(), after.mean(), gain))
        return sorted(changes, key=lambda change: change.gain.high)

    @cached_property
    def harm(self) -> str | None:
        """How accuracy fell by more than the noise; None if it held.

        Any training forgets some memorised answers, so on training images only a large fall counts.
        """
        least = 0.0 if self.images.is_new else -LARGE
        is_fair = ~self.images.is_helped
        for change in self.by_class(is_fair)[:1]:
            if change.gain.high < least:
                return f"{change.name!r} fell from {change.before:.0%} to {change.after:.0%} right"
        if is_fair.any() and self._gain_over(self.before, is_fair).high < least:
            before = self.before[is_fair].mean()
            return f"the share right fell from {before:.0%} to {self.after[is_fair].mean():.0%}"

        everywhere = np.ones(len(self.after), bool)
        chance = 1 / len(self.images.rows.context.classes)
        may_be_guessing = self._gain_over(~everywhere, everywhere).low <= chance
        if may_be_guessing and self._gain_over(self.before, everywhere).high < 0:
            return f"it got {self.after.mean():.0%} right, which a guess might too"
        return None

    def _gain_over(self, baseline: np.ndarray, among: np.ndarray) -> Difference:
        """With classes counted equally."""
        rows = self.images.rows
        cells = split_into_cells(rows.y[among], None)
        return mean_group_gain(self.after[among], baseline[among], cells, rows.units[among])
