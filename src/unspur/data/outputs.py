"""Tell probabilities from logits, and turn a column of either, as people write it, into numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.data.arrays import as_numbers
from unspur.data.names import fold_name, rest_class
from unspur.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

_FLOAT64_CELLS = 2**25  # a larger table is held as float32
_LARGEST_ZERO = 0.005  # what rounds to 0.00
_ENOUGH_CELLS = 30  # so many logits do not all fall between 0 and 1 by chance
EXTREME = 100  # times the typical logit; past that, a value stands for infinity
_MASK = 999  # the smallest of the values that people write for a masked class


@dataclass(frozen=True)
class OutputLayout:
    """What a model's outputs mean, where their names do not say. A run decides it once."""

    order: list[str] | None = None  # the label of each unnamed column; by default, the classes
    given: bool = False  # whether the user gave that order
    target: str | None = None  # the label that is taken against the rest
    exclusive: list[str] | None = None  # labels, the target among them, of which an image has one
    probabilities: bool | None = None  # whether the training table held those, or else logits

    def unit_of(self, values: np.ndarray, looks_like: int | None) -> int | None:
        """As `probability_unit`, for (n, k) values. A few are read as the training table was."""
        is_telling = values.size >= _ENOUGH_CELLS or (values.shape[1] > 1 and len(values) > 2)
        if self.probabilities and not looks_like:
            return 1 if 0 <= values.min() <= values.max() <= 1 else None
        if self.probabilities is False and not is_telling:
            return None
        return looks_like

    def is_softmax(self, names: Sequence[str]) -> bool:
        """Whether outputs of these names compete, or else have a sigmoid each."""
        exclusive = set(map(fold_name, self.exclusive or ()))
        return len(names) > 1 and set(map(fold_name, names)) <= exclusive

    def column_of_target(self, names: Sequence[str]) -> int:
        assert self.target
        if self.target in names:
            return names.index(self.target)
        folded = [fold_name(name) for name in names]
        if fold_name(self.target) not in folded:
            raise InputError(
                f"The model has no output {self.target!r}. It has {some(names, 20)}. Give the "
                "data's names in the model's order with --model-classes."
            )
        return folded.index(fold_name(self.target))

    def separate(
        self, outputs: np.ndarray, names: Sequence[str]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """(n, 2) logits of the rest and the target, and each other label's probability (n,).

        ``outputs`` (n, len(names)) are probabilities or logits.
        """
        from scipy.special import expit, logsumexp, softmax

        assert self.target
        values = outputs.astype(np.float64)
        at = self.column_of_target(names)
        rest = rest_class(self.target)
        known = values[~np.isnan(values)]
        unit = 1 if ((known >= 0) & (known <= 1 + 1e-6)).all() else probability_unit(values)
        if unit := self.unit_of(values, unit):
            shares = values / unit
            logits = to_logits(np.stack([1 - shares[:, at], shares[:, at]], axis=1).clip(0, 1))
        else:
            values = clamp_extremes(values)
            if rest in names:
                against = values[:, names.index(rest)]
                shares = expit(values)
            elif not self.is_softmax(names):
                against = np.zeros(len(values))
                shares = expit(values)
            else:
                against = logsumexp(np.delete(values, at, axis=1), axis=1)
                shares = softmax(values, axis=1)
            logits = np.stack([against, values[:, at]], axis=1)
        others = {name: shares[:, i] for i, name in enumerate(names) if i != at and name != rest}
        return logits, others


def float_type(cells: int) -> type[np.floating]:
    return np.float64 if cells <= _FLOAT64_CELLS else np.float32


def as_logits(array: Any, layout: OutputLayout | None = None) -> np.ndarray:
    """(n, k) logits from logits, log-probabilities, probabilities or percentages.

    Probabilities become log-probabilities. An exact zero counts as half the smallest other value,
    which is the most that can have been rounded away. A row that holds NaN stays so.
    """
    values = as_numbers(array, "predictions")
    return to_logits(narrowed(values, float_type(values.size)), layout)


def narrowed(values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    """A copy as ``dtype``, in which a finite value stays finite."""
    with np.errstate(over="ignore"):
        copy = values.astype(dtype)
    if copy.dtype.itemsize < values.dtype.itemsize:
        copy[np.isposinf(copy) & np.isfinite(values)] = np.finfo(dtype).max
    return copy


def to_logits(values: np.ndarray, layout: OutputLayout | None = None) -> np.ndarray:
    """`as_logits`, overwriting ``values``."""
    if not values.size:
        return values
    unit = probability_unit(values)
    if layout:
        unit = layout.unit_of(values, unit)
    if unit:
        values /= unit
        smallest = _least(values, above=0, at_most=2 * _LARGEST_ZERO)
        np.maximum(values, max(smallest / 2, np.finfo(values.dtype).tiny), out=values)
        values /= values.sum(axis=-1, keepdims=True)
        return np.log(values, out=values)
    return clamp_extremes(values)


def are_log_probabilities(logits: np.ndarray) -> bool:
    """Whether (n, k) ``logits`` add up as those do that `to_logits` makes from probabilities."""
    some_rows = np.asarray(logits[:: 1 + len(logits) // 1000], np.float64).clip(max=1)
    return bool(np.median(np.abs(np.exp(some_rows).sum(axis=1) - 1)) < 1e-3)


def clamp_extremes(logits: np.ndarray) -> np.ndarray:
    """Bring ``-inf``, a mask such as -1e9, and 1e300 to just outside the range of the others.

    One such value would otherwise decide every mean and variance. Each row keeps its largest
    class. ``logits`` (n, k) is overwritten; NaN and ``+inf`` stay.
    """
    bound = min(EXTREME * _typical_size(logits), 1e15)
    np.maximum(logits, _least(logits, above=-bound, at_most=0) - 1, out=logits)
    rows = np.atleast_2d(logits)
    tops = np.fmax.reduce(rows, axis=1)
    high = np.flatnonzero((tops > bound) & (tops < np.inf))
    if len(high):
        ceiling = rows.max(where=rows <= bound, initial=0)
        clamped = np.minimum(rows[high], ceiling)
        clamped[rows[high] == tops[high, None]] += 1
        rows[high] = clamped
    return logits


def _typical_size(logits: np.ndarray) -> float:
    """How large these logits are, even if most classes are masked in every row."""
    rows = np.atleast_2d(logits)
    rows = rows[:: 1 + rows.size // 1_000_000]
    sizes = np.abs(rows)
    tops = np.abs(rows.max(axis=1))
    unmasked = [sizes[sizes < _MASK], tops[tops < 1e15]]
    medians = [float(np.quantile(part, 0.5, method="lower")) for part in unmasked if part.size]
    return max([1.0, *medians])


def _least(values: np.ndarray, *, above: float, at_most: float) -> float:
    """The smallest value over a bound, found in blocks so that no mask is as large as the table."""
    blocks = np.array_split(values, 1 + values.size // _FLOAT64_CELLS)
    return min(block.min(where=block > above, initial=at_most) for block in blocks)


def probability_unit(values: np.ndarray) -> int | None:
    """1 for probabilities, 100 for percentages, None for logits. Rounding is allowed for."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.atleast_1d(values.sum(axis=-1))
    usable = ~np.isnan(sums)
    if not usable.any() or values.min(axis=-1, keepdims=True)[usable].min() < -1e-6:
        return None
    top = values.max(axis=-1, keepdims=True)[usable].max()
    slack = min(0.005 * values.shape[-1] + 0.005, 0.1)
    for unit in (1, 100):
        if top <= unit * (1 + 1e-6) and np.median(np.abs(sums[usable] / unit - 1)) <= slack:
            return unit
    # One sigmoid per class, or only the top few probabilities kept.
    return 1 if 0 < top <= 1 and usable.sum() * values.shape[-1] >= _ENOUGH_CELLS else None


def from_one_column(values: np.ndarray) -> np.ndarray | None:
    """(n, 2) probabilities from those of the second class, (n,); None if they are not such."""
    known = values[~np.isnan(values)]
    if len(known) and 0 <= known.min() <= known.max() <= 1:
        return np.stack([1 - values, values], axis=1)
    return None


def parse_numbers(cells: pd.DataFrame) -> np.ndarray:
    """(rows, columns) float64, with NaN for a cell that is not a number.

    Decimal commas and per cent signs are understood. Outputs never need a thousands separator.
    """
    import pandas as pd
    import pyarrow as pa

    try:
        return cells.to_numpy(np.float64)
    except (TypeError, ValueError):
        text = pd.Series(cells.to_numpy(object).ravel()).astype("string[pyarrow]").str.strip()
    percent = text.str.endswith("%").to_numpy(bool, na_value=False)
    text = text.str.rstrip("% \xa0\u202f").str.replace(",", ".").str.replace("\u2212", "-")
    number = text.str.fullmatch(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|inf)")
    values = pa.array(text.where(number)).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(percent, values / 100, values).reshape(cells.shape)
