"""A data set once it has been read: a list of image files with labels and columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unspur.data.reading import Reading
from unspur.data.splits import Split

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
    reading: Reading = field(default_factory=Reading)  # how to read more of this data set
    path_column: str | None = None  # the table's name for `paths`
    order: list[str] | None = None  # of the labels, where the source has one of its own
    exclusive: list[str] | None = None  # the target and the labels that never go with it, if any

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        classes = "no labels" if self.labels is None else f"{len(set(self.labels))} classes"
        return f"Data({len(self)} rows, {classes}, from {self.source or 'memory'})"

    def take(self, rows: Sequence[int] | np.ndarray | slice) -> Data:
        """The rows given by numbers, a mask or a slice."""
        if not isinstance(rows, slice | np.ndarray):
            rows = list(rows)
        at = np.arange(len(self))[rows]
        numbers = at.tolist()
        return replace(
            self,
            paths=[self.paths[i] for i in numbers],
            files=[self.files[i] for i in numbers],
            labels=None if self.labels is None else [self.labels[i] for i in numbers],
            columns=self.columns.iloc[at].reset_index(drop=True),
            embeddings=None if self.embeddings is None else self.embeddings[at],
        )


@dataclass(frozen=True)
class Request:
    """The arguments of `read_data` that every kind of source needs."""

    split: Split | None
    labelled: bool
    reading: Reading
    classes: Sequence[str] | None = None
    known_names: Callable[[], Iterable[str]] = field(default=tuple)
