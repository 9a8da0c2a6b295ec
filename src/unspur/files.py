"""Where the cache lives, and writes that either finish or leave no trace."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

StrPath = str | os.PathLike[str]

_ON_WINDOWS = os.name == "nt"
_WAITS = (0.01, 0.05, 0.25, 1.0, 3.0)  # seconds


def cache_dir() -> Path:
    """The folder that all runs share, readable by its owner alone. ``UNSPUR_CACHE`` moves it."""
    folder = Path(os.environ.get("UNSPUR_CACHE") or platformdirs.user_cache_dir("unspur"))
    folder = folder.expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a new folder at; it becomes ``target`` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.draft.{target.name}")
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        _replace(draft, target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def _replace(draft: Path, target: Path) -> None:
    """Windows cannot replace a folder, or a file while a reader or a virus scanner has it open."""
    if _ON_WINDOWS and draft.is_dir() and target.is_dir():
        target.rmdir()  # refuses one that holds files, as a rename does elsewhere
    for wait in _WAITS if _ON_WINDOWS else ():
        try:
            draft.replace(target)
            return
        except PermissionError:
            time.sleep(wait)
    draft.replace(target)
