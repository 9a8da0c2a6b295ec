"""Arrays kept by content key in SQLite, shared by all runs and processes.

Each write is one transaction, so a kill or a full disk loses at most the batch in hand. Each row
carries a checksum of its key and value, so damage is a miss and never a wrong answer.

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

import numpy as np
from filelock import FileLock

from unspur.errors import InputError
from unspur.files import StrPath, atomic, cache_dir
from unspur.progress import bar, log

READER_VERSION = "reader-1"
"""Part of the namespace of what is computed from decoded files. A change of pixels changes it."""

_SCHEMA = "CREATE TABLE IF NOT EXISTS arrays (key BLOB UNIQUE, form BLOB, data BLOB, crc INTEGER)"
_SELECT = "SELECT CAST(key AS BLOB), CAST(form AS BLOB), CAST(data AS BLOB), crc FROM arrays"
_INSERT = "INSERT OR REPLACE INTO arrays VALUES (?, ?, ?, ?)"
# Any other error is damage, which takes many forms, even a message that is not text.
_NOT_DAMAGE = re.compile("SQLITE_(FULL|IOERR|BUSY|LOCKED|CANTOPEN|PERM|NOLFS|INTERRUPT)")
_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)
_CHUNK = 4096
_HASHERS = 4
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
    first: dict[str, int] = {}
    origin = np.array([first.setdefault(key, row) for row, key in enumerate(keys)], int)
    reasons = {first.pop("", -1): "there is no such file, or it may not be read"}
    caches = {name: ArrayCache(space) for name, space in namespaces.items() if space is not None}
    # Filled in place: small arrays held between batches fragment the heap by gigabytes.
    arrays: dict[str, np.ndarray] = {}
    has = {name: np.zeros(len(keys), bool) for name in namespaces}

    def keep(name: str, row: int, value: np.ndarray) -> None:
        if name not in arrays:
            arrays[name] = np.zeros((len(keys), *value.shape), value.dtype)
        arrays[name][row], has[name][row] = value, True

    for name, cache in caches.items():
        for key, value in cache.items(first):
            keep(name, first[key], value)
    complete = np.all(list(has.values()), axis=0)
    missing = [
        Missing(row, tuple(name for name in has if not has[name][row]))
        for row in first.values()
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
    return Found(arrays, ok, {int(row): reasons[origin[row]] for row in np.flatnonzero(~ok)})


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
        wanted = list(keys)
        for start in range(0, len(wanted), _CHUNK):
            chunk = [os.fsencode(key) for key in wanted[start : start + _CHUNK]]
            where = f" WHERE key IN ({','.join('?' * len(chunk))})"
            rows = self._execute(_SELECT + where, chunk) if self.file.exists() else []
            for key, form, data, _ in filter(_intact, rows):
                yield os.fsdecode(key), np.ndarray(*_parse_form(form), buffer=data)

    def put(self, keys: Iterable[str], arrays: Iterable[np.ndarray]) -> None:
        """Store all of ``arrays``, or none and raise ``InputError``."""
        rows = [_row(key, np.asarray(array)) for key, array in zip(keys, arrays, strict=True)]
        if rows:
            self._execute(_INSERT, rows, write=True)

    def _execute(self, sql: str, values: Sequence, *, write: bool = False) -> list[_Row]:
        def attempt() -> list[_Row]:
            with _connect(self.file) as db:
                return (db.executemany if write else db.execute)(sql, values).fetchall()

        # The lock keeps others out while a damaged file is being replaced.
        with _explained(self.file.parent), FileLock(self.file.with_suffix(".lock")):
            try:
                return attempt()
            except _ERRORS as error:
                if _NOT_DAMAGE.match(getattr(error, "sqlite_errorname", "")):
                    raise
                self._salvage()
                return attempt()

    def _salvage(self) -> None:
        """Replace a damaged file with the rows that can still be read from it."""
        with atomic(self.file) as draft, _connect(draft) as fresh:
            rows = filter(_intact, _readable(self.file))
            kept = fresh.executemany(_INSERT, rows).rowcount
        log.warning("%s was damaged. Kept %d entries; the rest are made again.", self.file, kept)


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


def _readable(file: Path, *, step: int = 8) -> Iterator[_Row]:
    """The rows of a damaged file, stepping over what cannot be read."""
    give_up = min(10_000, file.stat().st_size // 256)
    with closing(sqlite3.connect(file)) as db:
        with suppress(*_ERRORS):
            db.execute("PRAGMA writable_schema = ON")  # opens a file that was cut short
        after = failures = 0
        while failures < give_up:
            query = _SELECT.replace("SELECT", "SELECT rowid,") + " WHERE rowid > ?"
            try:
                for rowid, key, form, data, crc in db.execute(query, (after,)):
                    after, failures = max(after, rowid), 0
                    yield key, form, data, crc
                return
            except _ERRORS:
                after, failures = after + step, failures + 1


def _row(key: str, array: np.ndarray) -> _Row:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"The cache holds numbers, not {array.dtype}.")
    form = " ".join([array.dtype.str, *map(str, array.shape)]).encode()
    name, data = os.fsencode(key), array.tobytes()
    return name, form, data, zlib.crc32(data, zlib.crc32(name + form))


def _intact(row: _Row) -> bool:
    key, form, data, crc = row
    return None not in row and crc == zlib.crc32(data, zlib.crc32(key + form))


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
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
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
    known = ArrayCache("files")
    keys = []
    for start in range(0, len(files), _CHUNK):
        chunk = files[start : start + _CHUNK]
        fresh_since = time.time_ns() - _FRESH_NS
        stamps = [_stamp(file) for file in chunk]
        found = known.get(stamp for stamp, _ in stamps if stamp)
        unknown = {
            stamp: file
            for file, (stamp, _) in zip(chunk, stamps, strict=True)
            if stamp and stamp not in found
        }
        hashed = dict(zip(unknown, _hash_all(list(unknown.values())), strict=True))
        keys += [found[s].tobytes().hex() if s in found else hashed.get(s, "") for s, _ in stamps]
        new = {
            stamp: np.frombuffer(bytes.fromhex(hashed[stamp]), np.uint8)
            for stamp, changed in stamps
            if hashed.get(stamp) and changed < fresh_since and _HAS_CHANGE_TIME
        }
        with suppress(InputError):  # only a shortcut: a full disk must not stop a warm run
            known.put(new.keys(), new.values())
    return keys


def _hash_all(files: list[StrPath]) -> list[str]:
    """Reading and hashing release the interpreter, so a few threads keep a disk or a share busy."""
    parts = [files[start : start + 64] for start in range(0, len(files), 64)]
    with ThreadPoolExecutor(_HASHERS) as pool:
        return [
            key for part in pool.map(lambda part: [*map(content_key, part)], parts) for key in part
        ]


def _stamp(file: StrPath) -> tuple[str, int]:
    """What changes whenever a regular file does (``""`` for anything else), and when it did."""
    try:
        s = os.stat(file)  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return "", 0
    if not stat.S_ISREG(s.st_mode):
        return "", 0
    return f"{file} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}", max(
        s.st_mtime_ns, s.st_ctime_ns
    )
