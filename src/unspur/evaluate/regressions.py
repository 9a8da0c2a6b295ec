"""On which groups a new version of a model is clearly worse than the current one."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unspur.evaluate.comparison import WORTHWHILE_GAIN
from unspur.evaluate.groups import Groups
from unspur.metrics.accuracy import Cells
from unspur.metrics.paired import TAIL, Difference, mean_difference, mean_group_gain
from unspur.run.rows import Rows


@dataclass(frozen=True)
class GroupResult:
    """Two models' accuracies on one group, or their means over several."""

    class_name: str | None
    """None for the mean over every class."""
    group: str | None
    """None for a mean over groups; empty where the whole class is one group."""
    n: int
    current: float
    new: float
    gain: Difference
    result: Literal["ok", "worse", "too few", "evened out"]
    """``evened out`` is a clear loss of what the current model may owe to a marked concept."""

    @property
    def name(self) -> str:
        if self.class_name is None:
            return "mean group"
        if self.group is None:
            return f"{self.class_name}, mean group"
        return f"{self.class_name} / {self.group}" if self.group else self.class_name


def compare_groups(
    rows: Rows, groups: Groups, answers: np.ndarray, before: np.ndarray, *, is_unrepaired: bool
) -> list[GroupResult]:
    """The mean group, the mean of each class that has several groups, and then each group.

    ``answers`` and those ``before`` are (n,) classes. The means show a loss that is too small to be
    clear in any one group. All intervals but the first have Bonferroni's correction.

    A model that ``is_unrepaired`` gains on some groups what a shortcut costs it on others. So a
    group must be clearly below that model's weakest of the same class, and a class must lose in F1
    too, which counts the other images that were given its name.
    """
    right = answers == rows.y
    was_right = before == rows.y
    classes = rows.context.classes
    everything = np.ones(len(rows), bool)
    cells = groups.cells(rows.y, everything)
    split_classes = np.flatnonzero(np.bincount(cells.labels[cells.judged]) > 1)
    tail = TAIL / (cells.judged.sum() + len(split_classes))

    def mean_over(among: np.ndarray, class_name: str | None, tail: float) -> GroupResult:
        own = groups.cells(rows.y, among)
        weights = own.row_weights(int(among.sum()))
        gain = mean_group_gain(right[among], was_right[among], own, rows.units[among], tail=tail)
        current = float(weights @ was_right[among])
        new = float(weights @ right[among])
        return GroupResult(class_name, None, len(weights), current, new, gain, _judged(gain))

    found = [mean_over(everything, None, TAIL)]
    for c in split_classes:
        one = mean_over(rows.y == c, classes[c], tail)
        f1_held = _f1(rows.y == c, answers == c) >= _f1(rows.y == c, before == c)
        if one.result == "worse" and is_unrepaired and f1_held:
            one = replace(one, result="evened out")
        found.append(one)
    gains = right.astype(int) - was_right
    current = _accuracies(was_right, cells)
    new = _accuracies(right, cells)
    for cell, label in enumerate(cells.labels):
        at = cells.rows[cells.cell == cell]
        gain = mean_difference(gains[at], rows.units[at], tail=tail)
        names = classes[label], cells.groups[cell]
        one = GroupResult(*names, len(at), current[cell], new[cell], gain, _judged(gain))
        weakest = np.min(current, where=cells.judged & (cells.labels == label), initial=1)
        if not cells.judged[cell] or not _could_be_worse(rows.units[at], tail):
            one = replace(one, result="too few")
        elif one.result == "worse" and is_unrepaired and one.current > weakest:
            above_weakest = mean_difference(right[at] - weakest, rows.units[at], tail=tail)
            if _judged(above_weakest) == "ok":
                one = replace(one, result="evened out")
        found.append(one)
    return found


def _judged(gain: Difference) -> Literal["ok", "worse"]:
    """Any retraining differs a little, and enough images would show that."""
    return "worse" if gain.high < -WORTHWHILE_GAIN else "ok"


def _could_be_worse(units: np.ndarray, tail: float) -> bool:
    """Whether these rows are enough to show the loss of every one of them."""
    return _judged(mean_difference(np.full(len(units), -1), units, tail=tail)) == "worse"


def _f1(is_class: np.ndarray, is_answer: np.ndarray) -> float:
    return float(2 * (is_class & is_answer).sum() / (is_class.sum() + is_answer.sum()))


def _accuracies(right: np.ndarray, cells: Cells) -> list[float]:
    return (np.bincount(cells.cell, right[cells.rows]) / np.bincount(cells.cell)).tolist()
