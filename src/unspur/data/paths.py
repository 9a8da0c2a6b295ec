"""From paths as tables spell them to files. Strings and per-folder work, for a million rows."""

# pathlib is several times slower per row.
# ruff: noqa: PTH110, PTH111, PTH114, PTH117, PTH118

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from os.path import exists, expanduser, isabs, islink, join, realpath, split
from pathlib import Path


def resolve(paths: Iterable[str], root: Path) -> list[str]:
    """Absolute files, with links among the folders followed. The files need not exist."""
    base = realpath(root)

    @cache
    def real(folder: str) -> str:
        """The folder with a closing separator, at one look at the disk per new folder."""
        parent, name = split(folder)
        if not folder:
            found = base
        elif not name:
            found = real(parent) if parent != folder else realpath(folder)
        elif folder == "~":
            found = realpath(expanduser(folder))
        else:
            found = real(parent) + name
            if name in (".", "..") or islink(found):
                found = realpath(found)
        return join(found, "")

    files = []
    for path in paths:
        folder, slash, name = path.replace("\\", "/").rpartition("/")
        file = real(folder + slash) + name
        files.append(file if file.isascii() else _as_stored(file))
    return files


def _as_stored(file: str) -> str:
    """macOS writes an accent as a second character; elsewhere the two spellings are two names."""
    composed = unicodedata.normalize("NFC", file)
    decomposed = unicodedata.normalize("NFD", file)
    if composed == decomposed:
        return file
    folder, name = split(file)
    mixed = [join(folder, unicodedata.normalize(form, name)) for form in ("NFC", "NFD")]
    return next(filter(exists, (file, composed, decomposed, *mixed)), composed)


def why_missing(paths: Sequence[str], root: Path) -> str:
    """The likeliest reason that none of a table's paths is a file, and what to do about it."""
    path = paths[0].replace("\\", "/")
    if re.match(r"[a-z][a-z\d]+://", path):
        return "They are URLs. Download the images, and name their folder with --images."
    if isabs(path) or re.match(r"[A-Za-z]:/", path):
        return (
            "They are absolute, perhaps from another computer. Name the images' folder here with "
            "--images, or make the paths relative to the table."
        )
    if exists(path):
        return (
            "They are relative to the current folder, but a table's paths are read relative to "
            "the table. Pass --images . or change the paths."
        )
    return f"Paths are read relative to {root}. Name the images' folder with --images."
