"""Rank concepts on some rows of a run, and describe the ones that are picked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary
from unspur.concepts.directions import from_phrases, project, unit
from unspur.detect import holmex
from unspur.detect.findings import Evidence, describe
from unspur.detect.ranking import Phrases, Pick, Ranking
from unspur.detect.survey import survey
from unspur.run import scoring

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.rows import Rows

_HOLMEX_ROWS = 20
_MOST_COLUMN_ROWS = 3
_SCALE_ROWS = 200


class Audit:
    """``others`` are measurements, columns and the concepts that ``examples`` define."""

    def __init__(
        self,
        run: Run,
        rows: Rows,
        phrases: Sequence[str],
        others: Sequence[str],
        examples: scoring.Examples | None = None,
    ) -> None:
        self.run, self.rows, self.names = run, rows, [*phrases, *others]
        centre, names = scoring.centre(run), run.class_vectors
        self._text = vocabulary.vectors(run.encoder, phrases)
        self._directions = from_phrases(self._text, centre, names)
        self._others = scoring.scores(run, others, rows, examples)
        found = survey(self._score, rows.y, len(run.classes), units=rows.units)

        words = vocabulary.vectors(run.encoder, vocabulary.phrases())
        kind_of = dict(zip(vocabulary.phrases(), vocabulary.kinds(), strict=True))
        some = rows.embeddings[np.argsort(rows.units, kind="stable")[:_SCALE_ROWS]]
        scale = float(project(some, from_phrases(words, centre, names)).std(axis=1).mean())
        kinds = np.array([kind_of.get(phrase.lower(), "") for phrase in phrases], str)
        about = Phrases(self._text - centre, kinds, scale)
        if names is not None:
            nearest = ((names - centre) @ unit(words - centre).T).argmax(axis=1)
            about = replace(
                about, classes=names - centre, class_kinds=np.array(vocabulary.kinds())[nearest]
            )
        self.ranking = Ranking(found, about, among=len(words))

    def best(self, always: Sequence[str] = ()) -> list[Pick]:
        """Each class's rows. They include the phrases ``always``, and each column's main values."""
        asked = np.flatnonzero(np.isin(self.names, always))
        columns: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            if scoring.sort_of(name) == "column":
                columns.setdefault(name.partition("=")[0], []).append(j)
        picks = []
        for c, strength in enumerate(self.ranking.strength):
            main = (sorted(values, key=lambda j: -strength[j]) for values in columns.values())
            listed = [j for values in main for j in values[:_MOST_COLUMN_ROWS]]
            picks += self.ranking.best(c, [*asked.tolist(), *listed])
        return picks

    def by_holmex(self) -> list[Pick]:
        """The paper's Algorithm 1, with this product's verdict on each of its rows."""
        vectors, k = self._text - self.run.background, len(self.run.classes)
        owner, strength = holmex.rank(self.rows.embeddings, self.rows.y, k, vectors)
        order = np.argsort(-strength, kind="stable")
        return [
            replace(self.ranking.pick(c, j), strength=float(strength[j]))
            for c in range(k)
            for j in order[owner[order] == c][:_HOLMEX_ROWS].tolist()
        ]

    def table(self, picks: Sequence[Pick]) -> pd.DataFrame:
        """The findings table, for a run that has stored its rows."""
        rows, summary = self.rows, self.run.part("summary")
        sampled = summary["read"] < summary["total"] or len(rows) < len(
            self.run.part("rows")["used"]
        )
        counts = np.array(summary["counts"]) if sampled else np.bincount(rows.y)
        evidence = Evidence(self._score, rows.y, rows.keys, counts, sampled, rows.logits)
        return describe(picks, evidence, self.names, self.run.classes)

    def _score(self, at: np.ndarray, concepts: np.ndarray | None = None) -> np.ndarray:
        """(r, s) for rows by number, and for ``concepts`` (default: all) in ascending order."""
        p, rows = len(self._directions), self.rows
        directions, others = self._directions, self._others[at]
        if concepts is not None:
            directions, others = (
                directions[concepts[concepts < p]],
                others[:, concepts[concepts >= p] - p],
            )
        tiles = None if rows.tiles is None else rows.tiles[at]
        return np.hstack([project(rows.embeddings[at], directions, tiles), others])
