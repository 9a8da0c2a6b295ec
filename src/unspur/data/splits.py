"""Recognise train, val and test among folder names, dataset keys and a table's columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from unspur.data.names import flag_of, fold_name
from unspur.data.reading import Reading
from unspur.errors import InputError, some
from unspur.progress import log

if TYPE_CHECKING:
    import pandas as pd

Split = Literal["train", "val", "test"]

_NAME = re.compile(
    r"(?:.*[ _-]|public|private)?(?:(?P<train>train(?:ing)?)"
    r"|(?P<val>val|valid|validate|validation|dev|eval)"
    r"|(?P<test>test(?:ing)?))(?:[ _-]?(?:set|data|images|imgs|split|\d+))?",
    re.IGNORECASE,
)
# Column names that mean a split whatever the values; and those that do if a value is a split's.
_SPLIT_COLUMN = re.compile(
    r"(?:.* |data)?(?:splits?|partition)(?: (?:id|name|type|code|\d+))?|train ?(?:val ?|or )?test"
)
_SET_COLUMN = re.compile(r"(?:.* |data|sub)?set|usage|phase|stage|fold|mode|part|cohort|role")
_FLAG_COLUMN = re.compile(r"(?:is|in|for) ?(.+?)(?: image| img)?")
_EARLIER = re.compile(r"\b(?:orig(?:in|inal)?|source|old|previous)\b")  # before it was split anew
_MOST_VALUES = 20


def split_of(name: str, given: Mapping[str, str] | None = None) -> str | None:
    """``Training`` and ``seg_train`` as ``train``; None for a name that is not a split's."""
    if given and fold_name(name) in given:
        return given[fold_name(name)]
    match = _NAME.fullmatch(fold_name(name).rstrip("."))
    return match.lastgroup if match else None


def pick_split(
    names: Collection[str], split: Split, title: str, given: Mapping[str, str] | None = None
) -> list[str]:
    """The names that stand for ``split``. Data with no test split is tested on its val split."""
    choices = ["test", "val"] if split == "test" else [split]
    for wanted in choices:
        told = [name for name in names if (given or {}).get(fold_name(name)) == wanted]
        found = told or [name for name in names if split_of(name, given) == wanted]
        if told or len({fold_name(name).rstrip(".") for name in found}) == 1:
            log.info("Using the %s split of %s.", some(found), title)
            return found
        if found:
            break
    raise InputError(
        f"There is no single {split} split in {title}, which has {some(sorted(names))}. Say "
        f"which it is with --splits {split}=NAME, or pass the part to use on its own."
    )


def unnamed_splits(what: str, names: Collection[str], otherwise: str) -> InputError:
    """The question to ask about splits that cannot be told from their names."""

    def likely_place(name: str) -> tuple[bool, bool, str]:
        may_be_train = name.lower().startswith("tr")
        may_be_test = split_of(name) == "test" or is_held_out(name)
        return not may_be_train, may_be_test, name

    listed = sorted(names, key=likely_place)
    splits = ("train", "test") if len(listed) == 2 else ("train", "val", "test")
    example = ",".join(f"{split}={name}" for split, name in zip(splits, listed, strict=False))
    return InputError(
        f"{what} splits the data into {some(listed)}, and it is not clear which is for training "
        f"and which for testing. Say so, as in --splits {example} if that is their order. "
        f"{otherwise}"
    )


def split_folders(paths: Sequence[str]) -> list[str] | None:
    """Each path's first folder that is named for a split, if they mix training with others."""
    names = {folder: _first_split_name(folder) for folder in set(map(_folder_of, paths))}
    kinds = set(map(split_of, names.values()))
    is_mixed = "train" in kinds and len(kinds) > 1 and None not in kinds
    return [names[_folder_of(path)] for path in paths] if is_mixed else None


def _first_split_name(folder: str) -> str:
    parts = re.split(r"[/\\]", folder)
    return next((part for part in parts if part.isalpha() and split_of(part)), "")


def _folder_of(path: str) -> str:
    return path[: max(path.rfind("/"), path.rfind("\\"), 0)]


def rows_of_split(
    columns: pd.DataFrame,
    split: Split,
    title: str,
    reading: Reading,
    *,
    is_training: bool,
    paths: Sequence[str] = (),
) -> np.ndarray | None:
    """The mask that a column of splits gives; None if the table has no such column.

    Failing that, the folders in ``paths`` may be splits. Or the table may have been split anew
    from them, so the user is asked.
    """
    if reading.split_column == "none":
        return None
    found = _split_columns(columns, reading)
    folders = None if found or reading.split_column else split_folders(paths)
    if folders:
        if reading.splits:
            return np.isin(folders, pick_split(set(folders), split, title, reading.splits))
        if is_training:
            train = min(folder for folder in set(folders) if split_of(folder) == "train")
            raise InputError(
                f"{title} lists images in the folders {some(sorted(set(folders)))}. Train on one "
                f"with --splits train={train}, or on every row with --split-column none."
            )
    if is_training and not found and (reading.split_column or reading.splits):
        raise InputError(
            f"{title} has no {reading.split_column or 'split'!r} column. Its other columns are "
            f"{some(columns, 20)}. Name the one that holds the splits with --split-column."
        )
    masks = {
        name: _rows(values, split, f"Column {name!r} of {title}", reading)
        for name, values in found.items()
        if values.nunique() > 1
    }
    masks = {name: mask for name, mask in masks.items() if mask is not None}
    if len({np.asarray(mask).tobytes() for mask in masks.values()}) > 1:
        raise InputError(
            f"{title} is split in different ways by {some(masks)}. Choose with --split-column."
        )
    return next(iter(masks.values()), None)


def _split_columns(columns: pd.DataFrame, reading: Reading) -> dict[str, pd.Series]:
    """Each column that may split the rows, with flags such as ``is_train`` spelled out."""
    labels = {fold_name(name) for name in (reading.label_column or "label", reading.target or "")}
    wanted = fold_name(reading.split_column or "split")
    named = next((name for name in columns if fold_name(name) == wanted), None)
    if named is not None and named != reading.label_column:
        return {named: _spelled_out(named, columns[named])}
    if reading.split_column:
        return {}
    found = {}
    for name in columns:
        if fold_name(name) in labels or columns[name].head(1000).nunique() > _MOST_VALUES:
            continue
        values = _spelled_out(name, columns[name])
        distinct = set(values.unique())
        is_flag = set(map(flag_of, distinct)) == {0, 1} and _is_bare_flag(name, columns)
        if is_flag or _is_split_column(fold_name(name), distinct, reading.splits):
            found[name] = values
    flags = [name for name in found if _FLAG_COLUMN.fullmatch(fold_name(name))]
    if len(flags) > 1:  # is_val beside is_test: each knows only its own rows
        merged = found[flags[0]]
        for name in flags:
            merged = merged.mask(columns[name].map(flag_of) == 1, found.pop(name))
        found[flags[0]] = merged
    return found


def _is_bare_flag(name: str, columns: pd.DataFrame) -> bool:
    """Whether a column is called ``test`` or ``holdout``. Among labels, ``train`` is a vehicle."""
    word = fold_name(name)
    if word != "train":
        return is_held_out(word) or (word.isalpha() and split_of(word) is not None)
    head = columns.head(100)
    flags = [other for other in head if set(map(flag_of, head[other])) <= {0, 1, -1}]
    return len(flags) <= 2  # itself, and a label of two classes


def _is_split_column(name: str, values: set[str], given: Mapping[str, str] | None) -> bool:
    if _EARLIER.search(name):
        return False
    if _SPLIT_COLUMN.fullmatch(name) or (_FLAG_COLUMN.fullmatch(name) and "train" in values):
        return True
    kinds = {split_of(value) for value in values}
    if _SET_COLUMN.fullmatch(name):
        are_codes = name in ("set", "subset", "usage") and values <= {"0", "1", "2", "3"}
        are_short = set(map(fold_name, values)) <= {"tr", "trn", "va", "vl", "te", "ts", "tst"}
        are_given = name == "fold" and given is not None and set(given) <= values
        are_named = "train" in kinds or {"val", "test"} <= kinds
        return are_codes or are_short or are_given or are_named
    # Any other column must hold nothing else: patients may be called train-0 and val-1.
    words = {fold_name(value) for value in values if value}
    bare = all((word.isalpha() and split_of(word)) or is_held_out(word) for word in words)
    return bare and "train" in kinds


def is_held_out(name: str) -> bool:
    """Whether this is a name for images kept from training, be it for validation or testing."""
    return bool(re.search(r"h[eo]ld[ _-]?out|^(?:unseen|evaluation|tun(?:e|ing))$", name.lower()))


def _spelled_out(name: str, values: pd.Series) -> pd.Series:
    """A flag such as ``is_train`` as the names of splits. Other columns stay as they are."""
    match = _FLAG_COLUMN.fullmatch(fold_name(name))
    kind = split_of(match[1]) if match else None
    if not kind or not set(map(flag_of, values.unique())) <= {0, 1}:
        return values
    marked = values.map(flag_of) == 1
    if kind == "val" and marked.mean() > 0.5:  # "is_valid" then says that the row is sound
        return values
    other = "test" if kind == "train" else "train"
    return marked.map({True: kind, False: other})


def _rows(values: pd.Series, split: Split, title: str, reading: Reading) -> np.ndarray | None:
    names = list(values.unique())
    kinds = {split_of(name, reading.splits) for name in names}
    told = any(fold_name(name) in (reading.splits or ()) for name in names)
    may_be_test = split == "test" and "test" not in kinds and None in kinds and not told
    if may_be_test or (not told and len(kinds - {None}) < 2):
        if None not in kinds:  # test1 and test2
            return None
        raise unnamed_splits(title, names, "--split-column none reads every row.")
    if others := [name for name in names if not split_of(name, reading.splits)]:
        count = values.isin(others).sum()
        log.warning("Left out %d rows of %s. --splits gives them a split.", count, some(others))
    return values.isin(pick_split(names, split, title, reading.splits)).to_numpy()
