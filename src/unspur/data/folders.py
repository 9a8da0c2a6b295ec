"""Folders of images: class folders, with or without splits above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from unspur.data.splits import Split, pick_split, split_of
from unspur.errors import InputError, some
from unspur.progress import log

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".dcm", ".dicom"),
)
# Pictures that a user would expect to count, unlike the notes and sidecars that lie beside them.
_UNSUPPORTED = (
    *(".svg", ".eps", ".psd", ".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw"),
    *(".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".ndpi", ".czi", ".nd2", ".fits"),
)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "DICOMDIR", "lost+found"}


def is_image(file: str) -> bool:
    """Judge by the suffix. Scanners name DICOM files by number, so those are looked into."""
    if file.lower().endswith(SUFFIXES):
        return True
    path = Path(file)
    if (path.suffix and not path.suffix[1:].isdigit()) or not path.is_file():
        return False
    from unspur.data.images import is_dicom

    try:
        with path.open("rb") as stream:
            return is_dicom(stream.read(132))
    except OSError:
        return False


def list_folder(
    root: Path, split: Split | None, *, labelled: bool
) -> tuple[list[str], list[str] | None]:
    """The images' sorted paths relative to ``root``, and the class folder of each."""
    tops = _split_folders(root)
    if tops and split and (labelled or split in map(split_of, tops)):
        tops = [pick_split(tops, split, str(root))]
    elif not labelled:
        tops = []
    where = root / tops[0] if len(tops) == 1 else root
    paths = [path for top in tops or [""] for path in _images(root / top, top and top + "/")]
    if foreign := [path for path in paths if path.lower().endswith(_UNSUPPORTED)]:
        message = "Left out %d pictures in formats that unspur cannot read: %s. Save them as PNG."
        log.warning(message, len(foreign), some(foreign, 2))
        paths = [path for path in paths if not path.lower().endswith(_UNSUPPORTED)]
    if not paths:
        tables = sorted(file.name for file in root.glob("*") if file.suffix in (".csv", ".parquet"))
        advice = f"Pass one of its tables ({some(tables)})" if tables else "Check the path"
        raise InputError(f"There are no images in {where}. {advice}.")
    if not labelled:
        return paths, None

    depth = 1 if tops else 0
    loose = [path for path in paths if path.count("/") == depth]
    if len(loose) == len(paths):
        raise InputError(
            f"{where} has images but no class folders. Put each class in a folder of its own, or "
            "pass a table with 'path' and 'label' columns."
        )
    if loose:
        log.warning("Left out %d images that are in no class folder: %s.", len(loose), some(loose))
        paths = [path for path in paths if path.count("/") > depth]
    labels = [path.split("/", depth + 1)[depth] for path in paths]
    return paths, labels


def _split_folders(root: Path) -> list[str]:
    """The subfolders that are splits. A class can be called ``train`` or ``blood_test`` too."""
    folders = [entry.name for entry in _entries(root) if _is_folder(entry)]
    named = [name for name in folders if split_of(name)]
    kinds = {split_of(name) for name in named}
    if not named or (len(kinds) == 1 and len(named) > 1):  # freight_train beside steam_train
        return []
    if len(kinds) > 1 and any(_is_folder(e) for name in named for e in _entries(root / name)):
        return named
    others = (name for name in folders if name not in named)
    return [] if any(next(_images(root / name, ""), None) for name in others) else named


def _images(folder: Path, prefix: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
    real = folder.resolve()
    if real in above or (above and real in above[0].parents):  # a link that leads back up
        return
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from _images(Path(entry), f"{prefix}{entry.name}/", (*above, real))
        elif is_image(entry.path) or entry.name.lower().endswith(_UNSUPPORTED):
            yield prefix + entry.name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = [e for e in listing if e.name[0] != "." and e.name not in _CLUTTER]
        "".join(entry.name for entry in entries).encode()
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the folder.") from None
    except UnicodeEncodeError:
        odd = (entry.name for entry in entries if not entry.name.isprintable())
        raise InputError(f"Names in {folder} are not UTF-8: {some(odd)}. Rename them.") from None
    return sorted(entries, key=lambda entry: entry.name)
