"""Keep the marks in ``report.html`` current, without the cost of making the rest of it again."""

from contextlib import suppress
from pathlib import Path

from unspur import methods
from unspur.concepts.catalog import Catalog
from unspur.files import atomic
from unspur.report import views
from unspur.report.render import render
from unspur.run.records import Fix

REPORT = "report.html"
_START = b'<section class="panel" id="marks">'
_END = b"</section>"
_CHANGES = {
    "marks": "The marks or the answers have changed since the last fix.",
    "inputs": "The data or the model has changed since the last fix.",
}


def staleness(catalog: Catalog) -> str | None:
    """A sentence, if the stored fix is outdated."""
    fix = catalog.sources.context.store.optional(Fix)
    what = methods.what_changed(fix, catalog) if fix else None
    return _CHANGES[what] if what else None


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
    before, found, rest = html.partition(_START)
    if not found:
        return
    marks = [
        views.Mark(m.concept, catalog.of_mark(m).title(), m.class_name, m.verdict, m.reason)
        for m in catalog.sources.context.store.marks()
    ]
    section = render("report_marks.html", source=str, marks=marks, stale=staleness(catalog))
    _, _, after = rest.partition(_END)
    with atomic(file) as draft:
        draft.write_bytes(before + section.strip().encode(errors="replace") + after)
