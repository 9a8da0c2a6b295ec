"""One run's records, read and written by type."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from unspur.errors import InputError
from unspur.files import StrPath
from unspur.store import answers_file, marks_file
from unspur.store.answers_file import Answers
from unspur.store.folder import Folder, write_json
from unspur.store.marks_file import Mark
from unspur.store.records import Fix, Record, Settings

R = TypeVar("R", bound=Record)

_EARLIER_FIX = "earlier fix"
_EVALUATION = "evaluation.json"


class RunStore:
    """Every read shows the folder as it is now, which another process may have changed."""

    def __init__(self, path: StrPath) -> None:
        self._folder = Folder(path)
        self._parsed: tuple[dict[str, Any], Settings] | None = None

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def exists(self) -> bool:
        """Whether a run has been finished here."""
        return self._folder.exists

    @property
    def settings(self) -> Settings:
        values = self._folder.settings
        if self._parsed is None or self._parsed[0] is not values:
            self._parsed = values, Settings.from_json(values)
        return self._parsed[1]

    @property
    def how_to_remake(self) -> str:
        """Advice for when the training data no longer matches the run."""
        verb = "train" if self.settings.is_bottleneck else "find"
        return f"Run `unspur {verb}` again with --out {self.path}; the marks are kept."

    def read(self, kind: type[R]) -> R:
        """A record that every finished run has."""
        record = self.optional(kind)
        if record is None:
            raise InputError(f"{self.path} has no {kind.PART}. Run `unspur find` or `train` again.")
        return record

    def optional(self, kind: type[R]) -> R | None:
        part = self._folder.part(kind.PART)
        return None if part is None else kind.from_part(part)

    def version(self, kind: type[Record]) -> str | None:
        """An id that changes whenever the record does, or None if there is no such record."""
        return self._folder.version(kind.PART)

    def commit(self, *records: Record) -> None:
        """Replace these records, all or none."""
        self._folder.commit(**{record.PART: record.to_part() for record in records})

    def commit_fix(self, fix: Fix, *records: Record) -> None:
        """`commit`, and keep the fix that is replaced as `earlier_fix`."""
        parts = {record.PART: record.to_part() for record in (fix, *records)}
        self._folder.commit({_EARLIER_FIX: Fix.PART}, **parts)

    def earlier_fix(self) -> Fix | None:
        part = self._folder.part(_EARLIER_FIX)
        return None if part is None else Fix.from_part(part)

    def swap_fixes(self, *records: Record) -> None:
        """Make `earlier_fix` the fix and the fix the earlier one, and `commit` with that."""
        parts = {record.PART: record.to_part() for record in records}
        self._folder.commit({_EARLIER_FIX: Fix.PART, Fix.PART: _EARLIER_FIX}, **parts)

    def starting(self, settings: Settings) -> AbstractContextManager[None]:
        """Make the run afresh. Others see the old run, if any, until the block ends well."""
        return self._folder.starting(settings.to_json())

    def amend(self, **settings: Any) -> None:
        """Change fields of `Settings` while the run is being started."""
        self._folder.amend(**settings)

    def working(self) -> AbstractContextManager[None]:
        """Hold the run against other commands that write to it. Marking is not held up."""
        return self._folder.working()

    def marks(self) -> list[Mark]:
        return marks_file.read(self.path)

    @contextmanager
    def editing_marks(self) -> Iterator[list[Mark]]:
        """Yield the marks to change in place. Two writers never lose each other's changes."""
        with marks_file.editing(self.path) as marks:
            yield marks

    def answers(self) -> dict[str, Answers]:
        """By the concept's name in lower case."""
        return answers_file.read(self.path)

    def editing_answers(self) -> AbstractContextManager[dict[str, Answers]]:
        return answers_file.editing(self.path)

    def holding_marks(self) -> AbstractContextManager[object]:
        """Keep others from changing the marks."""
        return marks_file.lock(self.path)

    def record_evaluation(self, figures: dict[str, Any]) -> None:
        """Keep an evaluation of the current fix. A read-only run keeps none."""
        with suppress(OSError):
            write_json(self.path / _EVALUATION, figures | {"fix": self.version(Fix)})

    def evaluations_version(self) -> int | None:
        """Changes whenever an evaluation is recorded."""
        file = self.path / _EVALUATION
        return file.stat().st_mtime_ns if file.exists() else None

    def last_evaluation(self) -> dict[str, Any] | None:
        """The last evaluation of the current fix, as `Evaluation.to_dict` gave it."""
        file = self.path / _EVALUATION
        found = json.loads(file.read_bytes()) if file.exists() else None
        return found if found and found["fix"] == self.version(Fix) else None
