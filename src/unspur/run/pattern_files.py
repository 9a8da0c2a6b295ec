"""The definitions of patterns.

``find`` stores those that it discovers as a record. Once a pattern is marked or taught, its
definition is also written beside the example images, where another ``find`` leaves it alone.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from unspur.errors import InputError
from unspur.files import atomic
from unspur.run.folder import EXAMPLES, Part
from unspur.run.records import Record
from unspur.run.store import RunStore

DICTIONARY = ("mean", "whitening", "clusters")
PART_COUNT = "part_count"
"""With `DICTIONARY`, unless the dictionary has no parts of things."""

_PATTERN = ("weight", "bias", "regions", "levels", "is_distinct", "is_local", "place")


@dataclass(frozen=True, eq=False)
class Definition:
    """Statistics over many images, from which no image can be recovered."""

    encoder: str
    """The revision of the encoder whose patch features it scores."""
    arrays: Mapping[str, np.ndarray]
    """`DICTIONARY`; a detector's ``weight`` and ``bias``; the clusters of its ``regions`` and their
    ``levels``; ``is_distinct`` and ``is_local``; and how often it is in each ``place``."""


@dataclass(frozen=True, eq=False)
class Patterns(Record):
    """The patch dictionary of the last ``find``, and the patterns that it found with it."""

    PART = "patterns"

    dictionary: Mapping[str, np.ndarray]
    found: Mapping[int, Mapping[str, np.ndarray]]

    def to_part(self) -> Part:
        own = {f"{n}/{name}": x for n, arrays in self.found.items() for name, x in arrays.items()}
        return own | dict(self.dictionary)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        found: dict[int, dict[str, np.ndarray]] = {}
        dictionary = {key: array for key, array in part.items() if "/" not in key}
        for key in part.keys() - dictionary.keys():
            number, name = key.split("/")
            found.setdefault(int(number), {})[name] = part[key]
        return cls(dictionary, dict(sorted(found.items())))


def read(store: RunStore, number: int) -> Definition | None:
    file = _file(store, number)
    if file.exists():
        return _load(file, file.stat().st_mtime_ns)
    patterns = store.optional(Patterns)
    if patterns is None or number not in patterns.found:
        return None
    arrays = {**patterns.dictionary, **patterns.found[number]}
    return Definition(store.settings.encoder["revision"], arrays)


def keep(store: RunStore, number: int) -> None:
    """Write a pattern's definition where it outlives the run's parts, unless it is there."""
    file = _file(store, number)
    definition = None if file.exists() else read(store, number)
    if definition:
        arrays = {name: np.ascontiguousarray(x) for name, x in definition.arrays.items()}
        with atomic(file) as draft:
            save_file(arrays, draft, {"encoder": definition.encoder})


def kept_numbers(store: RunStore) -> list[int]:
    names = (file.name for file in (store.path / EXAMPLES).glob("pattern-*"))
    found = (re.fullmatch(r"pattern-(\d+)\.safetensors", name) for name in names)
    return sorted(int(match[1]) for match in found if match)


def _file(store: RunStore, number: int) -> Path:
    return store.path / EXAMPLES / f"pattern-{number}.safetensors"


@lru_cache(maxsize=32)
def _load(file: Path, modified: int) -> Definition:
    try:
        with safe_open(file, "numpy") as stored:
            names = {*DICTIONARY, *_PATTERN, *stored.keys()}
            arrays = {name: stored.get_tensor(name) for name in names}
            return Definition(stored.metadata()["encoder"], arrays)
    except (SafetensorError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged. Restore it, or delete it and the marks on its pattern."
        ) from error
