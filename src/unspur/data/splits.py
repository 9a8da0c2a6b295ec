"""Recognise train, val and test among folder names, dataset keys and a table's split column."""

import re
from collections.abc import Collection
from typing import Literal

from unspur.errors import InputError, some
from unspur.progress import log

Split = Literal["train", "val", "test"]

_NAME = re.compile(
    r"(?:.*[ _-])?(?:(?P<train>train(?:ing)?)|(?P<val>val|valid|validation|dev|eval)"
    r"|(?P<test>test(?:ing)?))(?:[ _-]?(?:set|data|images|\d+))?",
    re.IGNORECASE,
)


def split_of(name: str) -> str | None:
    """``Training`` and ``seg_train`` as ``train``; None for a name that is not a split's."""
    match = _NAME.fullmatch(name)
    return match.lastgroup if match else None


def pick_split(names: Collection[str], split: Split, title: str) -> str:
    """The name that stands for ``split``. Data with no test split is tested on its val split."""
    for wanted in (split, "val") if split == "test" else (split,):
        found = [name for name in names if split_of(name) == wanted]
        if len(found) == 1:
            log.info("Using the %r split of %s.", found[0], title)
            return found[0]
        if found:
            break
    raise InputError(
        f"There is no single {split} split in {title}, which has {some(sorted(names))}. Pass the "
        "part to use on its own."
    )
