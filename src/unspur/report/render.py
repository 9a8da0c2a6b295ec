"""Fill the templates. Every value is escaped, so users' text stays text."""

import base64
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2

from unspur.report.views import Picture

STATIC = Path(__file__).parent.parent / "page" / "static"

Source = Callable[[Picture], str | None]
"""Gives a picture's address, or None to leave the picture out."""


def render(template: str, *, source: Source, live: bool = False, **values: object) -> str:
    """The HTML of one view. ``live`` adds the controls that need the server."""
    return _environment().get_template(template).render(source=source, live=live, **values)


def data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode("ascii")


def percent(share: float) -> str:
    """Whole percents, but never 0% or 100% unless it is exactly so."""
    if 0 < share < 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def points(change: float) -> str:
    """A change in percentage points, with its unit, so that it is not read as a count."""
    size = f"{abs(change):.0f}" if abs(change) >= 0.5 else "<1"
    sign = "+" if change > 0 else "\N{MINUS SIGN}"
    return f"{sign}{size} point{'s' * (abs(change) >= 1.5)}" if change else "same"


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        percent=percent, points=points, counted=counted, width=lambda share: f"{100 * share:.1f}%"
    )
    return environment
