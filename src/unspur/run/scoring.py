"""From a concept's name to its score on each row, whatever sort of concept it is.

A name is a phrase, ``pixels:brightness``, ``column:age``, ``column:site=A``, ``prototype:12``, or
the name that a mark gave to some example images.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.directions import from_examples, from_phrases, from_scores, project
from unspur.concepts.marked import Marked
from unspur.data.measure import FORMATS, MEASUREMENTS
from unspur.data.names import check_phrase
from unspur.errors import InputError, some
from unspur.run import marks as marks_file
from unspur.run.marks import Mark

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.rows import Rows

MAX_COLUMN_VALUES = 200
_MOST_CODES = 10  # a column of numbers with no more values than this holds codes, not quantities

Examples = Mapping[str, Sequence[str]]


def sort_of(concept: str) -> str:
    """``pixels``, ``column`` or ``prototype``; ``phrase`` for what the encoder scores."""
    prefix, colon, _ = concept.partition(":")
    return prefix if colon and prefix in ("pixels", "column", "prototype") else "phrase"


def spelled(concept: str) -> str:
    """A concept as the user typed it, tidied. A measurement's bare name means the measurement."""
    name = check_phrase(concept)
    return f"pixels:{name.lower()}" if name.lower() in MEASUREMENTS else name


def centre(run: Run) -> np.ndarray:
    """(d,) the mean text vector of the default vocabulary. Phrases are scored against it."""
    return run.part("words")["centre"]


def expand(run: Run, concept: str, rows: Rows | None = None) -> list[str]:
    """The concept as one or more that each have a single score: a category gives one per value."""
    if sort_of(concept) not in ("pixels", "column"):
        return [concept]
    name, rows = concept.partition(":")[2], run.training if rows is None else rows
    if sort_of(concept) == "pixels":
        measurements = rows.measurements
        if measurements is None:
            raise InputError(f"This run was made from embeddings, so it has no {concept}.")
        if name == "format":
            found = np.unique(measurements[:, MEASUREMENTS.index(name)])
            return [f"{concept}={FORMATS[int(index)]}" for index in found]
        if name not in MEASUREMENTS and name not in [f"format={kind}" for kind in FORMATS]:
            raise InputError(f"Nothing called {name!r} is measured: {some(MEASUREMENTS, 20)} are.")
    if sort_of(concept) == "column":
        from unspur.run.training import check_column

        data = rows.data
        column, value = _column_and_value(name, data.columns)
        check_column(data, column)
        values = sorted(data.columns[column].unique())
        if value is not None and value not in values:
            raise InputError(f"Column {column!r} has no value {value!r}. It has {some(values)}.")
        if value is None and (len(values) <= _MOST_CODES or _numbers(values) is None):
            if len(values) > MAX_COLUMN_VALUES:
                raise InputError(
                    f"Column {column!r} has {len(values):,} values and the limit is "
                    f"{MAX_COLUMN_VALUES}. If it names patients or lots, pass it as --unit."
                )
            return [f"{concept}={value}" for value in values]
    return [concept]


def with_examples(run: Run, examples: Examples | None = None) -> Examples:
    """The concepts that example images define: those of the marks, and ``examples``."""
    return {
        mark.concept: [str(run.path / file) for file in mark.examples]
        for mark in marks_file.read(run.path)
        if mark.examples
    } | dict(examples or {})


def directions(run: Run, phrases: Sequence[str], examples: Examples | None = None) -> np.ndarray:
    """(m, d) vectors whose products with an embedding are the phrases' scores."""
    defined = with_examples(run, examples)
    found = np.zeros((len(phrases), len(run.background)), np.float32)
    worded = [i for i, phrase in enumerate(phrases) if phrase not in defined]
    text = vocabulary.vectors(run.encoder, [phrases[i] for i in worded])
    found[worded] = from_phrases(text, centre(run), run.class_vectors)
    for i, phrase in enumerate(phrases):
        if phrase in defined:
            shown = run.encoder.images(defined[phrase])
            if shown.failures:
                file, reason = next(iter(shown.failures.items()))
                raise InputError(f"Cannot read {file}, an example of {phrase!r}: {reason}")
            found[i] = from_examples(shown.vectors, run.training.embeddings)
    return found


def scores(
    run: Run, concepts: Sequence[str], rows: Rows, examples: Examples | None = None
) -> np.ndarray:
    """(n, s) for concepts that `expand` gave. Higher means more of the concept."""
    found = np.zeros((len(rows), len(concepts)), np.float32)
    sorts = np.array([sort_of(concept) for concept in concepts])
    if len(at := np.flatnonzero(sorts == "phrase").tolist()):
        vectors = directions(run, [concepts[i] for i in at], examples)
        found[:, at] = project(rows.embeddings, vectors, rows.tiles)
    if len(at := np.flatnonzero(sorts == "prototype").tolist()):
        if run.kind != "prototypes":
            raise InputError("This run has no prototypes. Name the concept with a phrase.")
        from unspur.run import bottlenecks

        found[:, at] = bottlenecks.activations(run, [concepts[i] for i in at], rows)
    for i in np.flatnonzero(sorts == "pixels").tolist():
        found[:, i] = _measured(concepts[i].partition(":")[2], rows)
    for i in np.flatnonzero(sorts == "column").tolist():
        found[:, i] = _from_column(concepts[i].partition(":")[2], rows)
    return found


def marked(run: Run, marks: Sequence[Mark], rows: Rows | None = None) -> Marked:
    """The concepts marked as shortcuts, on some of the training rows (default: all)."""
    if stale := [m.class_name for m in marks if m.class_name not in (None, *run.classes)]:
        raise InputError(
            f"There are marks for {some(stale)}, which the data no longer has. Remove them with "
            "`unspur mark --undo`."
        )
    listed = (name for mark in marks if not mark.accepted for name in expand(run, mark.concept))
    names = list(dict.fromkeys(listed))
    verdicts = [[marks_file.verdict(marks, name, c) for c in run.classes] for name in names]
    scope = np.array([[bool(v and not v.accepted) for v in row] for row in verdicts], bool)
    rows = run.training if rows is None else rows
    values = scores(run, names, rows)
    seen = np.array([sort_of(name) == "phrase" for name in names], bool)
    vectors = np.zeros((len(names), len(run.background)), np.float32)
    vectors[seen] = directions(run, [name for name in names if sort_of(name) == "phrase"])
    vectors[~seen] = from_scores(values[:, ~seen], rows.embeddings)
    defined = {mark.concept for mark in marks if mark.examples}
    worded = seen & np.array([name not in defined for name in names], bool)
    text = np.zeros_like(vectors)
    text[worded] = vocabulary.vectors(run.encoder, [names[i] for i in np.flatnonzero(worded)])
    return Marked(names, values, vectors, text, scope.reshape(len(names), len(run.classes)))


def _measured(name: str, rows: Rows) -> np.ndarray:
    if rows.measurements is None:
        raise InputError(f"Measuring {name} needs images. Pass them in place of embeddings.")
    name, _, value = name.partition("=")
    values = rows.measurements[:, MEASUREMENTS.index(name)]
    if value:
        return values == FORMATS.index(value)
    return np.log(values.clip(1e-6)) if name in ("size", "aspect ratio") else values


def _from_column(name: str, rows: Rows) -> np.ndarray:
    from unspur.run.training import check_column

    column, value = _column_and_value(name, rows.data.columns)
    check_column(rows.data, column)
    cells = rows.data.columns[column]
    if value is not None:
        return (cells == value).to_numpy()
    if (numbers := _numbers(cells)) is None:
        raise InputError(f"Column {column!r} held numbers in training. Make it numbers here too.")
    return np.where(np.isnan(numbers), np.nanmedian(numbers), numbers)


def _column_and_value(name: str, columns: Sequence[str]) -> tuple[str, str | None]:
    column, equals, value = name.partition("=")
    return (column, value) if equals and name not in columns else (name, None)


def _numbers(cells: Sequence[str]) -> np.ndarray | None:
    """The cells as floats, blanks as NaN; None if any is something else, or all are blank."""
    blanks = ("", "NA", "N/A", "NaN", "null")
    try:
        found = np.array([np.nan if c in blanks else float(c.replace(",", ".")) for c in cells])
    except ValueError:
        return None
    return found if np.isfinite(found).any() and not np.isinf(found).any() else None
