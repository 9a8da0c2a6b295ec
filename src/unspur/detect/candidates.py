"""Rank phrases, measurements, columns and patterns together on some labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import project, unit
from unspur.concepts.presence import quantity_level
from unspur.concepts.thresholds import RankingSettings
from unspur.concepts.word_space import WordSpace
from unspur.detect.phrases import phrase_levels, prepare_phrases
from unspur.detect.ranking import Discovered, Ranking
from unspur.detect.survey import Survey, sample_rows, survey
from unspur.stats.moments import class_means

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
        self.rows, p, q = rows, len(phrases), len(measured.names)
        self.names = [*phrases, *measured.names, *(patterns.names if patterns else ())]
        self._given = np.hstack([measured.scores, *([patterns.scores] if patterns else [])])
        self.phrases = prepare_phrases(
            text,
            words,
            class_names,
            sample=rows.embeddings[sample_rows(rows.order)],
            class_centres=_class_centres(rows),
            settings=settings,
        )

        def find_levels(sample: np.ndarray) -> np.ndarray:
            worded = phrase_levels(sample[:, :p], self.phrases, settings)
            given = [quantity_level(values) for values in measured.scores.T]
            return np.r_[worded, given, patterns.levels if patterns else []]

        found = survey(
            self.score, rows.y, rows.k, find_levels=find_levels, order=rows.order, units=rows.units
        )
        is_column, self.is_quantity = np.zeros((2, len(self.names)), bool)
        is_column[p : p + q] = measured.is_column
        is_flag = np.isin(measured.scores, (0, 1)) | np.isnan(measured.scores)
        self.is_quantity[p : p + q] = ~is_flag.all(axis=0)
        self.ranking = Ranking(
            found,
            self.phrases,
            is_column=is_column,
            patterns=patterns,
            follows_name=self._follows_name(found, np.arange(p + q, len(self.names))),
            settings=settings,
        )

    def score(self, at: np.ndarray, concepts: np.ndarray | None = None) -> np.ndarray:
        """(r, s) for rows by number, and for ``concepts`` (default: all) in ascending order."""
        p, rows = len(self.phrases), self.rows
        directions, given = self.phrases.directions, self._given[at]
        if concepts is not None:
            directions = directions[concepts[concepts < p]]
            given = given[:, concepts[concepts >= p] - p]
        tiles = None if rows.tiles is None else rows.tiles[at]
        return np.hstack([project(rows.embeddings[at], directions, tiles), given], dtype=np.float32)

    def _follows_name(self, found: Survey, patterns: np.ndarray) -> np.ndarray:
        """(k, s) the correlation inside classes of the ``patterns`` with each class's name.

        It is taken over all classes or in the class alone, whichever is further from zero.
        """
        y, k = found.sample_y, self.rows.k
        if not len(patterns):
            return np.zeros((k, 0))
        sample = self.rows.embeddings[sample_rows(self.rows.order)]
        named = project(sample, self.phrases.class_directions)
        named, scores = (named - class_means(named, y, k)[y]).T, found.inside_classes(patterns)
        overall = unit(named) @ unit(scores).T
        own = np.array([unit(named[c, y == c]) @ unit(scores[:, y == c]).T for c in range(k)])
        # A class's own correlation is used only with enough rows to be more than noise.
        own[np.bincount(y, minlength=k) < _LEAST_OWN_ROWS] = 0
        return np.where(np.abs(own) > np.abs(overall), own, overall)


def _class_centres(rows: LabelledRows) -> np.ndarray:
    """(k, d) mean embeddings, without a copy of all of them in full precision."""
    totals = np.zeros((rows.k, rows.embeddings.shape[1]))
    for start in range(0, len(rows.y), _CENTRE_ROWS):
        y, z = (values[start : start + _CENTRE_ROWS] for values in (rows.y, rows.embeddings))
        sizes = np.bincount(y, minlength=rows.k)[:, None]
        totals += class_means(z.astype(np.float32), y, rows.k) * sizes
    return totals / np.bincount(rows.y, minlength=rows.k).clip(1)[:, None]
