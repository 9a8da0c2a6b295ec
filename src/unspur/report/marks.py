"""Keep the marks in ``report.html`` current, without the cost of making the rest of it again."""

import re
from contextlib import suppress
from pathlib import Path

from unspur import methods
from unspur.cache import digest
from unspur.concepts import titles
from unspur.concepts.catalog import Catalog
from unspur.files import atomic
from unspur.report import views
from unspur.report.render import render
from unspur.run.records import Fix

REPORT = "report.html"
_START = re.compile(rb'<section [^>]*id="marks">')
_END = b"</section>"
_PICTURE = re.compile(rb'<img data-shows="(\w+)" src="([^"]*)"')
_MOST_CHANGES = 4


def picture_key(concept: str) -> str:
    """By which the marks find a concept's picture among those that the report holds ready."""
    return digest(concept.casefold().encode(errors="replace"))


def staleness(catalog: Catalog) -> str | None:
    """What has changed, in a sentence, if the stored fix is outdated."""
    fix = catalog.sources.context.store.optional(Fix)
    what = methods.what_changed(fix, catalog) if fix else None
    if fix is None or what is None:
        return None
    if what == "inputs":
        return "The data or the model has changed since the last fix."
    changes = _changes(fix, catalog)
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES:] = [f"and {len(changes) - _MOST_CHANGES} more"]
    return f"The marks have changed since the last fix: {'; '.join(changes)}."


def can_restore_marks(catalog: Catalog) -> bool:
    """Whether the stored fix is outdated, and its own marks would make it current again."""
    fix = catalog.sources.context.store.optional(Fix)
    if fix is None or methods.what_changed(fix, catalog) != "marks":
        return False
    return fix.definitions == catalog.definitions(fix.marks)


def _changes(fix: Fix, catalog: Catalog) -> list[str]:
    now = catalog.marks_in_force()
    added = [mark for mark in now if mark not in fix.marks]
    dropped = [mark for mark in fix.marks if mark not in now]
    said = []
    for marks, verb in ((added, "is now"), (dropped, "is no longer")):
        for mark in marks:
            decision = "fine" if mark.accepted else "a shortcut"
            scope = mark.class_name or "every class"
            said.append(f"“{titles.title(catalog.of_mark(mark))}” {verb} {decision} for {scope}")
    definitions = catalog.definitions(fix.marks)
    for mark in fix.marks:
        if definitions.get(mark.concept) != fix.definitions.get(mark.concept):
            said.append(f"“{titles.title(catalog.of_mark(mark))}” has other answers or examples")
    return list(dict.fromkeys(said))


def write_with_marks(html: bytes, file: Path, catalog: Catalog) -> None:
    """Write a report with the marks as they are now in place of its own."""
    store = catalog.sources.context.store
    with store.holding_marks():
        _write(html, file, catalog)


def refresh_report_marks(catalog: Catalog) -> None:
    store = catalog.sources.context.store
    with suppress(FileNotFoundError), store.holding_marks():
        _write((store.path / REPORT).read_bytes(), store.path / REPORT, catalog)


def _write(html: bytes, file: Path, catalog: Catalog) -> None:
    found = _START.search(html)
    if not found:
        return
    ready = {key.decode(): address.decode() for key, address in _PICTURE.findall(html)}
    marks = []
    for mark in catalog.sources.context.store.marks():
        name = titles.title(catalog.of_mark(mark))
        marks.append(views.Mark(mark.concept, name, mark.class_name, mark.verdict, mark.reason))
    section = render(
        "report_marks.html",
        source=str,
        marks=marks,
        pictures={mark.concept: ready.get(picture_key(mark.concept)) for mark in marks},
        stale=staleness(catalog),
    )
    _, _, after = html[found.end() :].partition(_END)
    with atomic(file) as draft:
        draft.write_bytes(html[: found.start()] + section.strip().encode(errors="replace") + after)
