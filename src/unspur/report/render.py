"""Fill the templates. Every value is escaped, so users' text stays text."""

import base64
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2

from unspur.report.views import Picture
from unspur.report.without_commands import without_commands

_TEMPLATES = Path(__file__).with_name("templates")
_STATIC = Path(__file__).with_name("static")

Source = Callable[[Picture], str | None]
"""Gives a picture's address, or None to leave the picture out."""


def render(template: str, *, source: Source, **values: object) -> str:
    """The HTML of one static view, which has none of the controls that need a server."""
    return environment().get_template(template).render(source=source, live=False, **values)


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
    """A change in whole percentage points, with its unit, so that it is not read as a count."""
    if not change:
        return "same"
    sign = "+" if change > 0 else "\N{MINUS SIGN}"
    return sign + counted(round(abs(change)), "point")


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


@cache
def environment(*more_templates: Path) -> jinja2.Environment:
    """The report's templates and filters, and any in the folders ``more_templates``."""
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*more_templates, _TEMPLATES, _STATIC]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters.update(
        without_commands=without_commands,
        percent=percent,
        points=points,
        counted=counted,
        width=lambda share: f"{100 * share:.1f}%",
    )
    return made
