"""A concept from the user's table: ``column:age``, or one value, ``column:site=A``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts.concept import Concept, FieldConcept
from unspur.data.columns import read_column
from unspur.errors import InputError, some
from unspur.run.marks_file import COLUMN_PREFIX
from unspur.run.rows import Rows

if TYPE_CHECKING:
    from unspur.data.dataset import Data

MAX_COLUMN_VALUES = 200
_MOST_CODES = 10  # a column of numbers with no more values than this holds codes, not quantities


class Column(FieldConcept):
    PREFIX = COLUMN_PREFIX

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        data = (self.sources.training_rows() if rows is None else rows).data
        column, value = self._column_and_value(data)
        read = read_column(column, data.columns[column])
        values = sorted(set(read.text) - {""})
        if value is not None and value not in values:
            raise InputError(f"Column {column!r} has no value {value!r}. It has {some(values)}.")
        if value is not None or (len(values) > _MOST_CODES and read.numbers is not None):
            return [self]
        if len(values) > MAX_COLUMN_VALUES:
            raise InputError(
                f"Column {column!r} has {len(values):,} values and the limit is "
                f"{MAX_COLUMN_VALUES}. If it names patients or lots, pass it as --unit."
            )
        return self.with_values(values)

    def scores(self, rows: Rows) -> np.ndarray:
        column, value = self._column_and_value(rows.data)
        cells = rows.data.columns[column]
        if value is not None:
            return (cells == value).to_numpy()
        numbers = read_column(column, cells).numbers
        if numbers is None:
            raise InputError(
                f"Column {column!r} held numbers in training. Make it numbers here too."
            )
        return np.where(np.isnan(numbers), np.nanmedian(numbers), numbers)

    def missing(self, rows: Rows) -> np.ndarray:
        import pandas as pd

        return np.asarray(pd.isna(self.values(rows)))

    def values(self, rows: Rows) -> np.ndarray:
        """(n,) the whole column: floats for a quantity, else text. NaN or None where blank."""
        column, _ = self._column_and_value(rows.data)
        read = read_column(column, rows.data.columns[column])
        if read.numbers is not None and len(set(read.text) - {""}) > _MOST_CODES:
            return read.numbers
        return np.where(read.missing, np.array(None), read.text)

    def _column_and_value(self, data: Data) -> tuple[str, str | None]:
        """A column's own name may hold an equals sign."""
        name = self.name.removeprefix(self.PREFIX)
        column, equals, value = name.partition("=")
        if not equals or name in data.columns:
            check_column(data, name)
            return name, None
        check_column(data, column)
        return column, value


def check_column(data: Data, name: str) -> None:
    if name not in data.columns:
        found = f"It has {some(data.columns, 20)}" if len(data.columns.columns) else "It has none"
        raise InputError(f"The data has no column {name!r} besides path and label. {found}.")
