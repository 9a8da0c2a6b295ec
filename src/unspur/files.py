"""Where the cache lives, and writes that either finish or leave no trace."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from safetensors import SafetensorError

StrPath = str | os.PathLike[str]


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
        elif target.is_dir():
            target.rmdir()  # refuses one that holds files
        draft.replace(target)
    except SafetensorError as error:  # its name for a full disk
        raise OSError(f"Cannot write {target}: {error}") from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)
