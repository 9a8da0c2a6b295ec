"""The groups that an evaluation splits each class into: given, or estimated from the marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unspur.concepts.catalog import Catalog, score_concepts
from unspur.concepts.column import MAX_COLUMN_VALUES, check_column
from unspur.concepts.concept import Concept
from unspur.concepts.presence import level_of
from unspur.errors import InputError
from unspur.metrics.accuracy import SMALLEST_CELL, Cells, split_into_cells
from unspur.progress import log
from unspur.run.marks_file import Mark
from unspur.run.rows import Rows


@dataclass(frozen=True)
class Groups:
    source: Literal["column", "estimate", "classes"]
    names: np.ndarray | None = None
    """(n,), or (n, s) with one split for each marked concept."""

    def cells(self, y: np.ndarray, among: np.ndarray) -> Cells:
        """The cells of the rows in the mask ``among``."""
        names = None if self.names is None else self.names[among]
        return split_into_cells(y[among], names, SMALLEST_CELL)


def find_groups(rows: Rows, marks: Sequence[Mark], catalog: Catalog) -> Groups:
    """The training data's own ``group`` column is never read."""
    if rows.training_index is None:
        for name in rows.data.columns:
            if name.casefold() == "group":
                return Groups("column", rows.data.columns[name].to_numpy())
    splits = []
    for mark in {mark.concept: mark for mark in marks if not mark.accepted}.values():
        try:
            splits.append(_split(catalog.of_mark(mark), rows))
        except InputError as error:
            log.warning("Groups cannot be estimated for %r here. %s", mark.concept, error)
    return Groups("estimate", np.stack(splits, axis=1)) if splits else Groups("classes")


def rows_by_value(rows: Rows, column: str) -> dict[str, np.ndarray]:
    """The numbers of the rows with each of a column's values, in sorted order."""
    check_column(rows.data, column)
    values, codes = np.unique(rows.data.columns[column].to_numpy(), return_inverse=True)
    if len(values) > MAX_COLUMN_VALUES:
        raise InputError(
            f"Column {column!r} has {len(values):,} values and the limit is {MAX_COLUMN_VALUES}. "
            "Give --by a column of fewer, such as bands of age."
        )
    return {value: np.flatnonzero(codes == code) for code, value in enumerate(values)}


def _split(concept: Concept, rows: Rows) -> np.ndarray:
    """(n,) a group for each of a category's values; else with and without the concept."""
    values = concept.expand()
    scores = score_concepts(values, rows)
    if len(values) > 1:
        names = np.array([*(v.title() for v in values), f"other {concept.title()}"], object)
        return names[np.where(scores.max(axis=1) > 0.5, scores.argmax(axis=1), -1)]
    (concept,) = values
    level = level_of(concept)
    if np.isinf(level):
        raise InputError("The encoder cannot tell which images show it. `unspur teach` it first.")
    sides = [f"without {concept.title()}", f"with {concept.title()}"]
    if concept.is_quantity:
        sides = [concept.title(high=False), concept.title(high=True)]
    names = np.array([*sides, f"no value for {concept.title()}"], object)
    return names[np.where(concept.missing(rows), -1, scores[:, 0] > level)]
