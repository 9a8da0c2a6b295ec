"""A model's saved outputs, matched to the data's rows by path and to its classes by name."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.data.arrays import as_numbers, is_array_file, load_arrays
from unspur.data.dataset import Data
from unspur.data.images import UnreadableImage, open_image
from unspur.data.join import join_paths
from unspur.data.outputs import as_logits, float_type, from_one_column, parse_numbers, to_logits
from unspur.data.stored import identities
from unspur.data.tables import Table, is_hugging_face, open_table
from unspur.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["as_logits", "read_predictions"]

_PATH_NAMES = (
    "path",
    "file",
    "filename",
    "file_name",
    "filepath",
    "file_path",
    "image",
    "image_path",
)
_OUTPUT = r"(?:p|prob|probs|proba|probability|logit|logits|score|pred|class)"
_DECORATED = re.compile(rf"{_OUTPUT}[ _.:](.+)|{_OUTPUT} ?\((.+)\)|(.+)[ _.]{_OUTPUT}")
# Numbers that people save beside the outputs.
_NOT_A_CLASS = re.compile(
    r"(?:max[ _]?|top[ _]?)?(?:conf|confidence|prob|probability|score|logit)"
    r"|loss|entropy|margin|uncertainty|weight|time|latency|fold|epoch"
    r"|(?:y|true|predicted|pred)?[ _]?(?:label|class|target|prediction|pred|true)?"
    r"|id|index|idx|unnamed: \d+|correct"
)
_OWN_COLUMNS = ("path", "label", "prediction")


def read_predictions(source: Any, data: Data, classes: Sequence[str]) -> np.ndarray:
    """(n, k) logits for the rows of ``data``, in the order of ``classes``.

    ``source`` is a table with ``path`` and a column per class (a file or a DataFrame), or an
    array that is already in that order. Values are logits or probabilities. An image that cannot
    be read needs no output, and gets zeros. The result is float64, or float32 if it is huge.
    """
    import pandas as pd

    if is_array_file(source):
        arrays = load_arrays(source)
        if "path" in arrays:
            raise InputError(f"{source} names no classes. Save the outputs as CSV or Parquet.")
        source = arrays["x"]
    is_table = isinstance(source, str | os.PathLike | pd.DataFrame)
    if is_table or is_hugging_face(source, "Dataset"):
        logits = _from_table(open_table(source, _PATH_NAMES), data, classes)
    else:
        logits = _from_array(source, len(data), classes)
        if _needed(broken := _broken(logits), data):
            raise InputError(
                f"The predictions are NaN or infinite for {_images(broken, data)}. Run the model "
                "on them again."
            )
    logits[_broken(logits)] = 0
    return logits


def _broken(logits: np.ndarray) -> np.ndarray:
    return ~np.isfinite(logits.sum(axis=1))


def _needed(rows: np.ndarray, data: Data) -> bool:
    """Whether any of these rows will be used. The user's model cannot read a broken file either."""
    if data.embeddings is not None or rows.all():
        return bool(rows.any())
    for row in np.flatnonzero(rows):
        try:
            open_image(data.files[row], at_least=1)
        except UnreadableImage:
            continue
        return True
    return False


def _images(rows: np.ndarray, data: Data) -> str:
    paths = [data.paths[row] for row in np.flatnonzero(rows)]
    return f"{len(paths)} of the {len(data)} images: {some(paths, 3)}"


def _from_array(source: Any, count: int, classes: Sequence[str]) -> np.ndarray:
    values = as_numbers(source, "predictions")
    if len(classes) == 2 and values.shape in ((count,), (count, 1)):
        second = values.ravel().astype(np.float64)
        both = from_one_column(second)
        return np.stack([np.zeros(count), second], axis=1) if both is None else to_logits(both)
    if values.shape != (count, len(classes)):
        raise InputError(
            f"The predictions have shape {values.shape}, not {(count, len(classes))}. Pass a row "
            f"per image and a column per class, in the order {some(classes)}."
        )
    return as_logits(values)


def _from_table(table: Table, data: Data, classes: Sequence[str]) -> np.ndarray:
    """(n, k) logits, not finite only where the image cannot be read."""
    head = next(table.batches(), None)
    if head is None:
        raise InputError(f"{table.title} has no rows. It needs 'path' and a column per class.")
    head = head.head(200)
    path_at = _path_column(table, head, classes)
    columns = _class_columns(table, head, classes, path_at)
    one_of_two = (len(columns), len(classes)) == (1, 2)
    if len(columns) < len(classes) and not one_of_two:
        raise _missing_classes(table, classes, columns)

    paths: list[str] = []
    values = np.empty((0, len(columns)))
    for batch in table.batches():
        if path_at is not None:
            paths.extend(table.text(batch[path_at]))
        # Grown in place: joining the batches would hold a huge table twice.
        start, end = len(values), len(values) + len(batch)
        values = values.astype(float_type(end * len(classes)), copy=False)
        values.resize((end, len(columns)), refcheck=False)
        values[start:] = parse_numbers(batch[list(columns.values())])
    unknown = _unknown_classes(table, head, data, list(columns.values()), path_at)
    if one_of_two:
        both = from_one_column(values[:, 0])
        if both is None or unknown:
            raise _missing_classes(table, classes, columns)
        values = both if classes[1] in columns else both[:, ::-1]
    elif unknown and not _add_up(values):
        raise InputError(
            f"{table.title} has outputs for {len(unknown)} unknown classes: {some(unknown)}. The "
            f"data's classes are {some(classes)}. Remove those columns or add the classes."
        )

    if path_at is not None:
        rows = _rows_of_images(table, data, paths, values)
    elif not table.file and len(values) == len(data):
        rows = np.arange(len(data))
    else:
        raise InputError(
            f"{table.title} has no 'path' column. Its columns are {some(table.names, 20)}. Add "
            "one, so that each row can be matched to its image."
        )
    # The whole table decides between logits and probabilities, so a subset reads the same.
    logits = _gathered(to_logits(values), rows)
    if _needed(broken := _broken(logits) & (rows >= 0), data):
        raise InputError(
            f"{table.title} lacks a finite number for {_images(broken, data)}. "
            f"{_first_bad_cell(table, list(columns.values()), rows[broken][0])}. Correct it, or "
            "run the model on those images again."
        )
    logits[rows < 0] = np.nan
    return logits


def _rows_of_images(table: Table, data: Data, paths: list[str], values: np.ndarray) -> np.ndarray:
    """(n,) the table's row for each image; -1 only where the image cannot be read."""
    paths = [path.replace("\0", "") for path in paths]
    images = identities(data.paths, data.files, data.root)
    rows, repeats = join_paths(images, data.root, paths, table.folder)
    if _needed(rows < 0, data):
        raise InputError(
            f"{table.title} has no row for {_images(rows < 0, data)}. It lists paths such as "
            f"{paths[0]!r}. Give each image a row, with its path relative to the table or to "
            f"{data.root}; a file name alone is not matched."
        )
    one, other = values[repeats.T]
    same = np.isclose(one, other, rtol=1e-3, atol=1e-4, equal_nan=True).all(axis=1)
    if not same.all():
        twice = dict.fromkeys(paths[row] for row in repeats[~same, 0])
        raise InputError(
            f"{table.title} has rows that disagree for {len(twice)} of the images: "
            f"{some(twice, 3)}. Keep one row per image."
        )
    return rows


def _first_bad_cell(table: Table, columns: list[int], row: int) -> str:
    for batch in table.batches():
        if row < len(batch):
            break
        row -= len(batch)
    cells = batch.iloc[[row]]
    at = columns[np.argmin(parse_numbers(cells[columns])[0] < np.inf)]
    value = str(cells[at].iloc[0])[:40]
    return f"On {table.where(cells.index)}, column {table.names[at]!r} holds {value!r}"


def _gathered(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``values[rows]``, overwriting ``values`` where a copy would nearly double the memory."""
    if not len(values) // 2 < len(rows) <= len(values):
        return values[rows]
    for start in range(0, values.shape[1], 64):
        values[: len(rows), start : start + 64] = values[rows, start : start + 64]
    return values[: len(rows)]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _undecorated(name: str) -> str:
    """``prob_cat``, ``P(cat)`` and ``cat score`` as ``cat``."""
    match = _DECORATED.fullmatch(_fold(name))
    return match[match.lastindex or 0] if match else _fold(name)


def _is_numeric(head: pd.DataFrame, at: int) -> bool:
    return bool(np.isfinite(parse_numbers(head[[at]])).any())


def _path_column(table: Table, head: pd.DataFrame, classes: Sequence[str]) -> int | None:
    """``path``, a usual name for it, or an index of text. A wrong pick joins nothing."""
    taken = {_fold(name) for name in classes}
    names = [_fold(name) for name in table.names]
    for i in (i for usual in _PATH_NAMES for i, name in enumerate(names) if name == usual):
        if names[i] not in taken or not _is_numeric(head, i):
            return i
    index = (i for i, name in enumerate(names) if i == 0 or not name)
    free = (i for i in index if names[i] not in (*taken, *_OWN_COLUMNS))
    return next((i for i in free if not _is_numeric(head, i)), None)


def _class_columns(
    table: Table, head: pd.DataFrame, classes: Sequence[str], path_at: int | None
) -> dict[str, int]:
    """The column of each class that has one, in the order of ``classes``."""
    found: dict[str, int] = {}
    steps: list[tuple[Callable[[str], str], Callable[[str], str]]]
    steps = [(str, str), (_fold, _fold), (_undecorated, _fold)]
    for column_key, class_key in steps:
        used = {path_at, *found.values()}
        free = defaultdict(list)
        for i, name in enumerate(table.names):
            if i not in used:
                free[column_key(name)].append(i)
        for name in classes:
            candidates = [] if name in found else free.pop(class_key(name), [])
            if _fold(name) in _OWN_COLUMNS:  # the class comes after our own column of that name
                candidates = [i for i in candidates if _is_numeric(head, i)][-1:]
            if len(candidates) > 1:
                twins = some(table.names[i] for i in candidates)
                raise InputError(f"{table.title} has columns {twins} for one class. Keep one.")
            if candidates:
                found[name] = candidates[0]
    return {name: found[name] for name in classes if name in found}


def _unknown_classes(
    table: Table, head: pd.DataFrame, data: Data, columns: list[int], path_at: int | None
) -> list[str]:
    """The other columns that look like outputs. Ids and codes are told apart by being integers."""
    used = {path_at, *columns}
    known = {_fold(name) for name in data.columns}
    whole_outputs = not (np.abs(np.modf(parse_numbers(head[columns]))[0]) > 0).any()
    return [
        name
        for i, name in enumerate(table.names)
        if i not in used
        and _fold(name) not in known
        and not _NOT_A_CLASS.fullmatch(_fold(name))
        and _is_numeric(head, i)
        and (whole_outputs or not all(str(cell).strip().isdigit() for cell in head[i].dropna()))
    ]


def _add_up(values: np.ndarray) -> bool:
    """Whether these are all of the probabilities, which leaves no room for another class."""
    sums = values.sum(axis=1)
    sums = sums[~np.isnan(sums)]
    return any(np.allclose(sums, unit, rtol=0.02) for unit in (1, 100))


def _missing_classes(table: Table, classes: Sequence[str], columns: dict[str, int]) -> InputError:
    missing = [name for name in classes if name not in columns]
    return InputError(
        f"{table.title} has no column for {len(missing)} of the classes: {some(missing)}. Its "
        f"columns are {some(table.names, 10)}. Name each column of outputs for its class."
    )
