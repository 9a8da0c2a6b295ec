"""Rank phrases, measurements, columns and patterns together on some labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import project, unit
from unspur.concepts.presence import rows_for_levels
from unspur.concepts.thresholds import RankingSettings
from unspur.concepts.word_space import WordSpace
from unspur.detect.phrases import phrase_levels, prepare_phrases
from unspur.detect.ranking import Ranking
from unspur.detect.roles import Discovered, Roles, Sorts
from unspur.detect.survey import Survey, survey
from unspur.stats.moments import class_means, class_sums
from unspur.stats.two_groups import levels_between

_CENTRE_ROWS = 8192
_LEAST_OWN_ROWS = 30


@dataclass(frozen=True)
class LabelledRows:
    """``n`` rows of ``k`` classes."""

    embeddings: np.ndarray
    """(n, d) unit vectors."""
    y: np.ndarray
    k: int
    order: np.ndarray
    """(n,) sort keys that follow from content, so that a sample does not depend on row order."""
    units: np.ndarray
    """(n,) equal for rows that count as one in the tests, such as a patient's."""
    tiles: np.ndarray | None = None


@dataclass(frozen=True)
class Measured:
    """``q`` concepts whose scores are given: measurements, columns, and those shown by example."""

    names: Sequence[str]
    scores: np.ndarray
    """(n, q); NaN where a value is missing."""
    is_column: np.ndarray
    """(q,) bool."""


class Candidates:
    """Concepts, numbered in this order: ``phrases``, ``measured``, ``patterns``.

    ``text`` (p, d) and ``class_names`` (k, d) are the text vectors of the phrases and, if they have
    words, of the classes.
    """

    def __init__(
        self,
        rows: LabelledRows,
        phrases: Sequence[str],
        text: np.ndarray,
        *,
        words: WordSpace,
        class_names: np.ndarray | None,
        measured: Measured,
        patterns: Discovered | None = None,
        settings: RankingSettings | None = None,
    ) -> None:
        settings = settings or RankingSettings()
        self.rows = rows
        pattern_names = patterns.names if patterns else []
        self.names = [*phrases, *measured.names, *pattern_names]
        self._given = np.hstack([measured.scores, patterns.scores]) if patterns else measured.scores
        sampled = rows_for_levels(rows.order)
        self.phrases = prepare_phrases(
            text,
            words,
            class_names,
            sample=rows.embeddings[sampled],
            sample_y=rows.y[sampled],
            class_centres=_class_centres(rows),
            settings=settings,
        )

        def find_levels(sample: np.ndarray) -> np.ndarray:
            worded = phrase_levels(sample[:, : len(phrases)], self.phrases, settings)
            given = levels_between(measured.scores)
            return np.r_[worded, given, np.zeros(len(pattern_names))]

        found = survey(
            self.score, rows.y, rows.k, find_levels=find_levels, order=rows.order, units=rows.units
        )
        sorts = _sorts(len(phrases), measured, patterns)
        follows_name = self._follows_name(found, np.flatnonzero(sorts.pattern))
        self.roles = Roles(found, self.phrases, sorts, patterns, follows_name, settings)
        self.ranking = Ranking(self.roles)

    def score(self, at: np.ndarray, concepts: np.ndarray | None = None) -> np.ndarray:
        """(r, s) for rows by number, and for ``concepts`` (default: all) in ascending order."""
        p = len(self.phrases)
        rows = self.rows
        directions = self.phrases.directions
        given = self._given[at]
        if concepts is not None:
            directions = directions[concepts[concepts < p]]
            given = given[:, concepts[concepts >= p] - p]
        tiles = None if rows.tiles is None else rows.tiles[at]
        return np.hstack([project(rows.embeddings[at], directions, tiles), given], dtype=np.float32)

    def _follows_name(self, found: Survey, patterns: np.ndarray) -> np.ndarray:
        """(k, s) the correlation inside classes of the ``patterns`` with each class's name.

        It is taken over all classes or in the class alone, whichever is further from zero.
        """
        y = found.sample_y
        k = self.rows.k
        if not len(patterns):
            return np.zeros((k, 0))
        sample = self.rows.embeddings[rows_for_levels(self.rows.order)]
        named = project(sample, self.phrases.class_directions)
        named = (named - class_means(named, y, k)[y]).T
        scores = found.inside_classes(patterns)
        overall = unit(named) @ unit(scores).T
        own = np.array([unit(named[c, y == c]) @ unit(scores[:, y == c]).T for c in range(k)])
        # A class's own correlation is used only with enough rows to be more than noise.
        own[np.bincount(y, minlength=k) < _LEAST_OWN_ROWS] = 0
        return np.where(np.abs(own) > np.abs(overall), own, overall)


def _sorts(phrase_count: int, measured: Measured, patterns: Discovered | None) -> Sorts:
    is_distinct = patterns.is_distinct if patterns else np.zeros(0, bool)
    counts = [phrase_count, len(measured.names), len(is_distinct)]
    sort = np.repeat(["phrase", "measured", "pattern"], counts)
    column, quantity, distinct = np.zeros((3, len(sort)), bool)
    column[sort == "measured"] = measured.is_column
    is_yes_or_no = np.isin(measured.scores, (0, 1)) | np.isnan(measured.scores)
    quantity[sort == "measured"] = ~is_yes_or_no.all(axis=0)
    distinct[sort == "pattern"] = is_distinct
    return Sorts(
        phrase=sort == "phrase",
        column=column,
        pattern=sort == "pattern",
        distinct=distinct,
        quantity=quantity,
    )


def _class_centres(rows: LabelledRows) -> np.ndarray:
    """(k, d) mean embeddings, without a copy of all of them in full precision."""
    totals = np.zeros((rows.k, rows.embeddings.shape[1]))
    for start in range(0, len(rows.y), _CENTRE_ROWS):
        chunk = slice(start, start + _CENTRE_ROWS)
        totals += class_sums(rows.embeddings[chunk].astype(np.float32), rows.y[chunk], rows.k)
    return totals / np.bincount(rows.y, minlength=rows.k).clip(1)[:, None]
