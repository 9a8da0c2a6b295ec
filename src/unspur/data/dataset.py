"""Whatever the user passes as DATA, as one list of image files with labels and columns."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.data.arrays import as_numbers, is_array_file, load_arrays, read_embeddings
from unspur.data.folders import is_image, list_folder
from unspur.data.names import MAX_PHRASE_LENGTH
from unspur.data.paths import resolve, why_missing
from unspur.data.splits import Split, pick_split, split_of
from unspur.data.stored import holds_image, identities
from unspur.data.tables import Table, is_hugging_face, open_table
from unspur.errors import InputError, some
from unspur.progress import log

if TYPE_CHECKING:
    import pandas as pd

MAX_CLASSES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A row per image. A file that is missing or unreadable is still a row."""

    paths: list[str]  # as the table spelled them; for a folder, relative to it
    files: list[str]  # absolute; "" for an embedding with no image
    labels: list[str] | None
    columns: pd.DataFrame  # all other columns, as text
    root: Path  # what `paths` are relative to
    source: Path | None = None  # the table or folder that was read
    embeddings: np.ndarray | None = None  # (n, d), as given

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        classes = "no labels" if self.labels is None else f"{len(set(self.labels))} classes"
        return f"Data({len(self)} rows, {classes}, from {self.source or 'memory'})"

    def take(self, rows: Sequence[int] | np.ndarray | slice) -> Data:
        """The rows given by numbers, a mask or a slice."""
        at = np.arange(len(self))[rows if isinstance(rows, slice | np.ndarray) else list(rows)]
        numbers = at.tolist()
        return replace(
            self,
            paths=[self.paths[i] for i in numbers],
            files=[self.files[i] for i in numbers],
            labels=None if self.labels is None else [self.labels[i] for i in numbers],
            columns=self.columns.iloc[at].reset_index(drop=True),
            embeddings=None if self.embeddings is None else self.embeddings[at],
        )


def read_data(
    source: Any,
    *,
    split: Split | None = "train",
    labelled: bool = True,
    path_column: str | None = None,
    label_column: str | None = None,
    embeddings: Any = None,
) -> Data:
    """Read DATA in any of its forms. No image is opened.

    Args:
        source: a folder; an image or a list of images; a CSV, TSV or Parquet file; a DataFrame;
            a Hugging Face Dataset or DatasetDict; a torchvision ImageFolder; embeddings as
            ``(x, labels)``, ``x`` alone or an .npz; or a `Data`.
        split: the part to read, if the source has parts; None for all of them.
        labelled: whether labels are needed. If not, none are read.
        path_column, label_column: a table's own names for ``path`` and ``label``.
        embeddings: (n, d) vectors in the order of the rows, or an .npy or .npz file of them.
    """
    if is_hugging_face(source, "DatasetDict"):
        source = _part_of(source, split, labelled)

    data = _ready_made(source, split, labelled)
    if data is None:
        table, own = _as_table(source, (path_column or "path", label_column or "label"), labelled)
        if own is not None:
            embeddings, path_column = own if embeddings is None else embeddings, None
        data = _from_table(table, split, labelled, path_column, label_column, embeddings)
    elif embeddings is not None:
        data = replace(data, embeddings=read_embeddings(embeddings, data.paths, data.root))
    if labelled and data.labels is None:
        raise _no_labels()
    return data


def training_classes(data: Data) -> list[str]:
    """The sorted class names. Refuses labels that nothing can be learned from."""
    if data.labels is None:
        raise _no_labels()
    counts = Counter(data.labels)
    classes = sorted(counts)
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The data has {len(classes):,} classes ({some(classes, 3)}) and the limit is "
            f"{MAX_CLASSES:,}. Check that the labels are classes, or take a subset of them."
        )
    if len(classes) < 2:
        raise InputError(
            f"The data has only one class, {some(classes)}. Pass the folder that holds the class "
            "folders, or a table with two or more labels."
        )
    if long := [name[:30] for name in classes if len(name) > MAX_PHRASE_LENGTH]:
        raise InputError(
            f"Class names are limited to {MAX_PHRASE_LENGTH} characters. Shorten those that start "
            f"{some(long)}."
        )
    if joined := [name for name in classes if _lists_classes(name, counts)]:
        raise InputError(
            f"Some images have several labels: {some(joined)}. Give each label a column, and make "
            "one run per label column with --label-column."
        )
    if lone := _lone_classes(data, classes):
        raise InputError(
            f"Classes with only one image: {some(lone)}. Add images, correct the label, or leave "
            "the class out."
        )
    _warn_of_case("Classes", classes)
    return classes


def _warn_of_case(what: str, names: Sequence[str]) -> None:
    folded = Counter(name.casefold() for name in names)
    if alike := [name for name in names if folded[name.casefold()] > 1]:
        log.warning("%s that differ only in case are kept apart: %s.", what, some(alike))


def _lists_classes(name: str, classes: Counter[str]) -> bool:
    parts = [part.strip(" '\"") for part in re.split(r"[|;,]", name.strip("[]"))]
    lone_part = "|" in name and any(part in classes for part in parts)
    return len(parts) > 1 and (lone_part or all(part in classes for part in parts))


def _lone_classes(data: Data, classes: list[str]) -> list[str]:
    first: dict[str, str] = {}
    rows = zip(data.labels or (), data.paths, strict=True)
    several = {label for label, path in rows if first.setdefault(label, path) != path}
    return [name for name in classes if name not in several]


def _no_labels() -> InputError:
    return InputError(
        "These images have no labels. Pass a folder of class folders, a table with 'path' and "
        "'label' columns, or (embeddings, labels)."
    )


def _part_of(parts: Any, split: Split | None, labelled: bool) -> Any:
    from datasets import concatenate_datasets

    if split and (labelled or split in map(split_of, parts)):
        return parts[pick_split(parts, split, "the DatasetDict")]
    return concatenate_datasets(list(parts.values()))


def _ready_made(source: Any, split: Split | None, labelled: bool) -> Data | None:
    """The sources that are not tables."""
    if isinstance(source, Data):
        return source
    if hasattr(source, "dataset") and hasattr(source, "indices"):  # torch's Subset
        return read_data(source.dataset, labelled=labelled).take([int(i) for i in source.indices])
    if not hasattr(source, "columns") and hasattr(source, "samples") and hasattr(source, "root"):
        root = Path(source.root)  # torchvision's ImageFolder
        paths = [Path(os.path.relpath(file, root)).as_posix() for file, _ in source.samples]
        return _from_files(root, paths, [source.classes[code] for _, code in source.samples])
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise InputError("The path of the data is empty. Pass a folder or a table.")
        path = Path(source).expanduser()
        if not os.path.exists(path):  # noqa: PTH110 (Path raises on a long name)
            raise InputError(f"There is no file or folder {source}. Check the path.")
        if path.is_dir():
            return _from_files(path, *list_folder(path, split, labelled=labelled))
    return None


def _from_files(folder: Path, paths: list[str], labels: list[str] | None) -> Data:
    import pandas as pd

    root = folder.resolve()
    columns = pd.DataFrame(index=pd.RangeIndex(len(paths)))
    return Data(paths, resolve(paths, root), labels and _tidy(labels), columns, root, root)


def _tidy(labels: list[str]) -> list[str]:
    """One spelling of accents, so that a class from a macOS folder matches one from a table."""
    tidy = {label: unicodedata.normalize("NFC", label).strip() or label for label in set(labels)}
    return [tidy[label] for label in labels]


def _as_table(source: Any, expected: Sequence[str], labelled: bool) -> tuple[Table, Any]:
    """The source as a table, and the embeddings that came inside it."""
    import pandas as pd

    is_path = isinstance(source, str | os.PathLike)
    if is_array_file(source):
        arrays = load_arrays(source)
        x = np.atleast_1d(arrays.pop("x"))
        columns = {name: array for name, array in arrays.items() if array.shape == (len(x),)}
        table = open_table(pd.DataFrame(columns, index=range(len(x))), expected)
        return replace(table, title=str(source), file=Path(source).expanduser().absolute()), x
    if holds_image(source) or (is_path and is_image(os.fspath(source))):
        source = [source]
    elif is_path or isinstance(source, pd.DataFrame) or is_hugging_face(source, "Dataset"):
        return open_table(source, expected), None

    labels = None
    if isinstance(source, tuple) and len(source) == 2 and all(map(_is_sequence, source)):
        source, labels = source
    if not _is_sequence(source):
        raise InputError(
            f"Cannot read data from a {type(source).__name__}. Pass a folder, a table, a "
            "DataFrame, a Dataset, an ImageFolder, a list of images or (embeddings, labels)."
        )
    if not len(source):
        raise InputError("The data is empty. Pass at least one image.")
    first = next(iter(source.to_numpy() if isinstance(source, pd.DataFrame) else source))
    images = isinstance(first, str | os.PathLike) or holds_image(first)
    frame = pd.DataFrame(index=range(len(source)))
    if images:
        cells = np.fromiter(source, object, len(source))
        frame[expected[0]] = pd.Series(cells, dtype=object)
    if labels is not None:
        if len(labels) != len(source):
            raise InputError(f"There are {len(labels)} labels for {len(source)} rows. Match them.")
        frame[expected[1]] = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    elif labelled:
        raise _no_labels()
    table = replace(open_table(frame, expected), title="The data")
    return table, None if images else as_numbers(source, "embeddings")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _from_table(
    table: Table,
    split: Split | None,
    labelled: bool,
    path_column: str | None,
    label_column: str | None,
    embeddings: Any,
) -> Data:
    from unspur.data.manifest import read_manifest

    read = read_manifest(
        table,
        labelled=labelled,
        path_column=path_column,
        label_column=label_column,
        needs_images=embeddings is None,
    )
    labels = read.labels and _tidy(read.labels)
    data = Data(read.paths, read.files, labels, read.columns, table.folder, table.file)
    if not any(map(os.path.isfile, data.files)):
        if embeddings is None:
            raise InputError(
                f"{table.title} lists no image that exists: {some(data.paths, 2)}. "
                + why_missing(data.paths, data.root)
            )
        data = replace(data, files=[""] * len(data))
    if embeddings is not None:
        data = replace(data, embeddings=read_embeddings(embeddings, data.paths, data.root))
    if not labelled:
        return data

    places = read.places
    if split and (rows := _rows_of_split(data.columns, split, table.title)) is not None:
        data, places = data.take(rows), places[rows]
    _check_labels(data, table, places)
    return data


def _rows_of_split(columns: pd.DataFrame, split: Split, title: str) -> np.ndarray | None:
    """The mask that a ``split`` column gives, if it names more than one of train, val and test."""
    for name in columns:
        if name.lower() == "split":
            values = columns[name].str.lower()
            if len({split_of(value) for value in values.unique()} - {None}) > 1:
                return (values == pick_split(list(values.unique()), split, title)).to_numpy()
    return None


def _check_labels(data: Data, table: Table, places: np.ndarray) -> None:
    labels = data.labels or []
    if empty := [row for row, label in enumerate(labels) if not label]:
        raise InputError(
            f"{table.title} has no label on {table.where(places[empty])} "
            f"({some((data.paths[row] for row in empty), 2)}). Fill it in or delete the row."
        )
    if "group" in data.columns:
        _warn_of_case("Groups", data.columns["group"].unique())
    first: dict[str, int] = {}
    clashes = [
        (earlier, row)
        for row, image in enumerate(identities(data.paths, data.files, data.root))
        if labels[earlier := first.setdefault(image, row)] != labels[row]
    ]
    if clashes:
        one, other = clashes[0]
        raise InputError(
            f"{table.title} gives {data.paths[one]!r} the labels {labels[one]!r} and "
            f"{labels[other]!r} ({table.where([places[one], places[other]])}); rows in conflict: "
            f"{len(clashes)}. Keep one label per image; with several labels per image, make one "
            "run per label column."
        )
