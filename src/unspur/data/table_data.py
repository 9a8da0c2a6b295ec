"""A table as `Data`: its images, the rows of one split, and their labels."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from unspur.data import label_studio
from unspur.data.arrays import read_embeddings
from unspur.data.labels import (
    Labels,
    as_known,
    check_single,
    label_column,
    no_label_column,
    one_spelling,
    read_labels,
)
from unspur.data.loaded import MAX_CLASSES, Data, Request
from unspur.data.locate import NoImages
from unspur.data.names import flag_of
from unspur.data.paths import why_missing
from unspur.data.splits import rows_of_split
from unspur.data.stored import identities
from unspur.data.tables import Table
from unspur.data.unlabelled import means_no_label, rows_to_keep
from unspur.errors import InputError, some


class NoLabels(InputError):
    """No column of a table holds its labels."""


def from_table(
    table: Table,
    request: Request,
    embeddings: Any,
    *,
    only: Collection[str] | None = None,
    merge_spellings: bool = True,
) -> Data:
    """``only`` keeps the rows of those files."""
    from unspur.data.manifest import read_manifest

    reading = request.reading
    read = read_manifest(table, reading, needs_images=embeddings is None)
    data = Data(read.paths, read.files, None, read.columns, table.folder, table.file)
    data = replace(data, reading=reading, path_column=read.path_column)
    if not any(map(os.path.isfile, data.files)):
        if embeddings is None:
            if reading.images:
                advice = f"None is in {some(reading.images)}. Check --images and --path-column."
            else:
                advice = why_missing(data.paths, data.root)
            raise NoImages(
                f"{table.title} lists no image that exists: {some(data.paths, 2)}. {advice}"
            )
        data = replace(data, files=[""] * len(data))
    if embeddings is not None:
        data = replace(data, embeddings=read_embeddings(embeddings, data.paths, data.root))
    if not request.labelled:
        return data

    places = read.places
    rows = split_mask(data, table.title, request)
    if only is not None:
        rows = np.array([file in only for file in data.files])
    if rows is not None:
        data = data.take(rows)
        places = places[rows]
    if not reading.label_column:
        data = replace(data, columns=label_studio.without_drafts(data.columns, table.title))
    data, places = _without_unlabelled(data, places, table, request)
    labels = read_labels(data.columns, table.title, reading, table.class_names)
    if labels is None:
        error = no_label_column(data.columns, table.title, reading, some(table.names, 20))
        raise NoLabels(*error.args)
    data = with_labels(data, labels)
    places = places[[name is not None for name in labels.names]]
    if reading.target and labels.columns[0] != data.reading.target:
        data, places = _one_row_per_image(data, places)
    spelled = with_one_spelling(data, request)
    _check_labels(spelled, table, places)
    spelled = replace(spelled, order=spelled.order or table.categories.get(labels.columns[0]))
    return spelled if merge_spellings else data


def _without_unlabelled(
    data: Data, places: np.ndarray, table: Table, request: Request
) -> tuple[Data, np.ndarray]:
    """Where each label has a column, the one for no label is dropped, with the rows that it has."""
    if label_column(data.columns, request.reading, table.class_names):
        return data, places
    name = next((name for name in data.columns if means_no_label(name, request)), None)
    if name is None:
        return data, places
    rows = rows_to_keep([flag_of(cell) == 1 for cell in data.columns[name]], table.title, request)
    data = replace(data, columns=data.columns.drop(columns=name))
    return data.take(rows), places[rows]


def _one_row_per_image(data: Data, places: np.ndarray) -> tuple[Data, np.ndarray]:
    """Where a table has a row for each of an image's labels, keep the target's or the first."""
    assert data.labels is not None
    chosen: dict[str, int] = {}
    for row, image in enumerate(identities(data.paths, data.files, data.root)):
        if image not in chosen or data.labels[row] == data.reading.target:
            chosen[image] = row
    rows = sorted(chosen.values())
    exclusive = data.exclusive if len(rows) == len(data) else None
    return replace(data.take(rows), exclusive=exclusive), places[rows]


def split_mask(data: Data, title: str, request: Request) -> np.ndarray | None:
    if request.split is None:
        return None
    is_training = request.classes is None
    name = data.source.stem.lower() if data.source and data.source.is_file() else "train"
    paths = () if re.search("train|val|test", name) else data.paths  # train.csv is one split
    return rows_of_split(
        data.columns, request.split, title, request.reading, is_training=is_training, paths=paths
    )


def with_labels(data: Data, labels: Labels) -> Data:
    """``data`` with these labels, less their columns and the rows that they leave out."""
    data = replace(
        data,
        labels=tidy([name or "" for name in labels.names]),
        columns=data.columns.drop(columns=labels.columns),
        reading=labels.reading,
        order=None if labels.order is None else tidy(labels.order),
        exclusive=labels.exclusive,
    )
    kept = np.array([name is not None for name in labels.names], bool)
    return data if kept.all() else data.take(kept)


def with_one_spelling(data: Data, request: Request) -> Data:
    """``data`` with one spelling for each class and for each group."""
    assert data.labels is not None
    if "group" in data.columns:
        groups = one_spelling(data.columns["group"].tolist(), tuple)
        data = replace(data, columns=data.columns.assign(group=groups))
    if request.classes is not None:
        return replace(data, labels=as_known(data.labels or [], request.classes))
    if data.reading.target:
        return data

    @cache
    def known() -> set[str]:
        parents = set(map(os.path.dirname, data.files))
        in_folders = {name for parent in parents for name in Path(parent).parts[-2:]}
        return {*request.known_names(), *in_folders, *(data.order or ())}

    labels = one_spelling(data.labels or [], known)
    classes = set(labels)
    if len(classes) <= MAX_CLASSES:
        check_single(classes, data.reading, known)
    return replace(data, labels=labels)


def tidy(labels: Sequence[str]) -> list[str]:
    """One spelling of accents, so that a class from a macOS folder matches one from a table."""
    tidied = {label: unicodedata.normalize("NFC", label).strip() or label for label in set(labels)}
    return [tidied[label] for label in labels]


def _check_labels(data: Data, table: Table, places: np.ndarray) -> None:
    labels = data.labels or []
    if empty := [row for row, label in enumerate(labels) if not label]:
        raise InputError(
            f"{table.title} has no label on {table.where(places[empty])} "
            f"({some((data.paths[row] for row in empty), 2)}). Fill it in, or leave such rows "
            "out with --blank skip. With --target, --blank negative reads a blank as a no."
        )
    first: dict[str, int] = {}
    clashes = []
    for row, image in enumerate(identities(data.paths, data.files, data.root)):
        earlier = first.setdefault(image, row)
        if labels[earlier] != labels[row]:
            clashes.append((earlier, row))
    if clashes:
        one, other = clashes[0]
        raise InputError(
            f"{table.title} gives {data.paths[one]!r} the labels {labels[one]!r} and "
            f"{labels[other]!r} ({table.where([places[one], places[other]])}); rows in conflict: "
            f"{len(clashes)}. Keep one label per image. If an image can have several, audit one "
            "against the rest with --target."
        )
