"""Whatever the user passes as DATA, as one list of image files with labels and columns."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from unspur.data import folders
from unspur.data.arrays import as_numbers, is_array_file, load_arrays, read_embeddings
from unspur.data.folder_data import from_files, from_folder
from unspur.data.labels import LABEL_COLUMNS
from unspur.data.loaded import MAX_CLASSES, Data, Request
from unspur.data.names import MAX_PHRASE_LENGTH, PATH_COLUMNS, target_classes
from unspur.data.reading import Reading, ReadingOptions
from unspur.data.splits import Split, pick_split, split_of
from unspur.data.stored import holds_image
from unspur.data.table_data import from_table, tidy
from unspur.data.tables import Table, is_hugging_face, open_table
from unspur.errors import InputError, some


def read_data(
    source: Any,
    *,
    split: Split | None = "train",
    labelled: bool = True,
    embeddings: Any = None,
    reading: Reading | None = None,
    classes: Sequence[str] | None = None,
    known_names: Callable[[], Iterable[str]] = tuple,
    **options: Unpack[ReadingOptions],
) -> Data:
    """Read DATA in any of its forms. No image is decoded.

    Args:
        source: a folder; an image or a list of images; a table; a DataFrame; a Hugging Face
            Dataset or DatasetDict; a torchvision ImageFolder; embeddings as ``(x, labels)``,
            ``x`` alone or an .npz; or a `Data`.
        split: the part to read, if the source has parts; None for all of them.
        labelled: whether labels are needed. If not, none are read.
        embeddings: (n, d) vectors in the order of the rows, or an .npy or .npz file of them.
        reading: a run's remembered options, which ``options`` override.
        classes: a run's classes, whose spelling the labels take.
        known_names: gives the model's class names. It is only called for labels that may not
            be classes: two that differ in case alone, one that looks like several, or "Unlabeled".
    """
    reading = (reading or Reading()).with_options(options)
    request = Request(split, labelled, reading, classes, known_names)
    if is_hugging_face(source, "DatasetDict"):
        source = _part_of(source, request)
        request = replace(request, split=None)

    data = _ready_made(source, request)
    if data is None:
        table, own_embeddings = _as_table(source, request)
        if own_embeddings is not None:
            if embeddings is None:
                embeddings = own_embeddings
            request = replace(request, reading=replace(reading, path_column=None))
        data = from_table(table, request, embeddings)
    elif embeddings is not None:
        data = replace(data, embeddings=read_embeddings(embeddings, data.paths, data.root))
    if labelled and data.labels is None:
        raise _no_labels()
    return data


def training_classes(data: Data) -> list[str]:
    """The class names: sorted, or a target second. Refuses labels that teach nothing."""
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
    if lone := _lone_classes(data, classes):
        raise InputError(
            f"Classes with only one image: {some(lone)}. Add images, correct the label, or leave "
            "the class out."
        )
    return target_classes(data.reading.target) if data.reading.target else classes


def _lone_classes(data: Data, classes: list[str]) -> list[str]:
    first_path: dict[str, str] = {}
    several = set()
    for label, path in zip(data.labels or (), data.paths, strict=True):
        if first_path.setdefault(label, path) != path:
            several.add(label)
    return [name for name in classes if name not in several]


def _no_labels() -> InputError:
    return InputError(
        "These images have no labels. Pass a folder of class folders, a table with 'path' and "
        "'label' columns, or (embeddings, labels)."
    )


def _part_of(parts: Any, request: Request) -> Any:
    from datasets import concatenate_datasets

    split = request.split
    given = request.reading.splits
    names = list(parts)
    if split and (request.labelled or any(split_of(name, given) == split for name in names)):
        names = pick_split(names, split, "the DatasetDict", given)
    if len(names) == 1:
        return parts[names[0]]
    return concatenate_datasets([parts[name] for name in names])


def _ready_made(source: Any, request: Request) -> Data | None:
    """The sources that are not tables."""
    if isinstance(source, Data):
        return source
    if hasattr(source, "dataset") and hasattr(source, "indices"):  # torch's Subset
        whole = _ready_made(source.dataset, request)
        if whole is None:
            table, _ = _as_table(source.dataset, request)
            whole = from_table(table, request, None)
        return whole.take([int(i) for i in source.indices])
    if not hasattr(source, "columns") and hasattr(source, "samples") and hasattr(source, "root"):
        root = Path(source.root)  # torchvision's ImageFolder
        paths = [Path(os.path.relpath(file, root)).as_posix() for file, _ in source.samples]
        labels = [source.classes[index] for _, index in source.samples]
        data = from_files(root, paths, labels, request)
        return replace(data, order=tidy(source.classes))
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise InputError("The path of the data is empty. Pass a folder or a table.")
        path = Path(source).expanduser()
        if not os.path.exists(path):  # noqa: PTH110 (Path raises on a long name)
            raise InputError(f"There is no file or folder {source}. Check the path.")
        if path.is_dir():
            return from_folder(path, request)
    return None


def _as_table(source: Any, request: Request) -> tuple[Table, Any]:
    """The source as a table, and the embeddings that came inside it."""
    import pandas as pd

    reading = request.reading
    path_column = reading.path_column or "path"
    label_column = reading.label_column or "label"
    expected = (path_column, label_column)
    is_path = isinstance(source, str | os.PathLike)
    if is_array_file(source):
        arrays = load_arrays(source)
        x = np.atleast_1d(arrays.pop("x"))
        columns = {name: array for name, array in arrays.items() if array.shape == (len(x),)}
        table = open_table(pd.DataFrame(columns, index=range(len(x))), expected)
        file = Path(source).expanduser().absolute()
        return replace(table, title=str(source), file=file), x
    if holds_image(source) or (is_path and folders.is_image(os.fspath(source))):
        source = [source]
    elif is_path or isinstance(source, pd.DataFrame) or is_hugging_face(source, "Dataset"):
        usual = (*PATH_COLUMNS, *LABEL_COLUMNS, reading.target or "label")
        return open_table(source, (*expected, *usual)), None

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
    are_images = isinstance(first, str | os.PathLike) or holds_image(first)
    frame = pd.DataFrame(index=range(len(source)))
    if are_images:
        cells = np.fromiter(source, object, len(source))
        frame[path_column] = pd.Series(cells, dtype=object)
    if labels is not None:
        if len(labels) != len(source):
            raise InputError(f"There are {len(labels)} labels for {len(source)} rows. Match them.")
        if str(getattr(labels, "dtype", "")) == "category":
            frame[label_column] = pd.Categorical(labels)
        else:
            frame[label_column] = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    elif request.labelled:
        raise _no_labels()
    table = replace(open_table(frame, expected), title="The data")
    embeddings = None if are_images else as_numbers(source, "embeddings")
    return table, embeddings


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
