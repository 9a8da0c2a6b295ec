"""Roboflow puts images that nobody has labelled under ``Unlabeled``, as if that were a class."""

from __future__ import annotations

from collections.abc import Sequence

from unspur.data.loaded import Request
from unspur.data.names import fold_name
from unspur.progress import log

_SPELLINGS = ("unlabeled", "unlabelled")


def means_no_label(name: str, request: Request) -> bool:
    """Whether this folder or one-hot column is no class. The run or the model may say it is one."""
    if fold_name(name) not in _SPELLINGS:
        return False
    reading = request.reading
    named = [reading.target or "", *(reading.label_column or "").split(",")]
    known = request.known_names() if request.classes is None else request.classes
    return fold_name(name) not in map(fold_name, [*named, *known])


def rows_to_keep(has_no_label: Sequence[bool], title: str, request: Request) -> list[int]:
    """Those with a label. With a target, ``--blank negative`` keeps the others too."""
    if request.reading.target and request.reading.blank == "negative":
        return list(range(len(has_no_label)))
    if any(has_no_label):
        log.warning("Left out %d images that %s has as unlabelled.", sum(has_no_label), title)
    return [row for row, is_left_out in enumerate(has_no_label) if not is_left_out]
