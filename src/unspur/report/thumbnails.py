"""The pictures of a static report: a bounded number, made once and kept beside it."""

import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import Image

from unspur.errors import InputError

SIZE = 256
_QUALITY = 70
MOST_PICTURES = 1000
MOST_BYTES = 400_000_000
"""Decoding time follows the size of the files, so large photos get fewer thumbnails."""


@dataclass(frozen=True)
class Thumbnail:
    """``content`` holds all that decides its pixels. ``file`` is what ``draw`` decodes, if any."""

    content: str
    file: str
    draw: Callable[[], bytes]

    @property
    def name(self) -> str:
        """It says nothing of the image's path."""
        return hashlib.sha256(f"{SIZE} {self.content}".encode()).hexdigest()[:20] + ".jpg"


def keep(folder: Path, wanted: Iterable[Thumbnail]) -> set[str]:
    """Fill ``folder`` with the first of ``wanted``, and clear out the rest.

    Returns the names that are there.
    """
    chosen: dict[str, Thumbnail] = {}
    spent = 0
    for thumbnail in wanted:
        if len(chosen) >= MOST_PICTURES or spent >= MOST_BYTES:
            break
        if thumbnail.name in chosen:
            continue
        chosen[thumbnail.name] = thumbnail
        if thumbnail.file:
            with suppress(OSError):
                spent += Path(thumbnail.file).stat().st_size
    there = {file.name for file in folder.glob("*.jpg")}
    for name in there - chosen.keys():
        (folder / name).unlink(missing_ok=True)

    def make(name: str) -> bool:
        try:
            picture = Image.open(BytesIO(chosen[name].draw()))
        except InputError:
            return False
        # Not files.atomic: a thousand fsyncs would take longer than the rest of the report.
        folder.mkdir(exist_ok=True)
        draft = folder / f"draft-{name}"
        picture.save(draft, "JPEG", quality=_QUALITY)
        draft.replace(folder / name)
        return True

    missing = [name for name in chosen if name not in there]
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(make, missing))
    return chosen.keys() - {name for name, ok in zip(missing, made, strict=True) if not ok}
