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
from unspur.data.stored import StoredImage, holds_image, store, store_folder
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
    embedded = [at for at in head if any(map(holds_image, _sample(head[at])))]
    path_at, image_at = _image_columns(table, embedded, reading.path_column)
    if path_at is None and image_at is None and (needs_images or reading.path_column):
        path_at = _column_of_ids(table, head, finder, reading.path_column)
    label_at = table.find(reading.label_column or "label")  # refuses two of that name
    lists = [at for at in head if _is_nested(head[at])]
    other_lists = [at for at in lists if not _lists_labels(head[at])]
    left_out = {path_at, *embedded, *other_lists}
    cells: dict[int, list[str]] = {
        at: [] for at, name in enumerate(table.names) if name and at not in left_out
    }

    paths: list[str] = []
    batch_places: list[np.ndarray] = []
    images: list[StoredImage] = []
    for batch in table.batches():
        batch_places.append(batch.index.to_numpy())
        if path_at is not None:
            paths.extend(table.text(batch[path_at]))
        for at, column in cells.items():
            code_names = table.class_names.get(table.names[at])
            if at in lists:
                column.extend(_listed(batch[at].tolist(), code_names))
            else:
                column.extend(_shared(table.text(batch[at]), code_names))
        if image_at is not None:
            folder = store_folder()
            images.extend(store(cell, folder) for cell in batch[image_at])
    places = np.concatenate(batch_places)

    if path_at is None:
        paths = _names(images, len(places))
    if bad := [at for at, path in zip(places, paths, strict=True) if not path or "\0" in path]:
        raise InputError(
            f"{table.title} has no usable path on {table.where(bad)}. Fill it in or delete the row."
        )
    if image_at is not None:
        linked = resolve((image.name for image in images), table.folder)
        files = [image.file or link for image, link in zip(images, linked, strict=True)]
    elif path_at is None:
        files = [""] * len(paths)
    elif needs_images or reading.images:
        files = finder.locate(paths, table.title)
    else:
        files = resolve(paths, table.folder)

    columns = _named_columns(table, cells, label_at)
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(paths)), dtype=str)
    path_column = None if path_at is None else table.names[path_at]
    return Manifest(paths, files, frame, places, path_column)


def _named_columns(
    table: Table, cells: dict[int, list[str]], label_at: int | None
) -> dict[str, list[str]]:
    """Each column under a name of its own, and with decimal points in place of commas."""
    columns: dict[str, list[str]] = {}
    for at, text in cells.items():
        name = table.names[at]
        if name.lower() == "group" and "group" not in table.names:
            name = "group"
        if name in columns:
            name = f"{name} ({at + 1})"
        may_have_commas = table.delimiter in (";", "\t") and at != label_at
        columns[name] = with_decimal_points(text) if may_have_commas else text
    return columns


def _image_columns(
    table: Table, embedded: list[int], path_column: str | None
) -> tuple[int | None, int | None]:
    """The column of paths and the column of embedded images; a table may have either or both."""
    at = table.find(path_column or "path")
    if at in embedded:
        return None, at
    if len(embedded) == 1 and not path_column:
        return at, embedded[0]
    return at, None


def _column_of_ids(table: Table, head: pd.DataFrame, finder: ImageFinder, named: str | None) -> int:
    """The column whose cells name images that exist, for a table with no ``path``."""
    usual = [fold_name(name) for name in PATH_COLUMNS]
    names = [fold_name(name) for name in table.names]
    step = 1 + len(head) // 50
    samples = {} if named else {at: table.text(head[at].iloc[::step]) for at in head}
    candidates = [at for at, cells in samples.items() if _may_hold_ids(names[at], cells)]
    known = [at for at in candidates if names[at] in usual]
    known.sort(key=lambda at: usual.index(names[at]))
    for at in known:
        if finder.names_images(samples[at]):
            return at
    found = [at for at in candidates if at not in known and finder.names_images(samples[at])]
    found = [at for at in found if samples[at][0].lower().endswith(SUFFIXES)] or found
    if len(found) == 1:
        return found[0]
    if known and not found:
        return known[0]  # the caller says why its images are missing
    raise NoImages(
        f"{table.title} has no {named or 'path'!r} column. Its columns are "
        f"{some(table.names, 20)}. Name the one that holds the images with --path-column, and "
        "their folder with --images if it is not beside the table."
    )


def _may_hold_ids(name: str, cells: list[str]) -> bool:
    """Labels and row numbers do not, though they can spell the names of files by chance."""
    if _ID_COLUMN.fullmatch(name) or any(cell.lower().endswith(SUFFIXES) for cell in cells):
        return True
    return len(set(cells)) == len(cells) and not any(map(str.isdigit, cells))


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
    texts = []
    for cell, items in zip(cells, lists, strict=True):
        is_missing = cell is None or isinstance(cell, float)
        labels = [known.get(item, item) for item in items]
        texts.append("" if is_missing else json.dumps(labels, ensure_ascii=False))
    return texts


def _shared(cells: list[str], names: list[str] | None) -> list[str]:
    """Turn codes into their ``names``, and let equal cells share one string."""
    known = {str(code): name for code, name in enumerate(names or ())}
    if names:
        known["-1"] = ""  # Hugging Face's code for no label
    return [known.setdefault(cell, cell) for cell in cells]


def _names(images: list[StoredImage], count: int) -> list[str]:
    """The names that came with embedded images, if they tell them apart; else row numbers."""
    names = [image.name for image in images]
    if names and all(names) and len(set(names)) == len(set(images)):
        return names
    return [str(row) for row in range(count)]
