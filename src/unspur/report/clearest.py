"""The images that show a concept most clearly, and those that most clearly lack it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unspur.concepts.directions import project
from unspur.run.rows import Rows

SAMPLE_ROWS = 5000
"""Pictures from the other classes are chosen among about this many."""

_CANDIDATES = 400


class Ranked(NamedTuple):
    """The rows that show a concept and the rows that do not, the clearest cases first."""

    having: np.ndarray
    lacking: np.ndarray


def by_class(
    records: Sequence[Any], rows: Rows, order: np.ndarray, known: Mapping[str, np.ndarray]
) -> Iterator[tuple[int, Ranked, Ranked]]:
    """Each finding's number, with the rows of its class and the rows of the rest.

    ``known`` holds the scores of the concepts that are not directions among the embeddings. One
    that is, is scored on its own class and on the first rows of ``order``, never on every row of
    a large run.
    """
    concepts = {record["concept"]: record["object"] for record in records}
    vectors = {name: concept.direction for name, concept in concepts.items() if name not in known}

    def score(names: list[str], at: np.ndarray) -> dict[str, np.ndarray]:
        found = {name: known[name][at] for name in names if name in known}
        worded = [name for name in names if name in vectors]
        if worded:
            tiles = None if rows.tiles is None else rows.tiles[at]
            values = project(rows.embeddings[at], np.stack([vectors[n] for n in worded]), tiles)
            found.update(zip(worded, values.T, strict=True))
        return found

    numbers: dict[str, list[int]] = {}
    for at, record in enumerate(records):
        numbers.setdefault(record["class"], []).append(at)
    sample = order[:SAMPLE_ROWS]
    units = rows.units if rows.has_units else None
    on_sample = score(list(concepts), sample)
    for name, listed in numbers.items():
        is_own = rows.y == rows.context.classes.index(name)
        own = order[is_own[order]]
        is_other = ~is_own[sample]
        on_own = score([records[at]["concept"] for at in listed], own)
        for at in listed:
            concept = records[at]["concept"]
            level = records[at]["level"]
            sign = records[at]["sign"]
            inside = _split(own, on_own[concept], level, sign, units)
            outside = _split(sample[is_other], on_sample[concept][is_other], level, sign, units)
            yield at, inside, outside


def lowest(values: np.ndarray, most: int = 40) -> np.ndarray:
    """The places of the lowest values, lowest first."""
    kept = np.arange(len(values))
    if len(values) > most:
        kept = np.flatnonzero(values <= np.partition(values, most)[most])
    return kept[np.argsort(values[kept], kind="stable")][:most]


def _split(
    rows: np.ndarray, scores: np.ndarray, level: float, sign: int, units: np.ndarray | None
) -> Ranked:
    above = scores > level
    below = scores <= level  # a row with no score is in neither
    high = _lowest_rows(rows[above], -scores[above], units)
    low = _lowest_rows(rows[below], scores[below], units)
    return Ranked(high, low) if sign > 0 else Ranked(low, high)


def _lowest_rows(rows: np.ndarray, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """One of each unit comes first, since five frames of one scene are one example."""
    if units is None:
        return rows[lowest(values)]
    ranked = rows[lowest(values, _CANDIDATES)]
    _, firsts = np.unique(units[ranked], return_index=True)
    is_first = np.isin(np.arange(len(ranked)), firsts)
    return np.r_[ranked[is_first], ranked[~is_first]]
