"""A folder as `Data`, labelled by its class folders or by the metadata table in it."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from unspur.data import folders
from unspur.data.labels import (
    LABEL_COLUMNS,
    against_the_rest,
    find_column,
    likely_label_columns,
)
from unspur.data.loaded import Data, Request
from unspur.data.locate import NoImages
from unspur.data.names import PATH_COLUMNS
from unspur.data.paths import resolve
from unspur.data.reading import Reading
from unspur.data.splits import pick_split, split_of
from unspur.data.table_data import (
    NoLabels,
    from_table,
    split_mask,
    tidy,
    with_labels,
    with_one_spelling,
)
from unspur.data.tables import Table, open_table
from unspur.data.unlabelled import means_no_label, rows_to_keep
from unspur.errors import InputError, some
from unspur.progress import log

# Tables that describe the folder that they are in: Hugging Face's and Roboflow's.
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "metadata.xlsx", "_classes.csv")
_METADATA_DEPTH = 3  # as in data/subset/train
_USUAL = (*PATH_COLUMNS, *LABEL_COLUMNS)
_MOST_COLUMNS = 100  # a wider table holds outputs or features, and is slow to read as text
_MOST_TABLES = 10  # beside class folders, that are compared with them
_BATCH_FOLDER = re.compile(r".*(?:batch|part|chunk|shard|images?|imgs?)[ _-]?\d+", re.IGNORECASE)


def from_folder(root: Path, request: Request) -> Data:
    """Labelled by the folder's own metadata table, or else by its class folders."""
    split = request.split
    given = request.reading.splits
    tops = folders.folders_of_split(root, split, given, labelled=request.labelled)
    paths = folders.list_images(root, tops)
    files = _metadata_files(root, paths)
    deeper_tops = [] if tops[0] else _described_folders_of_split(root, files, request)
    if deeper_tops:
        tops = deeper_tops
        paths = folders.list_images(root, tops)
        files = _metadata_files(root, paths)
    listed = from_files(root, paths, None, request)
    tables = [open_table(file, _USUAL) for file in files]
    if tables and request.labelled:
        described = _described(listed, tables, request, in_splits=bool(tops[0]))
        if described is not None:
            return described
    if request.labelled:
        paths, labels = folders.class_folders(root, tops, paths, split, given)
        no_class = {name for name in set(labels) if means_no_label(name, request)}
        rows = rows_to_keep([label in no_class for label in labels], str(root), request)
        paths = [paths[row] for row in rows]
        labels = [labels[row] for row in rows]
        if request.classes is None and request.reading.label_column != "folder":
            _check_class_folders(root, paths, labels, tables, request.reading.label_column)
        listed = from_files(root, paths, labels, request)
    return _with_metadata(listed, tables, request) if tables else listed


def from_files(folder: Path, paths: list[str], labels: list[str] | None, request: Request) -> Data:
    import pandas as pd

    root = folder.resolve()
    columns = pd.DataFrame(index=pd.RangeIndex(len(paths)))
    data = Data(paths, resolve(paths, root), None, columns, root, root, reading=request.reading)
    if labels is None:
        return data
    labels = tidy(labels)
    if request.reading.target:
        return with_labels(data, against_the_rest(labels, str(folder), request.reading))
    names = set(labels)  # a folder is a class, however it is spelled
    request = replace(request, known_names=lambda: names)
    return with_one_spelling(replace(data, labels=labels), request)


def _metadata_files(root: Path, paths: list[str]) -> list[Path]:
    """The metadata table of ``root``, and of each folder near it that the images are in."""
    parents = {tuple(path.split("/")[:-1]) for path in paths}
    above = {"/".join(parts[:depth]) for parts in parents for depth in range(_METADATA_DEPTH + 1)}
    found = []
    for folder in sorted(above):
        files = (root / folder / name for name in _METADATA)
        if file := next(filter(Path.is_file, files), None):
            found.append(file)
    return found


def _described_folders_of_split(root: Path, metadata: list[Path], request: Request) -> list[str]:
    """The folders of the wanted split, if the tables lie in folders of several splits."""
    given = request.reading.splits
    split_names = {}
    for file in metadata:
        parts = file.parent.relative_to(root).parts
        depths = [depth for depth, part in enumerate(parts) if split_of(part, given)]
        if depths:
            split_names["/".join(parts[: depths[0] + 1])] = parts[depths[0]]
    kinds = {split_of(name, given) for name in split_names.values()}
    if request.split is None or len(kinds) < 2:
        return []
    if not request.labelled and request.split not in kinds:
        return []
    picked = pick_split(set(split_names.values()), request.split, str(root), given)
    return [folder for folder, name in split_names.items() if name in picked]


def _described(
    listed: Data, tables: list[Table], request: Request, *, in_splits: bool
) -> Data | None:
    """The images of ``listed`` as its tables label them; None if they hold no labels."""
    each = request
    only = None
    if in_splits:  # the folders have chosen the rows
        each = replace(request, reading=replace(request.reading, splits=None), split=None)
        only = set(listed.files)
    parts = []
    for table in tables:
        try:
            parts.append(from_table(table, each, None, only=only, merge_spellings=False))
        except NoLabels as error:
            if request.reading.label_column == "folder" or not (parts or _may_label(table, each)):
                return None
            raise InputError(f"{error} --label-column folder takes the folders' names.") from None
        except NoImages:  # a table about something else
            return None
    data = _joined(parts, listed.root)
    if not in_splits and not any("split" in map(str.lower, table.names) for table in tables):
        known = set(data.files)
        images = zip(listed.paths, listed.files, strict=True)
        if left := [path for path, file in images if file not in known]:
            log.warning("Left out %d images that the metadata omits: %s.", len(left), some(left, 2))
    data = replace(data, reading=replace(data.reading, splits=request.reading.splits))
    return with_one_spelling(data, request)


def _may_label(table: Table, request: Request) -> bool:
    """Whether a column looks like labels, and says something else than the folders do."""
    if request.reading.label_column:
        return True
    data = from_table(table, replace(request, labelled=False), None)
    likely = likely_label_columns(data.columns)
    above = [Path(file).parent.name for file in data.files]

    def repeats_the_folders(name: str) -> bool:
        pairs = set(zip(above, data.columns[name], strict=True))
        return len(pairs) == data.columns[name].nunique() == len(set(above))

    return bool(likely) and not any(map(repeats_the_folders, likely))


def _joined(parts: list[Data], root: Path) -> Data:
    """The rows of several tables, with paths relative to ``root``."""
    import pandas as pd

    columns = pd.concat([part.columns for part in parts], ignore_index=True).fillna("")
    paths = []
    for part in parts:
        folder = Path(os.path.relpath(part.root, root)).as_posix()
        prefix = "" if part.root == root else f"{folder}/"
        paths += [prefix + path for path in part.paths]
    files = [file for part in parts for file in part.files]
    labels = None
    if parts[0].labels is not None:
        labels = [label for part in parts for label in part.labels or ()]
    whole = replace(parts[0], paths=paths, files=files, labels=labels, columns=columns)
    return replace(whole, root=root, source=root)


def _with_metadata(data: Data, tables: list[Table], request: Request) -> Data:
    """``data`` with the columns that its folder's tables give, and only the split they name."""
    try:
        parts = [from_table(table, replace(request, labelled=False), None) for table in tables]
    except InputError:  # tables about something else
        return data
    described = _joined(parts, data.root)
    row_of = {file: row for row, file in enumerate(described.files)}
    columns = described.columns.reindex([row_of.get(file, -1) for file in data.files])
    data = replace(data, columns=columns.fillna("").reset_index(drop=True))
    rows = split_mask(data, tables[0].title, request) if request.labelled else None
    return data if rows is None else data.take(rows)


def _check_class_folders(
    root: Path, paths: list[str], labels: list[str], metadata: list[Table], column: str | None
) -> None:
    """Refuse folders that only divide the images up, where a table beside them has the labels."""
    tables = folders.tables_in(root)
    if tables and all(map(_BATCH_FOLDER.fullmatch, set(labels))):
        raise InputError(
            f"The folders of {root} ({some(sorted(set(labels)), 3)}) do not look like classes. "
            f"Pass the table that has the labels ({some(file.name for file in tables)})."
        )
    if metadata or not tables:
        return
    folder_of = dict(zip(resolve(paths, root), labels, strict=True))
    for file in tables[:_MOST_TABLES]:
        if _contradicts(file, folder_of, column):
            raise InputError(
                f"{file} gives the images other labels than the folders of {root} do. Pass that "
                "table to use its labels, or --label-column folder to use the folders' names."
            )


def _contradicts(file: Path, folder_of: dict[str, str], column: str | None) -> bool:
    """Whether a table labels most of the images, and no column of labels follows their folders."""
    try:
        table = open_table(file, _USUAL)
        names = [find_column(table.names, column)] if column else likely_label_columns(table.names)
        if not any(names) or len(table.names) > _MOST_COLUMNS:
            return False
        every_row = Request(split=None, labelled=False, reading=Reading())
        told = from_table(table, every_row, None)
    except InputError:  # a table about something else
        return False
    above = [folder_of.get(file) for file in told.files]

    def disagrees(name: str) -> bool:
        pairs = zip(above, told.columns[name], strict=True)
        counts = Counter((folder, label) for folder, label in pairs if folder)
        usual_label: dict[str, str] = {}
        for (folder, label), _ in counts.most_common():
            usual_label.setdefault(folder, label)
        agreeing = sum(counts[pair] for pair in usual_label.items())
        has_unusual = len(counts) > len(usual_label)
        is_one_label = len(usual_label) > 1 and len(set(usual_label.values())) == 1
        # Predictions, or a few corrections, agree with most of the folders.
        is_mixed = (is_one_label and has_unusual) or agreeing < 0.8 * counts.total()
        covers_most = 2 * counts.total() > len(folder_of)
        return is_mixed and covers_most

    columns = [name for name in names if name and name in told.columns]
    return bool(columns) and all(map(disagrees, columns))
