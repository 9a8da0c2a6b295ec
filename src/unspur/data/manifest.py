"""Pick the images, the labels and the other columns out of a table."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unspur.data.paths import resolve
from unspur.data.stored import holds_image, store, store_folder
from unspur.data.tables import Table
from unspur.errors import InputError, some

_NESTED = (list, tuple, set, dict, np.ndarray)
_DECIMAL_COMMA = re.compile(r"(?:[+-]?\d+(?:,\d+)?)?")


@dataclass(frozen=True)
class Manifest:
    """A table's rows. ``labels`` has "" where a row has none; ``places`` is for `Table.where`."""

    paths: list[str]
    files: list[str]
    labels: list[str] | None
    columns: pd.DataFrame
    places: np.ndarray


def read_manifest(
    table: Table,
    *,
    labelled: bool,
    path_column: str | None,
    label_column: str | None,
    needs_images: bool,
) -> Manifest:
    """Read every row. A row with no path of its own (an embedded image) is named by its number."""
    head = next(table.batches(), None)
    if head is None:
        raise InputError(f"{table.title} has no rows. It needs column names, then a row per image.")
    embedded = [i for i in head if any(map(holds_image, _sample(head[i])))]
    path_at, image_at = _image_columns(table, embedded, path_column, needs_images)
    label_at = _label_column(table, head, label_column) if labelled else None
    others = [
        i
        for i, name in enumerate(table.names)
        if name and i not in (path_at, label_at, *embedded) and not _is_nested(head[i])
    ]

    cells: dict[int, list[str]] = {i: [] for i in (path_at, label_at, *others) if i is not None}
    places: list[np.ndarray] = []
    images: list[tuple[str, str]] = []
    for batch in table.batches():
        places.append(batch.index.to_numpy())
        for i, column in cells.items():
            text = table.text(batch[i])
            column.extend(text if i == path_at else _shared(text, table, i))
        if image_at is not None:
            folder = store_folder()
            images.extend(store(cell, folder) for cell in batch[image_at])
    place = np.concatenate(places)

    paths = cells[path_at] if path_at is not None else _names(images, len(place))
    if bad := [at for at, path in zip(place, paths, strict=True) if not path or "\0" in path]:
        raise InputError(
            f"{table.title} has no usable path on {table.where(bad)}. Fill it in or delete the row."
        )
    if image_at is not None:
        linked = resolve((name for name, _ in images), table.folder)
        files = [file or link for (_, file), link in zip(images, linked, strict=True)]
    else:
        files = [""] * len(paths) if path_at is None else resolve(paths, table.folder)

    columns: dict[str, list[str]] = {}
    for i in others:
        name = table.names[i]
        name = name.lower() if name.lower() == "group" and "group" not in table.names else name
        columns[f"{name} ({i + 1})" if name in columns else name] = _with_points(cells[i], table)
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(paths)), dtype=str)
    return Manifest(paths, files, None if label_at is None else cells[label_at], frame, place)


def _image_columns(
    table: Table, embedded: list[int], path_column: str | None, needed: bool
) -> tuple[int | None, int | None]:
    """The column of paths and the column of embedded images; a table may have either or both."""
    at = table.find(path_column or "path")
    if at in embedded:
        return None, at
    if len(embedded) == 1 and not path_column:
        return at, embedded[0]
    if at is None and (needed or path_column):
        raise InputError(
            f"{table.title} has no {path_column or 'path'!r} column. Its columns are "
            f"{some(table.names, 20)}. Name the one that holds the images with --path-column."
        )
    return at, None


def _label_column(table: Table, head: pd.DataFrame, label_column: str | None) -> int:
    at = table.find(label_column or "label")
    if at is None and not label_column and len(table.class_names) == 1:
        at = table.find(*table.class_names)
    if at is None:
        raise InputError(
            f"{table.title} has no {label_column or 'label'!r} column. Its columns are "
            f"{some(table.names, 20)}. Name one with --label-column; with several labels per "
            "image, make one run per label column."
        )
    if _is_nested(head[at]):
        raise InputError(
            f"{table.title} has several labels per image in {table.names[at]!r}. Give each label "
            "a column, and make one run per label column with --label-column."
        )
    return at


def _sample(column: pd.Series) -> list[object]:
    return column.head(100).tolist()


def _is_nested(column: pd.Series) -> bool:
    return any(isinstance(cell, _NESTED) for cell in _sample(column))


def _shared(cells: list[str], table: Table, at: int) -> list[str]:
    """Turn codes into their names, and let equal cells share one string."""
    names = table.class_names.get(table.names[at])
    known = {"-1": "", **{str(code): name for code, name in enumerate(names)}} if names else {}
    return [known.setdefault(cell, cell) for cell in cells]


def _names(images: list[tuple[str, str]], count: int) -> list[str]:
    """The names that came with embedded images, if they tell them apart; else row numbers."""
    names = [name for name, _ in images]
    distinct = names and all(names) and len(set(names)) == len(set(images))
    return names if distinct else [str(row) for row in range(count)]


def _with_points(cells: list[str], table: Table) -> list[str]:
    """A file with semicolons writes 3.5 as 3,5."""
    if table.delimiter in (";", "\t") and all(map(_DECIMAL_COMMA.fullmatch, cells)):
        return [cell.replace(",", ".") for cell in cells]
    return cells
