"""One run's records, read and written by type."""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run import answers_file, checks_file, evaluations_file, marks_file, names_file
from unspur.run.answers_file import Answers
from unspur.run.checks_file import CheckedVersion
from unspur.run.folder import Folder
from unspur.run.marks_file import Mark
from unspur.run.records import Fix, Record, Settings, Summary
from unspur.run.relocation import follow_moved_files

R = TypeVar("R", bound=Record)

_EARLIER_FIX = "earlier fix"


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
        """`commit`, and keep the fix that is replaced as `earlier_fix`, unless this repeats it."""
        replaced = self._replaced_fix()
        if replaced and _recipe(replaced) == _recipe(fix):
            self.commit(fix, *records)
            return
        parts = {record.PART: record.to_part() for record in (fix, *records)}
        self._folder.commit({_EARLIER_FIX: Fix.PART}, **parts)

    def _replaced_fix(self) -> Fix | None:
        with suppress(InputError):  # a damaged fix is mended by fixing again
            return self.optional(Fix)
        return None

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

    def names(self) -> dict[str, str]:
        """The titles that people have given, by the concept's id."""
        return names_file.read(self.path)

    def name(self, concept: str, name: str) -> None:
        names_file.write(self.path, concept, name)

    def holding_marks(self) -> AbstractContextManager[object]:
        """Keep others from changing the marks."""
        return marks_file.lock(self.path)

    def record_evaluation(self, figures: dict[str, Any], fix_version: str | None) -> None:
        """Keep an evaluation of that fix, in place of any that it has of the same ``name``."""
        if fix_version == self.version(Fix):
            entry = evaluations_file.Entry(fix_version, self.read(Summary).stamp, figures)
            restorable = [fix_version, self._folder.version(_EARLIER_FIX)]
            evaluations_file.add(self.path, entry, restorable)

    def forget_evaluation(self, name: str) -> None:
        evaluations_file.remove(self.path, name)

    def evaluations(self) -> list[dict[str, Any]]:
        """Those of the current fix, oldest first, as `Evaluation.to_dict` gave them."""
        fix = self.version(Fix)
        rows = self.read(Summary).stamp
        entries = evaluations_file.read(self.path)
        return [entry.figures for entry in entries if entry.is_for(fix, rows)]

    def evaluations_to_repeat(self) -> list[str]:
        """The names of those that only another fix, or another model, has had."""
        current = {figures["name"] for figures in self.evaluations()}
        names = dict.fromkeys(entry.name for entry in evaluations_file.read(self.path))
        return [name for name in names if name not in current]

    def evaluations_version(self) -> int | None:
        """Changes whenever an evaluation is recorded."""
        return evaluations_file.version(self.path)

    def checked_versions(self) -> list[CheckedVersion]:
        """Oldest first."""
        return checks_file.read(self.path)

    def record_check(self, checked: CheckedVersion) -> None:
        checks_file.add(self.path, checked)


def _recipe(fix: Fix) -> tuple[object, ...]:
    """All that a fix is made from."""
    given = (fix.marks, fix.definitions, fix.stamp, fix.inputs, fix.val_keys.tobytes())
    return fix.method, fix.options, fix.seed, fix.threshold, *given
