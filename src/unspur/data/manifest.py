"""Pick the images out of a table, and read its other columns as text."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unspur.data.columns import with_decimal_points
from unspur.data.folders import SUFFIXES
from unspur.data.locate import ImageFinder, NoImages
from unspur.data.names import PATH_COLUMNS, fold_name
from unspur.data.paths import resolve
from unspur.data.reading import Reading
from unspur.data.stored import holds_image, store, store_folder
from unspur.data.tables import Table, as_text
from unspur.errors import InputError, some

_NESTED = (list, tuple, set, dict, np.ndarray)
_ID_COLUMN = re.compile(r"(?:.* )?(?:id|uid|name|image|img|file|path)(?: .*)?|image ?id")


@dataclass(frozen=True)
class Manifest:
    """A table's rows. ``places`` is for `Table.where`."""

    paths: list[str]
    files: list[str]
    columns: pd.DataFrame
    places: np.ndarray
    path_column: str | None


def read_manifest(table: Table, reading: Reading, *, needs_images: bool) -> Manifest:
    """Read every row. A row with no path of its own (an embedded image) is named by its number."""
    head = next(table.batches(), None)
    if head is None:
        raise InputError(f"{table.title} has no rows. It needs column names, then a row per image.")
    finder = ImageFinder(table.folder, reading, table.file.stem if table.file else "")
    embedded = [i for i in head if any(map(holds_image, _sample(head[i])))]
    path_at, image_at = _image_columns(table, embedded, reading.path_column)
    if path_at is None and image_at is None and (needs_images or reading.path_column):
        path_at = _column_of_ids(table, head, finder, reading.path_column)
    label_at = table.find(reading.label_column or "label")  # refuses two of that name
    lists = [i for i in head if _is_nested(head[i])]
    others = [
        i
        for i, name in enumerate(table.names)
        if name and i not in (path_at, *embedded) and (i not in lists or _lists_labels(head[i]))
    ]

    cells: dict[int, list[str]] = {i: [] for i in (path_at, *others) if i is not None}
    places: list[np.ndarray] = []
    images: list[tuple[str, str]] = []
    for batch in table.batches():
        places.append(batch.index.to_numpy())
        for i, column in cells.items():
            if i in lists and i != path_at:
                column.extend(_listed(batch[i].tolist(), table.class_names.get(table.names[i])))
            else:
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
    elif path_at is None:
        files = [""] * len(paths)
    elif needs_images or reading.images:
        files = finder.locate(paths, table.title)
    else:
        files = resolve(paths, table.folder)

    columns: dict[str, list[str]] = {}
    for i in others:
        name = table.names[i]
        name = name.lower() if name.lower() == "group" and "group" not in table.names else name
        has_commas = table.delimiter in (";", "\t") and i != label_at
        text = with_decimal_points(cells[i]) if has_commas else cells[i]
        columns[f"{name} ({i + 1})" if name in columns else name] = text
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(paths)), dtype=str)
    return Manifest(paths, files, frame, place, None if path_at is None else table.names[path_at])


def _image_columns(
    table: Table, embedded: list[int], path_column: str | None
) -> tuple[int | None, int | None]:
    """The column of paths and the column of embedded images; a table may have either or both."""
    at = table.find(path_column or "path")
    if at in embedded:
        return None, at
    return at, embedded[0] if len(embedded) == 1 and not path_column else None


def _column_of_ids(table: Table, head: pd.DataFrame, finder: ImageFinder, named: str | None) -> int:
    """The column whose cells name images that exist, for a table with no ``path``."""
    usual = [fold_name(name) for name in PATH_COLUMNS]
    samples = {i: table.text(head[i].iloc[:: 1 + len(head) // 50]) for i in head if not named}
    # Labels and row numbers can spell the names of files by chance.
    samples = {
        i: cells
        for i, cells in samples.items()
        if any(cell.lower().endswith(SUFFIXES) for cell in cells)
        or _ID_COLUMN.fullmatch(fold_name(table.names[i]))
        or (len(set(cells)) == len(cells) and not any(map(str.isdigit, cells)))
    }
    known = [i for i in samples if fold_name(table.names[i]) in usual]
    known.sort(key=lambda i: usual.index(fold_name(table.names[i])))
    found = [i for i in samples if i not in known]
    if (first := next((i for i in known if finder.names_images(samples[i])), None)) is not None:
        return first
    found = [i for i in found if finder.names_images(samples[i])]
    found = [i for i in found if samples[i][0].lower().endswith(SUFFIXES)] or found
    if len(found) == 1:
        return found[0]
    if known and not found:
        return known[0]  # the caller says why its images are missing
    raise NoImages(
        f"{table.title} has no {named or 'path'!r} column. Its columns are "
        f"{some(table.names, 20)}. Name the one that holds the images with --path-column, and "
        "their folder with --images if it is not beside the table."
    )


def _sample(column: pd.Series) -> list[object]:
    return column.head(100).tolist()


def _is_nested(column: pd.Series) -> bool:
    return column.dtype == object and any(isinstance(cell, _NESTED) for cell in column.tolist())


def _items(cell: object) -> list[object]:
    """What a cell of a column of lists holds. Label Studio writes one choice bare."""
    if isinstance(cell, dict):
        cell = cell.get("choices", [cell])
    if isinstance(cell, _NESTED):
        return cell.tolist() if isinstance(cell, np.ndarray) else list(cell)
    return [] if pd.isna(cell) else [cell]


def _lists_labels(column: pd.Series) -> bool:
    """Whether these lists could be labels, unlike boxes or embeddings."""
    items = (item for cell in _sample(column) for item in _items(cell))
    return all(isinstance(item, str | int) or item in (0, 1) for item in items)


def _listed(cells: list[object], names: list[str] | None) -> list[str]:
    """Each list as JSON text, with codes as their names and multi-hot vectors as positions."""
    lists = [[as_text(item) for item in _items(cell)] for cell in cells]
    is_vector = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    if is_vector and all(set(items) <= {"0", "1"} for items in lists):
        lists = [[str(at) for at, item in enumerate(items) if item == "1"] for items in lists]
    known = {str(code): name for code, name in enumerate(names or ())}
    return [
        "" if cell is None or isinstance(cell, float) else json.dumps(labels, ensure_ascii=False)
        for cell, items in zip(cells, lists, strict=True)
        for labels in [[known.get(item, item) for item in items]]
    ]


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
