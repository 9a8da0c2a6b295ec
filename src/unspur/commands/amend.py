"""Change one field of one mark, and take such a change back.

Each change is applied to the marks as they are at that moment, under their lock. So people who
work side by side keep each other's verdicts and reasons.
"""

from dataclasses import dataclass, replace
from typing import Literal

from unspur.commands.mark import check_markable
from unspur.concepts.catalog import Catalog
from unspur.concepts.examples import Examples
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


def amend(catalog: Catalog, amendment: Amendment) -> Change | None:
    """Returns None if the marks were so already. No other mark is touched."""
    context, concept = catalog.sources.context, catalog.named(amendment.concept)
    with context.store.editing_marks() as marks:
        own = _find(marks, concept.name, amendment.class_name)
        before = own or _find(marks, concept.name, None)
        examples = concept.untaught.files if isinstance(concept.untaught, Examples) else ()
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


def take_back(store: RunStore, change: Change) -> Change | None:
    """Restore the fields that ``change`` set. Returns None if they have all been changed since."""
    with store.editing_marks() as marks:
        was, made = change.before, change.after
        now = made and _find(marks, made.concept, made.class_name)
        if was and made and now:
            fields = [name for name, value in vars(made).items() if vars(now)[name] == value]
            restored: Mark | None = replace(now, **{name: vars(was)[name] for name in fields})
        elif _entry(now) == _entry(made):
            restored = was
        else:
            return None
        taken = restored and _find(marks, restored.concept, restored.class_name) not in (None, now)
        if taken or _entry(restored) == _entry(now):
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
    if new and _find(marks, new.concept, new.class_name) not in (None, old):
        raise InputError(
            f"“{new.concept}” has a mark for every class already. Unmark it here, and that one "
            "will apply."
        )
    at = marks.index(old) if old else len(marks)
    marks[at : at + 1] = [new] if new else []


def _find(marks: list[Mark], concept: str, class_name: str | None) -> Mark | None:
    wanted = concept.casefold(), class_name
    return next((m for m in marks if (m.concept.casefold(), m.class_name) == wanted), None)


def _entry(mark: Mark | None) -> object:
    """Marks that differ only in their reason are equal, but their entries are not."""
    return mark and mark.to_json()
