"""Arrays kept by content key in SQLite, shared by all runs and processes.

Each write is one transaction, so a kill or a full disk loses at most the batch in hand. Each row
carries a checksum of its key and value, so damage is a miss and never a wrong answer. A file that
SQLite cannot read is deleted, and its values are computed again.

:func:`compute_missing` is the one place that looks values up, computes the rest and stores them.
:func:`cached` is its short form for one array a key.
"""

import hashlib
import os
import re
import sqlite3
import stat
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from unspur.errors import InputError
from unspur.files import StrPath, cache_dir
from unspur.progress import bar, log

READER_VERSION = "reader-1"
"""Part of the namespace of what is computed from decoded files. A change of pixels changes it."""

_SCHEMA = "CREATE TABLE IF NOT EXISTS arrays (key BLOB UNIQUE, form BLOB, data BLOB, crc INTEGER)"
_SELECT = "SELECT CAST(key AS BLOB), CAST(form AS BLOB), CAST(data AS BLOB), crc FROM arrays"
_INSERT = "INSERT OR REPLACE INTO arrays VALUES (?, ?, ?, ?)"
# These leave the file sound. Damage takes many forms, even a message that is not text.
_NOT_DAMAGE = re.compile("SQLITE_(FULL|IOERR|BUSY|LOCKED|CANTOPEN|PERM|NOLFS|INTERRUPT)")
_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)
_CHUNK = 4096
_HASHERS = 4
_FILES_PER_HASHING_TASK = 64
_PATIENCE_SECONDS = 600
# File times tick coarsely (2 s on FAT), so a file this fresh could change again unnoticed.
_FRESH_NS = 3_000_000_000
# On Windows st_ctime is the time of creation, so an edit that keeps the date leaves no trace.
_HAS_CHANGE_TIME = os.name != "nt"

_Row = tuple[bytes, bytes, bytes, int]


@dataclass(frozen=True)
class Missing:
    """A row of ``keys``, and the names of the arrays that the cache lacks for it."""

    row: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Computed:
    """The arrays made for a row, by name, or the reason that there are none."""

    row: int
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    failure: str = ""

    @classmethod
    def each(cls, rows: Iterable[int], arrays: Mapping[str, np.ndarray]) -> list["Computed"]:
        """One for each of ``rows``, from arrays that have a row for each."""
        return [
            cls(row, {name: array[index] for name, array in arrays.items()})
            for index, row in enumerate(rows)
        ]


@dataclass(frozen=True)
class Found:
    """One row for each key. Rows that are not ``ok`` are zeros, and ``failures`` says why."""

    arrays: dict[str, np.ndarray]  # has no entry for a name that no row has a value for
    ok: np.ndarray  # (n,) bool
    failures: dict[int, str]

    def array(self, name: str, shape: Callable[[], Sequence[int]], dtype: type) -> np.ndarray:
        """The array called ``name``. ``shape`` gives a row's, where no row has a value."""
        if name in self.arrays:
            return self.arrays[name]
        return np.zeros((len(self.ok), *shape()), dtype)


def compute_missing(
    namespaces: Mapping[str, str | None],
    keys: Sequence[str],
    compute: Callable[[list[Missing]], Generator[list[Computed], None, None]],
    *,
    progress: str | None = None,
) -> Found:
    """Several named arrays for each key, from the cache or else from ``compute``.

    Args:
        namespaces: for each name, a text that holds everything but the key that decides the value,
            or None for values that must not be stored.
        keys: a repeated key is computed once. The empty key stands for a file that is not there.
        compute: yields batches of results in any order. Each is stored as it comes, so an
            interrupted call resumes. It is not called if nothing is missing.
        progress: the title of a progress bar.
    """
    first_row: dict[str, int] = {}
    origin = np.array([first_row.setdefault(key, row) for row, key in enumerate(keys)], int)
    reasons: dict[int, str] = {}
    if "" in first_row:
        reasons[first_row.pop("")] = "there is no such file, or it may not be read"
    caches = {name: ArrayCache(space) for name, space in namespaces.items() if space is not None}
    # Filled in place: small arrays held between batches fragment the heap by gigabytes.
    arrays: dict[str, np.ndarray] = {}
    has = {name: np.zeros(len(keys), bool) for name in namespaces}

    def keep(name: str, row: int, value: np.ndarray) -> None:
        if name not in arrays:
            arrays[name] = np.zeros((len(keys), *value.shape), value.dtype)
        arrays[name][row] = value
        has[name][row] = True

    for name, cache in caches.items():
        for key, value in cache.items(first_row):
            keep(name, first_row[key], value)
    complete = np.all(list(has.values()), axis=0)
    missing = [
        Missing(row, tuple(name for name in has if not has[name][row]))
        for row in first_row.values()
        if not complete[row]
    ]
    if missing:
        shown = bar(progress, len(missing)) if progress else nullcontext(lambda count: None)
        with closing(compute(missing)) as work, shown as advance:
            for batch in work:
                reasons |= {one.row: one.failure for one in batch if one.failure}
                for name in namespaces:
                    new = {one.row: one.arrays[name] for one in batch if name in one.arrays}
                    if name in caches:
                        caches[name].put([keys[row] for row in new], new.values())
                    for row, value in new.items():
                        keep(name, row, value)
                advance(len(batch))

    ok = np.all(list(has.values()), axis=0)[origin]
    copies = np.flatnonzero(origin != np.arange(len(keys)))
    for array in arrays.values():
        array[copies] = array[origin[copies]]
        array[~ok] = 0
    failures = {int(row): reasons[origin[row]] for row in np.flatnonzero(~ok)}
    return Found(arrays, ok, failures)


def cached(
    namespace: str | None,
    keys: Sequence[str],
    compute: Callable[[list[int]], Iterable[np.ndarray]],
    *,
    batch_size: int = 16,
    progress: str | None = None,
) -> np.ndarray:
    """``(len(keys), ...)``. ``compute`` gives one array for each of a batch of rows of ``keys``."""

    def in_batches(missing: list[Missing]) -> Generator[list[Computed], None, None]:
        for start in range(0, len(missing), batch_size):
            rows = [one.row for one in missing[start : start + batch_size]]
            made = zip(rows, compute(rows), strict=True)
            yield [Computed(row, {"value": value}) for row, value in made]

    found = compute_missing({"value": namespace}, keys, in_batches, progress=progress)
    return found.array("value", tuple, np.float32)


class ArrayCache:
    """One file of arrays. ``namespace`` must name everything but the key that decides a value."""

    def __init__(self, namespace: str) -> None:
        label = re.sub(r"[^A-Za-z0-9]+", "-", namespace)[:40].strip("-")
        digest = hashlib.sha256(os.fsencode(namespace)).hexdigest()[:16]
        with _explained("its folder"):
            self.file = cache_dir() / f"{label}-{digest}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, np.ndarray]:
        """The read-only arrays stored under any of ``keys``."""
        return dict(self.items(keys))

    def items(self, keys: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        """:meth:`get`, a few thousand arrays in memory at a time, in no particular order."""
        if not self.file.exists():
            return
        wanted = list(keys)
        for start in range(0, len(wanted), _CHUNK):
            chunk = [os.fsencode(key) for key in wanted[start : start + _CHUNK]]
            placeholders = ",".join("?" for _ in chunk)
            rows = self._execute(f"{_SELECT} WHERE key IN ({placeholders})", chunk)
            for key, form, data, _ in filter(_intact, rows):
                shape, dtype = _parse_form(form)
                yield os.fsdecode(key), np.ndarray(shape, dtype, buffer=data)

    def put(self, keys: Iterable[str], arrays: Iterable[np.ndarray]) -> None:
        """Store all of ``arrays``, or none and raise ``InputError``."""
        rows = [_row(key, np.asarray(array)) for key, array in zip(keys, arrays, strict=True)]
        if rows:
            self._execute(_INSERT, rows, write=True)

    def _execute(self, sql: str, values: Sequence, *, write: bool = False) -> list[_Row]:
        def attempt() -> list[_Row]:
            with _connect(self.file) as db:
                cursor = db.executemany(sql, values) if write else db.execute(sql, values)
                return cursor.fetchall()

        # The lock keeps others out while a damaged file is being deleted.
        with _explained(self.file.parent), FileLock(self.file.with_suffix(".lock")):
            try:
                return attempt()
            except _ERRORS as error:
                if _NOT_DAMAGE.match(getattr(error, "sqlite_errorname", "")):
                    raise
                log.warning("%s was damaged. What it held is computed again.", self.file)
                self.file.unlink()
                return attempt()


@contextmanager
def _explained(where: StrPath) -> Iterator[None]:
    try:
        yield
    except (*_ERRORS, OSError) as error:
        raise InputError(
            f"Cannot use the cache in {where} ({error}). Free some disk space or set UNSPUR_CACHE "
            "to another folder, then run again: finished work is kept."
        ) from error


@contextmanager
def _connect(file: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. The default rollback journal, unlike WAL, also works on network disks."""
    with closing(sqlite3.connect(file, timeout=_PATIENCE_SECONDS)) as db, db:
        db.execute(_SCHEMA)
        yield db


def _row(key: str, array: np.ndarray) -> _Row:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"The cache holds numbers, not {array.dtype}.")
    name = os.fsencode(key)
    form = " ".join([array.dtype.str, *map(str, array.shape)]).encode()
    data = array.tobytes()
    return name, form, data, _checksum(name, form, data)


def _checksum(key: bytes, form: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key + form))


def _intact(row: _Row) -> bool:
    key, form, data, crc = row
    return None not in row and crc == _checksum(key, form, data)


@lru_cache(maxsize=64)
def _parse_form(form: bytes) -> tuple[tuple[int, ...], np.dtype]:
    dtype, *shape = form.decode().split()
    return tuple(map(int, shape)), np.dtype(dtype)


def digest(*parts: str | bytes | np.ndarray) -> str:
    """One short hash of texts and arrays."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            part = part.tobytes()
        elif isinstance(part, str):
            part = part.encode()
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()[:32]


def content_key(file: StrPath) -> str:
    """A hash of the file's bytes, or ``""`` if it cannot be read."""
    try:
        with Path(file).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError:
        return ""


def content_keys(files: Sequence[StrPath]) -> list[str]:
    """:func:`content_key` of each file. One whose inode, size and times are known is not read."""
    remembered = ArrayCache("files")
    keys = []
    for start in range(0, len(files), _CHUNK):
        keys += _content_keys(files[start : start + _CHUNK], remembered)
    return keys


def _content_keys(files: Sequence[StrPath], remembered: ArrayCache) -> list[str]:
    fresh_since = time.time_ns() - _FRESH_NS
    stamps = [_stamp(file) for file in files]
    found = remembered.items(stamp.text for stamp in stamps if stamp.text)
    known = {text: key.tobytes().hex() for text, key in found}
    unknown = {
        stamp: file
        for file, stamp in zip(files, stamps, strict=True)
        if stamp.text and stamp.text not in known
    }
    settled = {}
    for stamp, key in zip(unknown, _hash_all(list(unknown.values())), strict=True):
        known[stamp.text] = key
        if key and stamp.changed_ns < fresh_since and _HAS_CHANGE_TIME:
            settled[stamp.text] = np.frombuffer(bytes.fromhex(key), np.uint8)
    with suppress(InputError):  # it only saves time: a full disk must not stop a warm run
        remembered.put(settled.keys(), settled.values())
    return [known.get(stamp.text, "") for stamp in stamps]


def _hash_all(files: list[StrPath]) -> list[str]:
    """Reading and hashing release the interpreter, so a few threads keep a disk or a share busy."""

    def hash_some(start: int) -> list[str]:
        return [content_key(file) for file in files[start : start + _FILES_PER_HASHING_TASK]]

    with ThreadPoolExecutor(_HASHERS) as pool:
        parts = pool.map(hash_some, range(0, len(files), _FILES_PER_HASHING_TASK))
        return [key for part in parts for key in part]


class _Stamp(NamedTuple):
    text: str
    """Changes whenever a regular file does. Empty for anything else."""
    changed_ns: int


def _stamp(file: StrPath) -> _Stamp:
    try:
        about = os.stat(file)  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return _Stamp("", 0)
    if not stat.S_ISREG(about.st_mode):
        return _Stamp("", 0)
    text = f"{file} {about.st_ino} {about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"
    return _Stamp(text, max(about.st_mtime_ns, about.st_ctime_ns))
