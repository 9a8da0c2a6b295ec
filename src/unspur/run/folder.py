"""The run folder on disk, as untyped parts. `RunStore` gives them types.

``run.json`` holds the settings and names the current version of each *part*. A part is a folder
under ``parts/`` that is written once and never changed. A commit writes its new parts and then
replaces ``run.json``, so a kill or a full disk at any moment leaves the run as it was before.
"""

from __future__ import annotations

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from unspur.errors import InputError
from unspur.files import StrPath, atomic
from unspur.progress import log

T = TypeVar("T")

FORMAT = 1
MANIFEST = "run.json"
MARKS = "marks.json"
MARKS_LOCK = ".marks.lock"
EXAMPLES = "examples"
ANSWERS = "answers.json"
NAMES = "names.json"
CHECKS = "checks.json"

Part = dict[str, Any]
"""Named values: arrays, DataFrames, and anything that JSON can hold."""

_LOCK = ".work.lock"
# What a folder may hold and still become a run: the part that teams commit, and litter.
_COMMITTED = {MARKS, EXAMPLES, ANSWERS, NAMES, CHECKS}
_HARMLESS = {*_COMMITTED, MARKS_LOCK, ".DS_Store", ".gitignore", ".gitkeep"}


class _LoadedPart(NamedTuple):
    version: str
    values: Part


class Folder:
    """One run's files. Values read from it are kept until a commit replaces them."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = FileLock(self.path / _LOCK)
        self._loaded: dict[str, _LoadedPart] = {}
        self._manifest_text: bytes | None = None
        self._manifest: dict[str, Any] = {}
        self._staged: dict[str, Any] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What ``run.json`` says now; another process may have changed it."""
        if self._staged is not None:
            return self._staged
        file = self.path / MANIFEST
        if not file.is_file():
            raise InputError(
                f"{self.path} is not a run. Make one with `unspur find DATA --out {self.path}`."
            )
        text = file.read_bytes()
        if text != self._manifest_text:
            self._manifest = self._parse(text)
            self._manifest_text = text
        return self._manifest

    @property
    def exists(self) -> bool:
        """Whether a run has been finished here."""
        return (self.path / MANIFEST).exists()

    def version(self, name: str) -> str | None:
        """An id that changes whenever the part does, or None if there is no such part."""
        return self.settings["parts"].get(name)

    def part(self, name: str) -> Part | None:
        version = self.version(name)
        if version is None:
            return None
        if name in self._loaded and self._loaded[name].version == version:
            return self._loaded[name].values
        self._loaded.pop(name, None)  # so that a large part is not held twice
        try:
            values = self._read(self.path / "parts" / version)
        except InputError:
            if self.version(name) == version:
                raise
            return self.part(name)  # another command replaced it while it was being read
        self._loaded[name] = _LoadedPart(version, values)
        return values

    def commit(
        self, moves: Mapping[str, str] | None = None, /, **parts: Mapping[str, Any] | None
    ) -> None:
        """Replace these parts, all or none. None deletes a part.

        ``moves`` first gives each of its keys the part that is now stored under its value.
        """
        with self.working():
            old = self.settings["parts"]
            versions = dict(old)
            for new_name, old_name in (moves or {}).items():
                if old_name in old:
                    versions[new_name] = old[old_name]
            for name, values in parts.items():
                versions.pop(name, None)
                if values is not None:
                    versions[name] = f"{name}-{uuid.uuid4().hex[:12]}"
                    self._write(self.path / "parts" / versions[name], values)
                    self._loaded[name] = _LoadedPart(versions[name], dict(values))
            if self._staged is None:
                write_json(self.path / MANIFEST, self.settings | {"parts": versions})
            else:
                self._staged = self._staged | {"parts": versions}

    def amend(self, **settings: Any) -> None:
        """Change settings of the run that is being started."""
        assert self._staged is not None
        self._staged = self._staged | settings

    @contextmanager
    def starting(self, settings: dict[str, Any]) -> Iterator[None]:
        """Make the run afresh. Others see the old run, if any, until the block ends well.

        Marks stay. So does a fix, which knows whether it still fits the data.
        """
        self._check_ours()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.working():
            kept = self._published()
            parts = {"fix": kept["fix"]} if "fix" in kept else {}
            self._staged = {"format": FORMAT, **settings, "parts": parts}
            try:
                yield
                write_json(self.path / MANIFEST, self._staged)
            finally:
                self._staged = None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Hold the run against other commands that write to it. Marking is not held up."""
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another command that is working on %s.", self.path)
            self._lock.acquire()
        try:
            yield
        finally:
            if self._lock.lock_counter == 1:
                self._sweep()
            self._lock.release()

    def _check_ours(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a new folder.")
        found = {entry.name for entry in self.path.glob("*")}
        if not self._published() and found - _HARMLESS and _LOCK not in found:
            raise InputError(f"{self.path} holds files and is not a run. Give --out a new folder.")

    def _parse(self, text: bytes) -> dict[str, Any]:
        try:
            settings = json.loads(text)
            found = settings["format"]
            _ = settings["parts"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path / MANIFEST} is damaged or is not unspur's. Restore it, or copy "
                f"{MARKS} to a new folder and run `unspur find` with that as --out."
            ) from error
        if found != FORMAT:
            raise InputError(
                f"{self.path} has format {found} and this unspur reads {FORMAT}. Upgrade unspur."
            )
        return settings

    def _published(self) -> dict[str, str]:
        """The version of each part; none before the first commit."""
        return self.settings["parts"] if self.exists else {}

    def _sweep(self) -> None:
        """Delete parts that were replaced, or that failed or killed work left behind."""
        with suppress(InputError, OSError):
            current = self._published().values()
            for part in (self.path / "parts").glob("*"):
                if part.name not in current:
                    shutil.rmtree(part, ignore_errors=True)

    def _write(self, folder: Path, values: Mapping[str, Any]) -> None:
        arrays = {}
        tables = {}
        plain = {}
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                arrays[name] = np.asarray(value, order="C")
            elif hasattr(value, "to_parquet"):
                tables[name] = value
            else:
                plain[name] = value
        with atomic(folder / "arrays.safetensors") as draft:
            save_file(arrays, draft)
        for name, table in tables.items():
            with atomic(folder / f"{name}.parquet") as draft:
                table.to_parquet(draft)
        write_json(folder / "values.json", {"values": plain, "tables": list(tables)})

    def _read(self, folder: Path) -> Part:
        try:
            about = json.loads((folder / "values.json").read_bytes())
            values = about["values"] | load_file(folder / "arrays.safetensors")
            for name in about["tables"]:
                import pandas as pd

                values[name] = pd.read_parquet(folder / f"{name}.parquet")
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            is_fix = folder.name.startswith("fix")
            command = "`unspur fix`" if is_fix else "`unspur find` or `unspur train`"
            raise InputError(
                f"{folder} is missing or damaged. Run {command} again; the marks are kept."
            ) from error
        return values


def read_entries(file: Path, parse: Callable[[bytes], tuple[T, ...]], example: str) -> list[T]:
    """The entries of a JSON list that people may edit; none if the file is not there."""
    if not file.exists():
        return []
    try:
        return list(parse(file.read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} cannot be read ({error!r}). Correct it: it is a JSON list of entries like "
            f"{example}."
        ) from error


def write_json(file: Path, value: Any) -> None:
    with atomic(file) as draft:
        text = json.dumps(value, indent=1, ensure_ascii=False)
        draft.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
