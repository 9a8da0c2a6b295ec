"""Tables that ``predict`` and ``scores`` write. They replace their own output, and nothing else."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.cache import ArrayCache, content_key
from unspur.data.tables import write_csv
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run.records import Settings

if TYPE_CHECKING:
    import pandas as pd


class OutputFile:
    """Refuses ``path`` at once, unless it is new, empty, or exactly as ``verb`` last wrote it.

    A user's own table can have the same columns as ours, so the cache remembers each file's hash.
    """

    def __init__(self, path: StrPath, verb: str, settings: Settings, *inputs: Any) -> None:
        self.path = Path(path).expanduser()
        self._written = ArrayCache(f"written by {verb}")
        if not os.path.lexists(self.path):
            return
        for given in (*inputs, settings.predictions, settings.data.source):
            if isinstance(given, str | os.PathLike) and self._is(Path(given).expanduser()):
                raise InputError(f"{self.path} is an input of this run. Choose a new name.")
        if not self._is_replaceable():
            raise InputError(
                f"{self.path} exists, and is not an unchanged result of {verb}. Choose a new "
                "name, or delete it."
            )

    def write(self, table: pd.DataFrame) -> None:
        write_csv(table, self.path)
        with suppress(InputError):  # with no room in the cache, it is not replaced next time
            self._written.put([self._key()], [np.ones(1, bool)])

    def _is_replaceable(self) -> bool:
        if not self.path.is_file():
            return False
        is_empty = self.path.stat().st_size == 0
        return is_empty or bool(self._written.get([self._key()]))

    def _is(self, other: Path) -> bool:
        return other.exists() and self.path.exists() and self.path.samefile(other)

    def _key(self) -> str:
        return f"{content_key(self.path)} {self.path.resolve()}"
