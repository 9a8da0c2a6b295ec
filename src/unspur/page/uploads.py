"""Held-out images that a browser sends, kept in a private folder until they are read."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from unspur.errors import InputError

MOST_FILES = 100_000
_SPARE_BYTES = 2**30  # of the disk, left free


class Uploads:
    """Each batch is one choice of files, in the folders that they had on the user's machine."""

    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="unspur-uploads-")
        self._batches = 0

    def begin(self, files: int, size: int) -> int:
        """Make room for ``files`` files of ``size`` bytes in all, and number the batch."""
        if files > MOST_FILES:
            raise InputError(f"That is {files:,} files. Choose at most {MOST_FILES:,}.")
        if size > shutil.disk_usage(self._root.name).free - _SPARE_BYTES:
            raise InputError("The machine that runs the review has no room for these files.")
        self._batches += 1
        Path(self._root.name, str(self._batches)).mkdir()
        return self._batches

    def folder(self, batch: int) -> Path:
        if not 0 < batch <= self._batches:
            raise InputError("That upload is not here. Choose the files again.")
        return Path(self._root.name, str(batch)).resolve()

    async def save(self, batch: int, name: str, content: AsyncIterator[bytes]) -> None:
        """``name`` is the file's path inside the chosen folder, with forward slashes."""
        parts = PureWindowsPath(name)  # it splits at both kinds of slash, and knows drives
        if parts.anchor or ".." in parts.parts or not parts.name or "\0" in name:
            raise InputError(f"{name!r} is not the name of a file inside the folder.")
        file = self.folder(batch) / PurePosixPath(name)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as out:
                async for chunk in content:
                    out.write(chunk)
        except OSError as error:
            raise InputError(f"{name!r} could not be saved: {error.strerror}.") from error

    def close(self) -> None:
        self._root.cleanup()
