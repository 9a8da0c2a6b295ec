"""One run's records, read and written by type."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run import answers_file, marks_file
from unspur.run.answers_file import Answers
from unspur.run.folder import Folder, write_json
from unspur.run.marks_file import Mark
from unspur.run.records import Fix, Record, Settings, Summary
from unspur.run.relocation import follow_moved_files

R = TypeVar("R", bound=Record)

_EARLIER_FIX = "earlier fix"
_EVALUATION = "evaluation.json"
_EVALUATION_LOCK = ".evaluation.lock"


class RunStore:
    """Every read shows the folder as it is now, which another process may have changed."""

    def __init__(self, path: StrPath) -> None:
        self._folder = Folder(path)
        self._settings: Settings | None = None
        self._settings_json: dict[str, Any] | None = None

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
        if self._settings is None or self._settings_json is not values:
            self._settings = follow_moved_files(Settings.from_json(values), self.path)
            self._settings_json = values
        return self._settings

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

    def editing_marks(self) -> AbstractContextManager[list[Mark]]:
        """Yield the marks to change in place. Two writers never lose each other's changes."""
        return marks_file.editing(self.path)

    def answers(self) -> dict[str, Answers]:
        """By the concept's name in lower case."""
        return answers_file.read(self.path)

    def editing_answers(self) -> AbstractContextManager[dict[str, Answers]]:
        return answers_file.editing(self.path)

    def holding_marks(self) -> AbstractContextManager[object]:
        """Keep others from changing the marks."""
        return marks_file.lock(self.path)

    def record_evaluation(self, figures: dict[str, Any], fix_version: str | None) -> None:
        """Keep an evaluation of that fix, in place of any of the same ``name``."""
        with FileLock(self.path / _EVALUATION_LOCK):
            if fix_version == self.version(Fix):
                earlier = [one for one in self.evaluations() if one["name"] != figures["name"]]
                about = {"fix": fix_version, "rows": self.read(Summary).stamp, "earlier": earlier}
                write_json(self.path / _EVALUATION, figures | about)

    def evaluations(self) -> list[dict[str, Any]]:
        """Those of the current fix, oldest first, as `Evaluation.to_dict` gave them."""
        try:
            last = json.loads((self.path / _EVALUATION).read_bytes())
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise InputError(f"{self.path / _EVALUATION} is damaged. Delete it.") from error
        stamp = self.read(Summary).stamp
        if (last.pop("fix"), last.pop("rows", stamp)) != (self.version(Fix), stamp):
            return []
        return [*last.pop("earlier", []), {"name": "unnamed data"} | last]

    def evaluations_version(self) -> int | None:
        """Changes whenever an evaluation is recorded."""
        file = self.path / _EVALUATION
        return file.stat().st_mtime_ns if file.exists() else None
