"""Find the images that a table names by id, by bare file name or from another folder."""

# pathlib is several times slower per row.
# ruff: noqa: PTH113, PTH118, PTH119, PTH120, PTH122

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from os.path import basename, dirname, isfile, join, splitext
from pathlib import Path
from urllib.parse import unquote

from unspur.data.folders import SUFFIXES, is_image, is_own_output, is_visible
from unspur.data.names import fold_name
from unspur.data.paths import resolve
from unspur.data.reading import Reading
from unspur.data.splits import split_of
from unspur.errors import InputError, some

_DEPTH = 3  # of the folders beside a table that are searched unasked
_MOST_FILES = 2_000_000  # searched unasked; the table may lie in a home folder
_COPIES_COMPARED = 20  # after so many equal files, two folders are taken to be copies
_LABEL_STUDIO = re.compile(
    r"(?:https?://[^/]+)?/data/(?:(?P<upload>upload/(?:\d+/)?)|local-files/\?d=)(?P<path>.+)"
)


class NoImages(InputError):
    """A table names no image that can be found."""


class AmbiguousIds(InputError):
    """An id fits more than one image."""


class ImageFinder:
    """Looks for images in the folders that the user named, or else in and below ``root``.

    ``table_name`` settles ties: the ids of ``train.csv`` are those of ``train_images``.
    """

    def __init__(self, root: Path, reading: Reading, table_name: str = "") -> None:
        self.root = root
        self.reading = reading
        self.table_name = table_name
        self._equal: Counter[tuple[str, str]] = Counter()

    def locate(self, paths: Sequence[str], title: str) -> list[str]:
        """The absolute file for each path. One that is not found need not exist."""
        files = resolve(paths, self.root)
        if self.reading.images:
            rows: Sequence[int] = range(len(paths))
        elif any(map(isfile, files)):  # then a missing file is missing, not another of its name
            ids = (row for row, path in enumerate(paths) if not path.lower().endswith(SUFFIXES))
            rows = [row for row in ids if not isfile(files[row])]
        else:
            for parent in list(self.root.parents)[:2]:  # paths that begin with the table's folder
                start = self.root.relative_to(parent).as_posix() + "/"
                if all(path.replace("\\", "/").startswith(start) for path in paths):
                    return resolve(paths, parent)
            rows = range(len(paths))

        unclear = {}
        for row in rows:
            found = self._without_copies(self._for_this_table(self.matches(paths[row])))
            if len(found) > 1:
                unclear[paths[row]] = found
            elif found:
                files[row] = found[0]
        if unclear:
            path, found = next(iter(unclear.items()))
            raise AmbiguousIds(
                f"{title} has {len(unclear):,} ambiguous ids: {path!r} may be "
                f"{some((os.path.relpath(file, self.root) for file in found), 3)}. Name the "
                "images' folders with --images, or write each file's whole path."
            )
        return files

    def names_images(self, cells: Sequence[str]) -> bool:
        """Whether any of these cells names an image."""
        cells = [cell for cell in cells if cell and "\0" not in cell and len(cell) < 1000]
        if any(isfile(file) and is_image(file) for file in resolve(cells, self.root)):
            return True
        return any(map(self.matches, cells))

    def matches(self, path: str) -> list[str]:
        """The files that ``path`` may mean, by the closest spelling that any has."""
        path = path.replace("\\", "/")
        served = _LABEL_STUDIO.fullmatch(path)
        anywhere = bool(served or self.reading.images)
        if served:
            path = unquote(served["path"])
        spellings = [path]
        if served and served["upload"]:  # Label Studio puts a hash before the file's name
            spellings.append(re.sub(r"^[0-9a-f]{8}-", "", path))
        for spelling in spellings:
            parts = [part for part in spelling.split("/") if part not in ("", ".")]
            *folders, name = parts or [""]
            for key in _keys(name):
                if found := _in_folders(self._index.get(key, []), folders, anywhere):
                    exact = [file for file in found if name in (basename(file), _stem(file))]
                    return exact or found
        return []

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """Files by their name, by their name with no suffix, and by the number that it spells."""
        named = self.reading.images or self.reading.earlier_images
        files = dict.fromkeys(file for folder in named for file in _walk(folder, limited=False))
        if not self.reading.images:
            files |= dict.fromkeys(_walk(str(self.root), limited=True))
        index = defaultdict(list)
        for file in files:
            for key in _keys(basename(file)):
                index[key].append(file)
        return index

    def _for_this_table(self, files: list[str]) -> list[str]:
        kind = split_of(self.table_name)
        if len(files) < 2 or not kind:
            return files
        kinds = [{split_of(part) for part in self._folders_of(file)} - {None} for file in files]
        own = [file for file, found in zip(files, kinds, strict=True) if found == {kind}]
        return own if own and all(kinds) else files

    def _folders_of(self, file: str) -> list[str]:
        return list(Path(os.path.relpath(dirname(file), self.root)).parts)

    def _without_copies(self, files: list[str]) -> list[str]:
        return files[:1] + [other for other in files[1:] if not self._is_copy(files[0], other)]

    def _is_copy(self, one: str, other: str) -> bool:
        folders = dirname(one), dirname(other)
        try:
            if self._equal[folders] >= _COPIES_COMPARED:
                return os.stat(one).st_size == os.stat(other).st_size  # noqa: PTH116
            equal = filecmp.cmp(one, other, shallow=False)
        except OSError:
            return False
        if equal:
            self._equal[folders] += 1
        return equal


def _stem(file: str) -> str:
    name = basename(file)
    return splitext(name)[0] if name.lower().endswith(SUFFIXES) else name


def _keys(name: str) -> list[str]:
    """From the closest to the loosest. A spreadsheet drops the zeros of ``000123``."""
    stem = _stem(name)
    keys = []
    if stem != name:
        keys.append(fold_name(name) + ".")
    keys.append(fold_name(stem))
    if stem.isdigit():
        keys.append("/" + stem.lstrip("0"))
    return keys


def _in_folders(files: list[str], folders: list[str], anywhere: bool) -> list[str]:
    """Those files whose folder ends as ``folders`` does or, if ``anywhere``, the most like it."""
    most_dropped = len(folders) if anywhere else 0
    for start in range(most_dropped + 1):
        ending = join(os.sep, *folders[start:], "")
        if found := [file for file in files if join(dirname(file), "").endswith(ending)]:
            return found
    return []


def _walk(top: str, *, limited: bool) -> list[str]:
    files: list[str] = []
    seen = set()
    looked_at = 0
    for folder, folders, names in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        leads_back = real in seen or (real != top and Path(top).is_relative_to(real))
        if leads_back or is_own_output(folder):
            folders.clear()
            continue
        seen.add(real)
        too_deep = limited and folder[len(top) :].count(os.sep) >= _DEPTH
        folders[:] = [] if too_deep else sorted(filter(is_visible, folders))
        visible = [join(real, name) for name in sorted(names) if is_visible(name)]
        files.extend(filter(is_image, visible))
        looked_at += len(names) + 1
        if limited and looked_at > _MOST_FILES:
            raise InputError(f"{top} holds too many files to search. Name folders with --images.")
    return files
