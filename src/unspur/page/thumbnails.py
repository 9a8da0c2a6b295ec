"""The pictures of a static report: a bounded number, made once and kept beside it."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from unspur.data.images import UnreadableImage
from unspur.page.pictures import drawn
from unspur.page.views import Box

SIZE = 256
MOST_PICTURES = 1000
MOST_BYTES = 400_000_000
"""Decoding time follows the size of the files, so large photos get fewer thumbnails."""


def name_of(key: bytes, box: Box | None) -> str:
    """A file name that follows the image's content ``key``, and says nothing of its path."""
    return hashlib.sha256(key + repr((SIZE, box)).encode()).hexdigest()[:20] + ".jpg"


def keep(folder: Path, wanted: Iterable[tuple[str, str, Box | None]]) -> set[str]:
    """Fill ``folder`` with the first of ``wanted`` (name, file, box), and clear out the rest.

    Returns the names that are there.
    """
    chosen: dict[str, tuple[str, Box | None]] = {}
    spent = 0
    for name, file, box in wanted:
        if len(chosen) >= MOST_PICTURES or spent >= MOST_BYTES:
            break
        if name not in chosen:
            chosen[name] = file, box
            with suppress(OSError):
                spent += Path(file).stat().st_size
    there = {file.name for file in folder.glob("*.jpg")}
    for name in there - chosen.keys():
        (folder / name).unlink(missing_ok=True)

    def make(name: str) -> bool:
        file, box = chosen[name]
        try:
            jpeg = drawn(file, SIZE, box)
        except UnreadableImage:
            return False
        # Not files.atomic: a thousand fsyncs would take longer than the rest of the report.
        folder.mkdir(exist_ok=True)
        draft = folder / f"draft-{name}"
        draft.write_bytes(jpeg)
        draft.replace(folder / name)
        return True

    missing = [name for name in chosen if name not in there]
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(make, missing))
    return chosen.keys() - {name for name, ok in zip(missing, made, strict=True) if not ok}
