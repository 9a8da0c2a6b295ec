"""Folders of images: class folders, with or without splits above them."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from unspur.data.names import fold_name
from unspur.data.splits import Split, is_held_out, pick_split, split_of, unnamed_splits
from unspur.errors import InputError, some
from unspur.files import StrPath
from unspur.progress import log

SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif",
    ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".j2k", ".jpf", ".hif",
    ".dcm", ".dicom", ".dic", ".ima", ".dc3",
)  # fmt: skip
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_SIDECARS = (*TABLE_SUFFIXES, ".txt", ".json", ".xml", ".yaml", ".md", ".npy", ".pt", ".py")
# Pictures that a user would expect to count, unlike the notes and sidecars that lie beside them.
_UNSUPPORTED = (
    ".svg", ".eps", ".psd", ".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw",
    ".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".ndpi", ".czi", ".nd2", ".fits",
    ".mhd", ".mrxs", ".lif", ".raf", ".orf", ".rw2", ".tga", ".pcx", ".hdr",
)  # fmt: skip
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "DICOMDIR", "lost+found"}
_MOST_WRAPPERS = 3  # folders above the splits
_NUMBERED_SPLIT = re.compile(r"(?:fold|split|set|subset|partition)[ _-]?(?:\d+|[a-z])", re.I)


def is_visible(name: str) -> bool:
    return name[0] != "." and name not in _CLUTTER


def is_own_output(folder: StrPath) -> bool:
    """Whether this is a run folder, whose thumbnails and example images are not data."""
    if Path(folder, "marks.json").is_file() and Path(folder, "examples").is_dir():
        return True  # the part of a run that teams commit
    try:
        with Path(folder, "run.json").open("rb") as manifest:
            about = json.load(manifest)
    except (OSError, ValueError):
        return False
    return isinstance(about, dict) and {"format", "parts"} <= set(about)


def is_image(file: str) -> bool:
    """Judge by the suffix. Scanners give DICOM files any name, so others are looked into."""
    if file.lower().endswith(SUFFIXES):
        return True
    path = Path(file)
    if file.lower().endswith(_SIDECARS) or not path.is_file():
        return False
    from unspur.data.images import is_dicom

    try:
        with path.open("rb") as stream:
            return is_dicom(stream.read(132))
    except OSError:
        return False


def folders_of_split(
    root: Path, split: Split | None, given: Mapping[str, str] | None, *, labelled: bool
) -> list[str]:
    """The folders that hold ``split``, relative to ``root``; ``[""]`` if it has no splits.

    The splits may lie inside a folder that holds all the images, as in ``data/train``.
    """
    ask = labelled and split is not None
    folder = root
    names = _split_folders(folder, given, ask=ask)
    for _ in range(_MOST_WRAPPERS):
        inner = None if names else _wrapper(folder)
        if inner is None:
            break
        folder = inner
        names = _split_folders(folder, given, ask=ask)
    is_lone_class = folder != root and not (tables_in(root) or _may_be_labelled(folder, names))
    if not names or (labelled and is_lone_class):
        return [""]
    if split and (labelled or any(split_of(name, given) == split for name in names)):
        names = pick_split(names, split, str(folder), given)
    elif not labelled:
        return [""]
    return [(folder / name).relative_to(root).as_posix() for name in names]


def _wrapper(folder: Path) -> Path | None:
    """The one subfolder that has images, if there is only one."""
    with_images = (name for name in _subfolders(folder) if any(_images(folder / name, "")))
    found = list(islice(with_images, 2))
    return folder / found[0] if len(found) == 1 else None


def list_images(root: Path, tops: list[str]) -> list[str]:
    """The sorted paths, relative to ``root``, of the images below ``tops``."""
    paths: list[str] = []
    for top in tops:
        paths += _images(root / top, prefix=f"{top}/" if top else "")
    if foreign := [path for path in paths if path.lower().endswith(_UNSUPPORTED)]:
        message = "Left out %d pictures in formats that unspur cannot read: %s. Save them as PNG."
        log.warning(message, len(foreign), some(foreign, 2))
        paths = [path for path in paths if not path.lower().endswith(_UNSUPPORTED)]
    if not paths:
        tables = [file.name for file in tables_in(root)]
        advice = f"Pass one of its tables ({some(tables)})" if tables else "Check the path"
        raise InputError(f"There are no images in {root / tops[0]}. {advice}.")
    return paths


def tables_in(folder: Path) -> list[Path]:
    entries = _entries(folder)
    return [Path(entry) for entry in entries if entry.name.lower().endswith(TABLE_SUFFIXES)]


def class_folders(
    root: Path,
    tops: list[str],
    paths: list[str],
    split: Split | None,
    given: Mapping[str, str] | None,
) -> tuple[list[str], list[str]]:
    """Those of ``paths`` that are in a class folder, and the class of each."""
    top = Path(tops[0])
    depth = len(top.parts)
    parts = [path.split("/") for path in paths]
    outer = parts[0][depth]
    is_wrapper = outer in (top.name or root.resolve().name, "images")
    if is_wrapper and all(len(part) > depth + 2 and part[depth] == outer for part in parts):
        depth += 1  # an archive was unpacked into a folder of its own name
    loose = [path for path in paths if path.count("/") == depth]
    if len(loose) == len(paths):
        tables = [file.name for file in tables_in(root)]
        table = f"one of its tables ({some(tables)})" if tables else "a table of 'path' and 'label'"
        raise InputError(
            f"{root / tops[0]} has images but no class folders. Put each class in a folder of its "
            f"own, or pass {table}."
        )
    if loose:
        log.warning("Left out %d images that are in no class folder: %s.", len(loose), some(loose))
        parts = [part for part in parts if len(part) > depth + 1]
    if split and not tops[0] and all(len(part) > depth + 2 for part in parts):
        inner = {part[depth + 1] for part in parts}  # splits inside the classes: cat/train
        kinds = {split_of(name, given) for name in inner}
        if "train" in kinds and kinds & {"val", "test"}:
            picked = pick_split(inner, split, str(root), given)
            parts = [part for part in parts if part[depth + 1] in picked]
        elif "train" in kinds and None in kinds and not given:
            raise unnamed_splits(f"Each class of {root}", inner, "")
    return ["/".join(part) for part in parts], [part[depth] for part in parts]


def _split_folders(root: Path, given: Mapping[str, str] | None, *, ask: bool) -> list[str]:
    """The subfolders that are splits. A class can be called ``train`` or ``blood_test`` too."""
    folders = _subfolders(root)
    told = [name for name in folders if fold_name(name) in (given or ())]
    if told and _may_be_labelled(root, told):
        return [name for name in folders if split_of(name, given)]
    named = [name for name in folders if split_of(name)]  # classes may be called 0 and 1 too
    kinds = {split_of(name) for name in named}
    if len(kinds) > 1 and _may_be_labelled(root, named):
        return named
    others = [name for name in folders if name not in named and any(_images(root / name, ""))]
    if ask and others and _look_like_splits(root, named, others):
        raise unnamed_splits(str(root), [*named, *others], "Or pass one of those folders.")
    if len(kinds) == 1 and len(named) > 1:  # freight_train beside steam_train
        return []
    return [] if others else named


def _may_be_labelled(root: Path, folders: list[str]) -> bool:
    """Whether a table or class folders could label these folders' images, if they are splits."""
    inside = (_subfolders(root / name) or tables_in(root / name) for name in folders)
    return bool(tables_in(root)) or any(inside)


def _look_like_splits(root: Path, named: list[str], others: list[str]) -> bool:
    """Whether folders with no split's name, such as ``holdout``, are splits all the same."""
    folders = [*named, *others]
    if named and any(map(is_held_out, others)):
        return True
    if len(folders) < 2 or not (named or all(map(_is_split_like, others))):
        return False
    first, *rest = (set(_subfolders(root / name)) for name in folders)
    return any(first & classes for classes in rest)


def _is_split_like(name: str) -> bool:
    return is_held_out(name) or bool(_NUMBERED_SPLIT.fullmatch(name))


def _subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if _is_folder(entry)]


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


def _may_be_data(entry: os.DirEntry[str]) -> bool:
    return is_visible(entry.name) and not (_is_folder(entry) and is_own_output(entry.path))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if _may_be_data(entry)]
        "".join(entry.name for entry in entries).encode()  # raises on a name that is not UTF-8
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the folder.") from None
    except UnicodeEncodeError:
        odd = (entry.name for entry in entries if not entry.name.isprintable())
        raise InputError(f"Names in {folder} are not UTF-8: {some(odd)}. Rename them.") from None
    return sorted(entries, key=lambda entry: entry.name)
