"""Tell probabilities from logits, and turn a column of either, as people write it, into numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.data.arrays import as_numbers

if TYPE_CHECKING:
    import pandas as pd

_FLOAT64_CELLS = 2**25  # a larger table is held as float32
_LARGEST_ZERO = 0.005  # what rounds to 0.00
_ENOUGH_CELLS = 30  # so many logits do not all fall between 0 and 1 by chance


def float_type(cells: int) -> type[np.floating]:
    return np.float64 if cells <= _FLOAT64_CELLS else np.float32


def as_logits(array: Any) -> np.ndarray:
    """(n, k) logits from logits, log-probabilities, probabilities or percentages.

    Probabilities become log-probabilities. An exact zero counts as half the smallest other value,
    which is the most that can have been rounded away. A row that holds NaN stays so.
    """
    values = as_numbers(array, "predictions")
    return to_logits(values.astype(float_type(values.size)))


def to_logits(values: np.ndarray) -> np.ndarray:
    """`as_logits`, overwriting ``values``."""
    if not values.size:
        return values
    if unit := probability_unit(values):
        values /= unit
        smallest = _least(values, above=0, at_most=2 * _LARGEST_ZERO)
        np.maximum(values, max(smallest / 2, np.finfo(values.dtype).tiny), out=values)
        values /= values.sum(axis=-1, keepdims=True)
        return np.log(values, out=values)
    lowest = _least(values, above=-np.inf, at_most=0)
    return np.maximum(values, lowest - 1, out=values)  # log(0), in saved log-probabilities


def _least(values: np.ndarray, *, above: float, at_most: float) -> float:
    """The smallest value over a bound, found in blocks so that no mask is as large as the table."""
    blocks = np.array_split(values, 1 + values.size // _FLOAT64_CELLS)
    return min(block.min(where=block > above, initial=at_most) for block in blocks)


def probability_unit(values: np.ndarray) -> int | None:
    """1 for probabilities, 100 for percentages, None for logits. Rounding is allowed for."""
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
