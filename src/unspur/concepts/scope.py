"""Which mark decides whether a concept may matter to a class."""

from collections.abc import Callable, Sequence

import numpy as np

from unspur.concepts.concept import Concept
from unspur.errors import InputError, some
from unspur.run.marks_file import Mark


def deciding_mark(marks: Sequence[Mark], concept: Concept, class_name: str) -> Mark | None:
    """The narrowest mark that applies: one class before all, then one value before its column."""
    found = [m for m in marks if m.class_name in (None, class_name) and concept.is_covered_by(m)]
    return max(found, key=lambda m: (m.class_name is not None, len(m.concept)), default=None)


def decisions(marks: Sequence[Mark], concept: Concept, classes: Sequence[str]) -> np.ndarray:
    """(k,) for each class, ``shortcut``, ``fine``, or empty where no mark applies."""
    found = (deciding_mark(marks, concept, name) for name in classes)
    return np.array([mark.verdict if mark else "" for mark in found])


def check_classes(marks: Sequence[Mark], classes: Sequence[str]) -> None:
    if stale := [mark.class_name for mark in marks if mark.class_name not in (None, *classes)]:
        raise InputError(
            f"There are marks for {some(stale)}, which the data no longer has. Remove them with "
            "`unspur mark --undo`."
        )


def in_force(
    marks: Sequence[Mark], named: Callable[[str], Concept], *, overlapping: bool = False
) -> list[Mark]:
    """The marks that shape a repair, in a fixed order: shortcuts, and the exceptions to them.

    ``overlapping`` says that marks with different names may reach the same thing, as they do in a
    bottleneck. Then anything accepted may be an exception.
    """
    shortcuts = [mark for mark in marks if not mark.accepted]

    def is_exception(fine: Mark, to: Mark) -> bool:
        related = named(fine.concept).is_covered_by(to) or named(to.concept).is_covered_by(fine)
        return overlapping or (related and to.class_name in (None, fine.class_name))

    fine = [m for m in marks if m.accepted and any(is_exception(m, to) for to in shortcuts)]
    return sorted(shortcuts + fine, key=lambda mark: (mark.concept, mark.class_name or ""))
