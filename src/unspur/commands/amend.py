"""Change one field of one mark, and take such a change back.

Each change is applied to the marks as they are at that moment, under their lock. So people who
work side by side keep each other's decisions and reasons.
"""

from dataclasses import dataclass, replace
from typing import Literal

from unspur.commands.mark import check_markable
from unspur.concepts.catalog import Catalog
from unspur.concepts.taught import Taught
from unspur.errors import InputError
from unspur.run.marks_file import Mark
from unspur.run.store import RunStore


@dataclass(frozen=True)
class Amendment:
    """What to change in the mark that decides ``concept`` for a class. None leaves a field alone.

    That is the class's own mark, or else the one for every class.
    """

    concept: str
    class_name: str | None = None
    verdict: Literal["shortcut", "fine", "none"] | None = None
    everywhere: bool | None = None
    reason: str | None = None
    old_reason: str = ""
    """What ``reason`` was typed over. If someone has written another since, both are kept."""


@dataclass(frozen=True)
class Change:
    """One mark before and after; None where there is none."""

    before: Mark | None
    after: Mark | None


def amend_mark(catalog: Catalog, amendment: Amendment) -> Change | None:
    """Returns None if the marks were so already. No other mark is touched."""
    context = catalog.sources.context
    concept = catalog.named(amendment.concept)
    with context.store.editing_marks() as marks:
        own = _find(marks, concept.name, amendment.class_name)
        before = own or _find(marks, concept.name, None)
        examples = concept.examples if isinstance(concept, Taught) else ()
        blank = Mark(concept.name, amendment.class_name, examples=examples)
        after = None
        if amendment.verdict != "none" and (before or amendment.verdict):
            after = _amended(before or blank, amendment)
        if _entry(before) == _entry(after):
            return None
        if after and after != before:
            check_markable(concept, after, context.settings)
            concept.keep()
        _swap(marks, before, after)
    return Change(before, after)


def take_back_change(store: RunStore, change: Change) -> Change | None:
    """Restore the fields that ``change`` set. Returns None if they have all been changed since."""
    was = change.before
    made = change.after
    with store.editing_marks() as marks:
        now = _find(marks, made.concept, made.class_name) if made else None
        restored: Mark | None
        if was and made and now:
            untouched = [name for name in vars(made) if getattr(now, name) == getattr(made, name)]
            restored = replace(now, **{name: getattr(was, name) for name in untouched})
        elif _entry(now) == _entry(made):
            restored = was
        else:
            return None
        if _clashes(marks, now, restored) or _entry(restored) == _entry(now):
            return None
        _swap(marks, now, restored)
    return Change(now, restored)


def _amended(mark: Mark, amendment: Amendment) -> Mark:
    if amendment.verdict:
        mark = replace(mark, accepted=amendment.verdict == "fine")
    if amendment.everywhere is not None:
        mark = replace(mark, class_name=None if amendment.everywhere else amendment.class_name)
    if amendment.reason is not None:
        typed = amendment.reason.strip()
        if mark.reason != amendment.old_reason.strip() and mark.reason not in typed:
            typed = mark.reason if typed in mark.reason else f"{mark.reason}; {typed}"
        mark = replace(mark, reason=typed)
    return mark


def _swap(marks: list[Mark], old: Mark | None, new: Mark | None) -> None:
    """A mark keeps its place in the file, so that a diff shows only what changed."""
    if new and _clashes(marks, old, new):
        raise InputError(
            f"“{new.concept}” has a mark for every class already. Unmark it here, and that one "
            "will apply."
        )
    at = marks.index(old) if old else len(marks)
    marks[at : at + 1] = [new] if new else []


def _clashes(marks: list[Mark], old: Mark | None, new: Mark | None) -> bool:
    """Whether a mark other than ``old`` already has the concept and class of ``new``."""
    return new is not None and _find(marks, new.concept, new.class_name) not in (None, old)


def _find(marks: list[Mark], concept: str, class_name: str | None) -> Mark | None:
    for mark in marks:
        if mark.concept.casefold() == concept.casefold() and mark.class_name == class_name:
            return mark
    return None


def _entry(mark: Mark | None) -> object:
    """Marks that differ only in their reason are equal, but their entries are not."""
    return mark.to_json() if mark else None
