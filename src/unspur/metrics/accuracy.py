"""Accuracy overall, by class and by group, with 95% intervals.

Every interval is in closed form, so a score is the same each time and quick at any size. A share
gets Wilson's interval. The mean over cells combines the cells' intervals (Zou and Donner's MOVER).
The worst cell's interval allows for its having been picked as the worst. When rows come in units,
such as patients, each sample size shrinks by the design effect measured between units.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from unspur.errors import InputError
from unspur.metrics.separation import auroc

if TYPE_CHECKING:
    import pandas as pd

Interval = tuple[float, float]

_TAIL = 0.025
_CALIBRATION_BINS = 15

SMALLEST_CELL = 5
"""A smaller cell, given or estimated, is not judged: even all wrong, it could be a coin's luck."""


@dataclass(frozen=True, eq=False)
class Scores:
    """How well a model did. All figures are fractions; an abstention is an error.

    ``classes`` has the columns ``class, n, accuracy, low, high, auroc``, a row for each class that
    occurs. Its ``auroc`` is against the rest, and ``mean_auroc`` and ``balanced_accuracy`` are the
    means over its rows.

    ``groups`` has ``class, group, n, accuracy, low, high, judged``, a row for each cell that
    occurs. With no groups its cells are the classes, and ``group`` is empty. The mean and the worst
    group are over the cells that are ``judged``. ``confusion`` has ``class, predicted, n``, a row
    for each pair that occurs; ``predicted`` is empty for no answer.

    The last four fields are for two classes, of which the second is the positive one.
    ``diagnostics`` has ``group, n, sensitivity, specificity, auroc``, NaN where a group lacks a
    class. The intervals of sensitivity and specificity are those of the classes and the cells.
    """

    n: int
    unanswered: int
    accuracy: float
    accuracy_interval: Interval
    balanced_accuracy: float
    balanced_accuracy_interval: Interval
    mean_group: float
    mean_group_interval: Interval
    worst_group: float
    worst_group_interval: Interval
    calibration_error: float
    classes: pd.DataFrame
    groups: pd.DataFrame
    confusion: pd.DataFrame
    mean_auroc: float
    sensitivity: float | None = None
    specificity: float | None = None
    auroc: float | None = None
    diagnostics: pd.DataFrame | None = None

    def to_dict(self) -> dict[str, Any]:
        """The same as strict JSON: tables become lists of rows, and NaN becomes ``None``."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}


@dataclass(frozen=True)
class Cells:
    """The c (class, group) cells of some rows. A row is in one cell of each split: m pairs."""

    rows: np.ndarray
    """(m,)"""
    cell: np.ndarray
    """(m,)"""
    labels: np.ndarray
    """(c,) class indices."""
    groups: np.ndarray
    """(c,) names."""
    judged: np.ndarray
    """(c,) bool: whether a cell is large enough to count in the mean and the worst group."""

    def row_weights(self, n: int) -> np.ndarray:
        """(n,) whose product with the rows' correctness is the mean group accuracy."""
        share = self.judged / np.bincount(self.cell) / self.judged.sum()
        return np.bincount(self.rows, share[self.cell], n)


def split_into_cells(y: np.ndarray, groups: ArrayLike | None, smallest: int = 1) -> Cells:
    """``groups`` is (n,), or (n, s) for several splits whose groups have different names.

    A cell of fewer than ``smallest`` rows is not judged. A class with no larger cell is judged
    whole, as a cell whose group is empty.
    """
    splits = np.asarray([""] * len(y) if groups is None else groups, object).reshape(len(y), -1)
    rows = np.tile(np.arange(len(y)), splits.shape[1])
    group, names = _codes(splits.T.ravel())
    whole_class = len(names)  # the number of one more group
    group_count = len(names) + 1
    keys = y[rows].astype(np.int64) * group_count + group

    found, sizes = np.unique(keys, return_counts=True)
    classes_with_a_cell = found[sizes >= smallest] // group_count
    judged_whole = np.flatnonzero(~np.isin(y, classes_with_a_cell))
    keys = np.r_[keys, y[judged_whole].astype(np.int64) * group_count + whole_class]

    found, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    labels, group = np.divmod(found, group_count)
    judged = (sizes >= smallest) | (group == whole_class)
    return Cells(np.r_[rows, judged_whole], cell, labels, np.append(names, "")[group], judged)


def decide(probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The (n,) class indices for (n, k) probabilities, and -1 for a row of NaN.

    With a ``threshold``, the second of two classes is chosen where its probability reaches it.
    """
    probabilities = np.asarray(probabilities)
    if threshold is None:
        chosen = probabilities.argmax(axis=1)
    elif probabilities.shape[1] != 2:
        raise InputError("A threshold needs exactly two classes. Leave it out.")
    elif not 0 <= threshold <= 1:
        raise InputError(f"The threshold is {threshold}. Give a probability from 0 to 1.")
    else:
        chosen = (probabilities[:, 1] >= threshold).astype(np.intp)
    return np.where(np.isnan(probabilities).any(axis=1), -1, chosen)


def score(
    y: ArrayLike,
    probabilities: ArrayLike,
    classes: Sequence[str],
    *,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
    threshold: float | None = None,
    smallest_cell: int = 1,
) -> Scores:
    """Score (n, k) ``probabilities`` against (n,) indices ``y`` into ``classes``.

    A row of NaN is an abstention or an unreadable image. ``groups`` and ``smallest_cell`` are as
    in `split_into_cells`. Rows with the same ``units`` (n,) value are not taken as independent; a
    row whose unit is empty stands alone.
    """
    import pandas as pd

    y = np.asarray(y)
    probabilities = np.asarray(probabilities, dtype=np.float64)
    if not len(y):
        raise InputError("There are no rows to score. Give at least one labelled image.")
    if probabilities.shape != (len(y), len(classes)) or y.min() < 0 or y.max() >= len(classes):
        raise InputError("Give one label index and one probability per class for every row.")

    chosen = decide(probabilities, threshold)
    right = chosen == y
    unit = None if units is None else _unit_codes(units)
    cells = split_into_cells(y, groups, smallest_cell)
    label, labels = pd.factorize(y, sort=True)
    overall = _tally(right, np.zeros_like(y), unit)
    by_class = _tally(right, label, unit)
    by_cell = _tally(right[cells.rows], cells.cell, None if unit is None else unit[cells.rows])
    judged = by_cell.take(cells.judged)

    names = np.array([*classes, ""], dtype=object)
    cell_names = {"class": names[cells.labels], "group": cells.groups}
    pairs = pd.DataFrame({"class": y, "predicted": chosen}).value_counts().sort_index()
    confusion = {key: names[pairs.index.get_level_values(key)] for key in pairs.index.names}
    is_binary = len(classes) == 2
    ranked_by = np.ones_like(labels) if is_binary else labels  # two classes have one ranking
    aurocs = [auroc(y == c, probabilities[:, c]) for c in ranked_by]
    binary: dict[str, Any] = {}
    if is_binary:
        binary = _diagnose(y, probabilities[:, 1], right)
        binary["diagnostics"] = _diagnose_groups(y, probabilities[:, 1], right, cells)
    return Scores(
        n=len(y),
        unanswered=int((chosen < 0).sum()),
        accuracy=float(overall.share[0]),
        accuracy_interval=(float(overall.low()[0]), float(overall.high()[0])),
        balanced_accuracy=float(by_class.share.mean()),
        balanced_accuracy_interval=_mean_interval(by_class, right, split_into_cells(y, None), unit),
        mean_group=float(judged.share.mean()),
        mean_group_interval=_mean_interval(by_cell, right, cells, unit),
        worst_group=float(judged.share.min()),
        # Any cell could be the lowest by luck, so the upper ends must hold for all cells at once.
        worst_group_interval=(
            float(judged.low().min()),
            float(judged.high(_TAIL / len(judged.n)).min()),
        ),
        calibration_error=calibration_error(y, probabilities),
        classes=pd.DataFrame({"class": names[labels], **by_class.columns(), "auroc": aurocs}),
        groups=pd.DataFrame({**cell_names, **by_cell.columns(), "judged": cells.judged}),
        confusion=pd.DataFrame({**confusion, "n": pairs.values}),
        mean_auroc=float(np.mean(aurocs)),
        **binary,
    )


def calibration_error(y: np.ndarray, probabilities: np.ndarray) -> float:
    """The expected gap between the top probability and how often that class is right.

    Rows of NaN are left out, and the result is NaN if there are no others.
    """
    chosen = decide(probabilities)
    answered = np.flatnonzero(chosen >= 0)
    if not len(answered):
        return math.nan
    confidence = probabilities[answered, chosen[answered]]
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    right = (chosen == y)[answered].astype(confidence.dtype)
    gaps = np.bincount(bins, confidence - right)
    return float(np.abs(gaps).sum() / len(answered))


@dataclass(frozen=True)
class _Tally:
    """For each part of the data: its rows, the share right, and what they are worth as a sample."""

    n: np.ndarray
    share: np.ndarray
    effective_n: np.ndarray

    def take(self, parts: np.ndarray) -> _Tally:
        return _Tally(self.n[parts], self.share[parts], self.effective_n[parts])

    def low(self) -> np.ndarray:
        return np.clip(self._wilson(NormalDist().inv_cdf(_TAIL)), 0, self.share)

    def high(self, tail: float = _TAIL) -> np.ndarray:
        return np.clip(self._wilson(NormalDist().inv_cdf(1 - tail)), self.share, 1)

    def columns(self) -> dict[str, np.ndarray]:
        return {"n": self.n, "accuracy": self.share, "low": self.low(), "high": self.high()}

    def _wilson(self, z: float) -> np.ndarray:
        p = self.share
        n = self.effective_n
        spread = z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
        return (p + z**2 / (2 * n) + spread) / (1 + z**2 / n)


def _tally(right: np.ndarray, part: np.ndarray, unit: np.ndarray | None) -> _Tally:
    n = np.bincount(part)
    share = np.bincount(part, right) / n
    if unit is None:
        return _Tally(n, share, n)

    from scipy.special import stdtrit

    pair, owner = _pairs(part, unit)
    count = np.bincount(owner)
    variance = np.bincount(owner, np.bincount(pair, right - share[part]) ** 2) / n**2
    # Korn and Graubard's effective size, which allows for a variance measured on few units.
    few = (NormalDist().inv_cdf(_TAIL) / stdtrit(np.maximum(count - 1, 1), _TAIL)) ** 2
    few *= (count - 1) / count
    measured = np.divide(share * (1 - share), variance, np.zeros(len(n)), where=variance > 1e-20)
    # If no variance shows, assume the worst: that a unit's rows are all right or all wrong.
    fewest = n**2 / np.bincount(owner, np.bincount(pair) ** 2)
    return _Tally(n, share, np.clip(measured * few, fewest, n))


def _mean_interval(
    tally: _Tally, right: np.ndarray, split: Cells, unit: np.ndarray | None
) -> Interval:
    rows = split.rows
    cell = split.cell
    cells = tally.take(split.judged)
    # A row or a unit that is in several cells moves them together.
    owner = rows if unit is None else unit[rows]
    residual = (right[rows] - tally.share[cell]) / tally.n[cell]
    residual[~split.judged[cell]] = 0
    pair, _ = _pairs(cell, owner)
    apart = np.linalg.norm(np.bincount(pair, residual))
    together = np.linalg.norm(np.bincount(owner, residual))
    widening = max(1.0, float(together / apart)) if apart > 1e-10 else 1.0
    scale = widening / len(cells.n)
    mean = float(cells.share.mean())
    below = scale * float(np.linalg.norm(cells.share - cells.low()))
    above = scale * float(np.linalg.norm(cells.high() - cells.share))
    return max(mean - below, 0.0), min(mean + above, 1.0)


def _pairs(part: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the (part, unit) pairs that occur: each row's pair, and each pair's part."""
    units = int(unit.max()) + 1
    keys, pair = np.unique(part.astype(np.int64) * units + unit, return_inverse=True)
    return pair, keys // units


def _diagnose(y: np.ndarray, probability: np.ndarray, right: np.ndarray) -> dict[str, float]:
    positive = y == 1
    return {
        "sensitivity": _ratio(right[positive].sum(), int(positive.sum())),
        "specificity": _ratio(right[~positive].sum(), int((~positive).sum())),
        "auroc": auroc(positive, probability),
    }


def _diagnose_groups(
    y: np.ndarray, probability: np.ndarray, right: np.ndarray, cells: Cells
) -> pd.DataFrame:
    import pandas as pd

    group_of_cell, names = _codes(cells.groups)
    group = group_of_cell[cells.cell]
    in_order = cells.rows[np.argsort(group, kind="stable")]
    members = np.split(in_order, np.cumsum(np.bincount(group))[:-1])
    return pd.DataFrame(
        {"group": name, "n": len(rows), **_diagnose(y[rows], probability[rows], right[rows])}
        for name, rows in zip(names, members, strict=True)
    )


def _ratio(count: float, total: int) -> float:
    return float(count / total) if total else math.nan


def _codes(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into the sorted distinct values, as text. A missing value is empty."""
    import pandas as pd

    codes, names = pd.factorize(pd.Series(values, dtype="string").fillna(""), sort=True)
    return codes, np.asarray(names, dtype=object)


def _unit_codes(units: ArrayLike) -> np.ndarray:
    codes, names = _codes(units)
    return np.where((names == "")[codes], len(names) + np.arange(len(codes)), codes)


def _plain(value: Any) -> Any:
    if hasattr(value, "columns"):
        return [{key: _plain(v) for key, v in row.items()} for row in value.to_dict("records")]
    if isinstance(value, tuple):
        return list(value)
    return None if isinstance(value, float) and math.isnan(value) else value
