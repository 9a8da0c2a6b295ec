"""How to read a data set, where its files do not say. A run remembers these options."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from unspur.data.names import fold_name
from unspur.errors import InputError
from unspur.files import StrPath

_MEANINGS = ("negative", "positive", "skip")


class ReadingOptions(TypedDict, total=False):
    """The keywords of every verb that reads data.

    path_column, label_column: a table's own column names. ``A,B,C`` names one-hot columns.
    images: the folders that hold the images of a table's ids.
    target: one label to take against the rest.
    blank, uncertain: what an empty cell and -1 say of the target: negative, positive or skip.
    label_separator: what separates several labels in a cell: a character, space or none.
    split_column: the column that names each row's split, or none to read every row.
    splits: the values or folders of each split, as ``train=0,val=1,test=2`` or a mapping.
    """

    path_column: str | None
    label_column: str | None
    images: StrPath | Sequence[StrPath] | None
    target: str | None
    blank: str | None
    uncertain: str | None
    label_separator: str | None
    split_column: str | None
    splits: str | Sequence[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Reading:
    """`ReadingOptions`, checked. ``splits`` maps a value to its split."""

    path_column: str | None = None
    label_column: str | None = None
    images: Sequence[str] = ()
    target: str | None = None
    blank: str | None = None
    uncertain: str | None = None
    label_separator: str | None = None
    split_column: str | None = None
    splits: Mapping[str, str] | None = None
    earlier_images: Sequence[str] = ()
    """Folders that another table's images were in. They are searched too, but settle no tie."""

    def with_options(self, options: ReadingOptions) -> "Reading":
        """This reading, with each option that is given in place of its own."""
        if unknown := sorted(set(options) - set(ReadingOptions.__annotations__)):
            raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
        not_given: tuple[object, ...] = (None, "", [], ())
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value not in not_given
        }
        for name in ("blank", "uncertain"):
            if given.get(name, "skip") not in _MEANINGS:
                raise InputError(f"--{name} is negative, positive or skip, not {given[name]!r}.")
        if "target" in given:
            given["target"] = str(given["target"]).strip()
        if "images" in given:
            given |= {"images": _folders(given["images"]), "earlier_images": ()}
        if "splits" in given:
            given["splits"] = _split_names(given["splits"])
        return replace(self, **given)

    def for_other_data(self) -> "Reading":
        """The ids of another table may name other images, in other folders."""
        return replace(self, images=(), earlier_images=self.images)

    def to_json(self, root: Path) -> dict[str, Any]:
        """The options that are set, with folders relative to the data's, so that both can move."""
        images = [os.path.relpath(folder, root) for folder in self.images]
        options = asdict(self) | {"images": images}
        return {name: value for name, value in options.items() if value}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], root: Path) -> "Reading":
        images = [str((root / folder).resolve()) for folder in stored.get("images", ())]
        return replace(cls(**stored), images=images)


def _folders(given: StrPath | Sequence[StrPath]) -> list[str]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    folders = [str(Path(folder).expanduser().resolve()) for folder in listed]
    for folder, typed in zip(folders, listed, strict=True):
        if not Path(folder).is_dir():
            raise InputError(f"There is no folder {typed}. Check --images.")
    return folders


def _split_names(given: str | Sequence[str] | Mapping[str, Any]) -> dict[str, str]:
    pairs: list[tuple[str, str]] = []
    if isinstance(given, Mapping):
        for split, values in given.items():
            listed = values if isinstance(values, list | tuple | set) else [values]
            pairs += [(split, str(value)) for value in listed]
    else:
        text = given if isinstance(given, str) else ",".join(given)
        split = ""
        for item in text.split(","):
            name, equals, value = item.rpartition("=")
            if equals:  # else it is another value of the last split, as in train=0,1
                split = name.strip().lower()
            pairs.append((split, value.strip()))
    names = {fold_name(value): split for split, value in pairs}
    are_splits = all(split in ("train", "val", "test") for split, _ in pairs)
    if not are_splits or len(names) < len(pairs):
        raise InputError(
            "--splits gives each value to one of train, val and test, as train=0,val=1,test=2."
        )
    return names
