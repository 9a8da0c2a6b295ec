"""Images that arrive in memory are written to the cache once, so that every image is a file."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from unspur.data.paths import resolve
from unspur.files import atomic, cache_dir

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class StoredImage(NamedTuple):
    """The name that came with an image, and the file that now holds it. Either may be empty."""

    name: str
    file: str


def store_folder() -> Path:
    return cache_dir().resolve() / "images"


def holds_image(cell: Any) -> bool:
    """Whether a cell is a PIL image, a file's bytes, or Hugging Face's ``{bytes, path}``."""
    return isinstance(cell, Image.Image | bytes) or (isinstance(cell, dict) and "bytes" in cell)


def store(cell: Any, folder: Path) -> StoredImage:
    """Write a cell's image into ``folder``, unless it is there already."""
    name = ""
    if isinstance(cell, dict):
        name = cell.get("path") or ""
        cell = cell.get("bytes")
    elif isinstance(cell, str | Path):
        name = str(cell)
    if isinstance(cell, Image.Image):
        encoded = io.BytesIO()
        kind = "PNG" if cell.mode in _PNG_MODES else "TIFF"
        cell.save(encoded, kind, compress_level=1, exif=cell.info.get("exif", b""))
        cell = encoded.getvalue()
    if not isinstance(cell, bytes):
        if name:
            return StoredImage(name, "")
        cell = b""  # a gap in the column stays a row, which is then listed as unreadable
    digest = hashlib.sha256(cell).hexdigest()[:32]
    file = folder / digest[:2] / digest
    if not file.is_file() or file.stat().st_size != len(cell):
        with atomic(file) as draft:
            draft.write_bytes(cell)
    return StoredImage(name, str(file))


def identities(paths: Sequence[str], files: Sequence[str], root: Path) -> Sequence[str]:
    """What tells rows apart: the file, or the user's own path for a row that came without one."""
    if files and (not files[0] or Path(files[0]).parent.parent == store_folder()):
        return resolve(paths, root)
    return files
