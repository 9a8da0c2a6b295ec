"""A model's saved outputs, matched to the data's rows by path and to its classes by name."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unspur.data.arrays import as_numbers, is_array_file, load_arrays
from unspur.data.images import UnreadableImage, open_image
from unspur.data.join import join_paths
from unspur.data.loaded import Data
from unspur.data.names import PATH_COLUMNS, fold_name, natural_order, target_classes
from unspur.data.output_columns import (
    class_columns,
    first_rows,
    missing_classes,
    numbered_columns,
    undecorated,
    unknown_classes,
)
from unspur.data.outputs import (
    OutputLayout,
    as_logits,
    clamp_extremes,
    float_type,
    from_one_column,
    narrowed,
    parse_numbers,
    to_logits,
)
from unspur.data.paths import resolve
from unspur.data.stored import identities
from unspur.data.tables import Table, is_hugging_face, open_table
from unspur.errors import InputError, some
from unspur.progress import log

# Such as ISIC_0024306. A number or a short name may be used again in another split.
_ID = re.compile(r"(?=.*\d)(?=.*[^\d]).{8,}")


def read_predictions(
    source: Any, data: Data, classes: Sequence[str], layout: OutputLayout | None = None
) -> np.ndarray:
    """(n, k) logits for the rows of ``data``, in the order of ``classes``.

    ``source`` is a table with ``path`` and a column per class (a file or a DataFrame), or an
    array with a row per image. Values are logits or probabilities. ``layout`` is the run's, from
    `choose_layout`. An image that cannot be read needs no output, and gets zeros. The result is
    float64, or float32 if it is huge.
    """
    layout = layout or OutputLayout()
    opened = _open(source)
    if layout.target:
        logits, _ = _with_target(opened, data, layout)
    elif isinstance(opened, Table):
        logits = _from_table(opened, data, classes, layout)
    else:
        logits = _from_array(opened, len(data), classes, layout)
    broken = _broken(logits)
    if not isinstance(opened, Table) and _needed(broken, data):
        raise InputError(
            f"The predictions are NaN or infinite for {_images(broken, data)}. Run the model "
            "on them again."
        )
    logits[broken] = 0
    return logits


def other_outputs(source: Any, data: Data, layout: OutputLayout) -> dict[str, np.ndarray]:
    """The probabilities (n,) of each label of a multi-label model, other than the target."""
    _, others = _with_target(_open(source), data, layout)
    return others


def output_names(source: Any) -> list[str]:
    """What a table of outputs may call its classes; nothing for an array."""
    opened = _open(source)
    names = opened.names if isinstance(opened, Table) else []
    return [*names, *(undecorated(name, fold=False) for name in names)]


def has_paths(source: Any, data: Data, classes: Sequence[str]) -> bool:
    """Whether outputs say which image each is for. Otherwise they go with ``data`` by position."""
    opened = _open(source)
    if not isinstance(opened, Table):
        return False
    _, path_at = first_rows(opened, data, classes)
    return path_at is not None


def choose_layout(
    source: Any, data: Data, classes: Sequence[str], model_classes: Sequence[str] | None = None
) -> OutputLayout:
    """Decide, from the training data, what unnamed outputs and a target's outputs mean."""
    layout = OutputLayout(target=data.reading.target, exclusive=data.exclusive)
    if model_classes is not None:
        spelled = {fold_name(name): name for name in classes}
        order = [
            name if name in classes else spelled.get(fold_name(name), name)
            for name in model_classes
        ]
        if not layout.target and sorted(order) != sorted(classes):
            raise InputError(
                f"--model-classes gives {some(order)}, but the data's classes are {some(classes)}."
            )
        return replace(layout, order=order, given=True)
    if layout.target:
        return replace(layout, order=data.order)
    order = [name for name in data.order or () if name in classes]
    if len(order) != len(classes):
        order = natural_order(classes)
    if source is None or order == list(classes):
        return replace(layout, order=order)
    opened = _open(source)
    if isinstance(opened, Table):
        return replace(layout, order=order)

    # Some tools sort the names as text. That is believed only if the labels bear it out.
    index = {name: at for at, name in enumerate(classes)}
    y = np.array([index.get(label) for label in data.labels or ()])

    def right_with(columns: list[str]) -> np.ndarray:
        logits = _from_array(opened, len(data), classes, OutputLayout(columns))
        return logits.argmax(axis=1) == y

    as_own = right_with(order)
    as_text = right_with(list(classes))
    gained = (as_text & ~as_own).sum()
    lost = (as_own & ~as_text).sum()
    if gained - lost > 3 * np.sqrt(gained + lost):  # a sign test
        order = list(classes)
    log.info("Reading the array's columns as %s. --model-classes sets the order.", some(order, 12))
    return replace(layout, order=order)


def _open(source: Any) -> Table | np.ndarray:
    import pandas as pd

    if is_array_file(source):
        arrays = load_arrays(source)
        if "path" in arrays:
            raise InputError(f"{source} names no classes. Save the outputs as CSV or Parquet.")
        source = arrays["x"]
    if isinstance(source, str | os.PathLike | pd.DataFrame) or is_hugging_face(source, "Dataset"):
        return open_table(source, PATH_COLUMNS)
    return as_numbers(source, "predictions")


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


def _from_array(
    values: np.ndarray, count: int, classes: Sequence[str], layout: OutputLayout
) -> np.ndarray:
    """The layout names the array's columns. A single column is for the second of two."""
    order = layout.order or classes
    if len(classes) == 2 and values.shape in ((count,), (count, 1)):
        second = values.ravel().astype(np.float64)
        both = from_one_column(second)
        if both is None or not layout.unit_of(second[:, None], 1):
            logits = np.stack([np.zeros(count), clamp_extremes(second[:, None])[:, 0]], axis=1)
        else:
            logits = to_logits(both)
    elif values.shape == (count, len(classes)):
        logits = as_logits(values, layout)
    else:
        raise _wrong_shape(values, count, order)
    if list(order) == list(classes):
        return logits
    place = {name: at for at, name in enumerate(order)}
    return logits[:, [place[name] for name in classes]]


def _wrong_shape(values: np.ndarray, count: int, order: Sequence[str]) -> InputError:
    return InputError(
        f"The predictions have shape {values.shape}, not {(count, len(order))}. Pass a row per "
        f"image and a column per class, in the order {some(order)} or that of --model-classes."
    )


def _with_target(
    opened: Table | np.ndarray, data: Data, layout: OutputLayout
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """(n, 2) logits of the rest and the target, and the other labels' probabilities."""
    assert layout.target
    pair = target_classes(layout.target)
    order = list(layout.order or ())
    if not isinstance(opened, Table):
        values = opened.reshape(-1, 1) if opened.ndim == 1 else opened
        width = values.shape[-1] if values.ndim == 2 else 0
        choices = (order, layout.exclusive or [], pair, [layout.target])
        names = next((names for names in choices if width and len(names) == width), None)
        if len(values) != len(data) or names is None:
            raise _wrong_shape(values, len(data), order)
        return layout.separate(values, names)

    table = opened
    head, path_at = first_rows(table, data, [*pair, *order])
    order = [name for name in order if fold_name(name) not in map(fold_name, pair)]
    columns = class_columns(table, head, [*pair, *order], path_at)
    if layout.target not in columns:
        columns = numbered_columns(table, head, layout, path_at) or columns
    if layout.target not in columns:
        raise missing_classes(table, [layout.target], columns)
    unknown = unknown_classes(table, head, data, list(columns.values()), path_at)
    named = {table.names[at] if name in order else name: at for name, at in columns.items()}
    named |= {name: table.names.index(name) for name in unknown}
    named = {name: named[name] for name in sorted(named, key=named.__getitem__)}
    paths, values = _read_values(table, list(named.values()), path_at, len(named))
    rows = _rows(table, data, paths, values)
    logits, others = layout.separate(values, list(named))
    logits = _checked(logits[rows], rows, table, data, [columns[layout.target], *named.values()])
    others = {name: np.where(rows < 0, np.nan, chances[rows]) for name, chances in others.items()}
    return logits, others


def _from_table(
    table: Table, data: Data, classes: Sequence[str], layout: OutputLayout
) -> np.ndarray:
    """(n, k) logits, not finite only where the image cannot be read."""
    head, path_at = first_rows(table, data, classes)
    columns = class_columns(table, head, classes, path_at)
    if len(columns) < len(classes):
        numbered = numbered_columns(table, head, layout, path_at)
        if numbered:
            columns = {name: numbered[name] for name in classes}
    one_of_two = len(columns) == 1 and len(classes) == 2
    if len(columns) < len(classes) and not one_of_two:
        raise missing_classes(table, classes, columns)

    paths, values = _read_values(table, list(columns.values()), path_at, len(classes))
    unknown = unknown_classes(table, head, data, list(columns.values()), path_at)
    if one_of_two:
        both = from_one_column(values[:, 0])
        if both is None or unknown:
            raise missing_classes(table, classes, columns)
        values = both if classes[1] in columns else both[:, ::-1]
    elif unknown and not _add_up(values):
        raise InputError(
            f"{table.title} has outputs for {len(unknown)} unknown classes: {some(unknown)}. The "
            f"data's classes are {some(classes)}. Remove those columns or add the classes."
        )

    rows = _rows(table, data, paths, values)
    # The whole table decides between logits and probabilities, so a subset reads the same.
    logits = to_logits(values, None if one_of_two else layout)
    return _checked(_gathered(logits, rows), rows, table, data, list(columns.values()))


def _read_values(
    table: Table, columns: list[int], path_at: int | None, width: int
) -> tuple[list[str], np.ndarray]:
    """Every row's path, if there are paths, and its numbers. ``width`` is what they will fill."""
    paths: list[str] = []
    values = np.empty((0, len(columns)))
    for batch in table.batches():
        if path_at is not None:
            paths.extend(table.text(batch[path_at]))
        # Grown in place: joining the batches would hold a huge table twice.
        start = len(values)
        end = start + len(batch)
        kind = float_type(end * width)
        if values.dtype != kind:
            values = narrowed(values, kind)
        values.resize((end, len(columns)), refcheck=False)
        values[start:] = narrowed(parse_numbers(batch[columns]), kind)
    return paths, values


def _rows(table: Table, data: Data, paths: list[str], values: np.ndarray) -> np.ndarray:
    if paths:
        return _rows_of_images(table, data, paths, values)
    if not table.file and len(values) == len(data):
        return np.arange(len(data))
    raise InputError(
        f"{table.title} has no 'path' column. Its columns are {some(table.names, 20)}. Add "
        "one, so that each row can be matched to its image."
    )


def _checked(
    logits: np.ndarray, rows: np.ndarray, table: Table, data: Data, columns: list[int]
) -> np.ndarray:
    broken = _broken(logits) & (rows >= 0)
    if _needed(broken, data):
        raise InputError(
            f"{table.title} lacks a finite number for {_images(broken, data)}. "
            f"{_first_bad_cell(table, columns, rows[broken][0])}. Correct it, or "
            "run the model on those images again."
        )
    logits[rows < 0] = np.nan
    return logits


def _rows_of_images(table: Table, data: Data, paths: list[str], values: np.ndarray) -> np.ndarray:
    """(n,) the table's row for each image; -1 only where the image cannot be read."""
    paths = [path.replace("\0", "") for path in paths]
    images = identities(data.paths, data.files, data.root)
    rows, repeats = join_paths(images, data.root, paths, table.folder)
    if (rows < 0).any():
        rows, repeats = _rows_by_id(data, images, paths, rows, repeats)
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


def _rows_by_id(
    data: Data, images: Sequence[str], paths: list[str], rows: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the rows of images that the data names by id, from the same id or the file's name."""
    row_of = {path: row for row, path in enumerate(paths)}
    names = [os.path.basename(image) for image in images]  # noqa: PTH119 (slow per row)
    counts = Counter(names)
    spelled = resolve(data.paths, data.root)
    for at in np.flatnonzero(rows < 0).tolist():
        is_unique = counts[names[at]] == 1
        stem, _, _ = names[at].rpartition(".")
        if spelled[at] != images[at]:
            by_name = row_of.get(names[at], -1) if is_unique else -1
            rows[at] = row_of.get(data.paths[at], by_name)
        elif is_unique and _ID.fullmatch(stem):
            rows[at] = row_of.get(stem, -1)
    used = set(rows.tolist())
    last_and_own = ((row_of[path], row) for row, path in enumerate(paths))
    pairs = [(last, row) for last, row in last_and_own if last != row and last in used]
    return rows, np.concatenate([repeats, np.array(pairs, int).reshape(-1, 2)])


def _first_bad_cell(table: Table, columns: list[int], row: int) -> str:
    for batch in table.batches():
        if row < len(batch):
            break
        row -= len(batch)
    cells = batch.iloc[[row]]
    [is_good] = parse_numbers(cells[columns]) < np.inf
    at = columns[np.argmin(is_good)]
    value = str(cells[at].iloc[0])[:40]
    return f"On {table.where(cells.index)}, column {table.names[at]!r} holds {value!r}"


def _gathered(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``values[rows]``, overwriting ``values`` where a copy would nearly double the memory."""
    if not len(values) // 2 < len(rows) <= len(values):
        return values[rows]
    for start in range(0, values.shape[1], 64):
        values[: len(rows), start : start + 64] = values[rows, start : start + 64]
    return values[: len(rows)]


def _add_up(values: np.ndarray) -> bool:
    """Whether these are all of the probabilities, which leaves no room for another class."""
    sums = values.sum(axis=1)
    sums = sums[~np.isnan(sums)]
    return any(np.allclose(sums, unit, rtol=0.02) for unit in (1, 100))
