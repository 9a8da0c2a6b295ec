"""Rank concepts on some rows of a run, and describe the ones that are picked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary
from unspur.concepts.catalog import score_concepts
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.word_space import word_space
from unspur.detect import holmex
from unspur.detect.candidates import Candidates, LabelledRows, Measured
from unspur.detect.findings import describe
from unspur.detect.ranking import Discovered, Pick
from unspur.run.rows import Rows

_HOLMEX_ROWS = 20
_MOST_COLUMN_ROWS = 3
_LEADING_ROWS = 3
_UNSTABLE_CLASSES = 0.05


class Audit:
    """``others`` are concepts that are not phrases, each with a single score."""

    def __init__(
        self,
        rows: Rows,
        phrases: Sequence[str],
        others: Sequence[Concept],
        patterns: Discovered | None = None,
    ) -> None:
        context = rows.context
        self.rows, self._others = rows, others
        self._text = vocabulary.vectors(context.encoder, phrases)
        scores = score_concepts(others, rows)
        for values, concept in zip(scores.T, others, strict=True):
            values[concept.missing(rows)] = np.nan
        is_column = np.array([isinstance(concept, Column) for concept in others], bool)
        k = len(context.classes)
        self._candidates = Candidates(
            LabelledRows(rows.embeddings, rows.y, k, rows.keys, rows.units, rows.tiles),
            phrases,
            self._text,
            words=word_space(context.encoder),
            class_names=context.class_vectors,
            measured=Measured([concept.name for concept in others], scores, is_column),
            patterns=patterns,
        )
        self.names, self.ranking = self._candidates.names, self._candidates.ranking

    def best(self, always: Sequence[str] = ()) -> list[Pick]:
        """Each class's rows. They include the phrases ``always``, and each column's main values."""
        asked = np.flatnonzero(np.isin(self.names, always))
        columns: dict[str, list[int]] = {}
        for j, concept in enumerate(self._others, len(self._text)):
            if isinstance(concept, Column):
                columns.setdefault(concept.field_name, []).append(j)
        picks = []
        for c, strength in enumerate(self.ranking.strength):
            main = (sorted(values, key=lambda j: -strength[j]) for values in columns.values())
            listed = [j for values in main for j in values[:_MOST_COLUMN_ROWS]]
            picks += self.ranking.best(c, [*asked.tolist(), *listed])
        return picks

    def by_holmex(self) -> list[Pick]:
        """The paper's Algorithm 1, with this product's verdict on each of its rows."""
        context = self.rows.context
        vectors, k = self._text - context.text.background, len(context.classes)
        owner, strength = holmex.rank(self.rows.embeddings, self.rows.y, k, vectors)
        order = np.argsort(-strength, kind="stable")
        return [
            replace(self.ranking.pick(c, j), strength=float(strength[j]))
            for c in range(k)
            for j in order[owner[order] == c][:_HOLMEX_ROWS].tolist()
        ]

    def table(self, picks: Sequence[Pick], counts: np.ndarray | None = None) -> pd.DataFrame:
        """The findings table. ``counts`` (k,) are the class sizes, if these rows are a sample."""
        rows = self.rows
        return describe(
            picks,
            self._candidates,
            classes=rows.context.classes,
            class_sizes=np.bincount(rows.y) if counts is None else counts,
            logits=rows.logits,
        )

    def is_stable(self, before: Sequence[Pick], now: Sequence[Pick]) -> bool:
        """Whether nearly every class has no leading suspect that is new, and no link still open.

        ``before`` are the picks among the same concepts on fewer rows.
        """
        listed = {(pick.class_index, j) for pick in before for j in (pick.concept, *pick.also)}
        changed, places = np.zeros((2, len(self.ranking.strength)), int)
        for pick in now:
            c = pick.class_index
            places[c] += 1
            if pick.role == "suspect" and places[c] <= _LEADING_ROWS:
                changed[c] |= not any((c, j) in listed for j in (pick.concept, *pick.also))
            changed[c] |= self.ranking.is_undecided(pick)
        return bool(changed.mean() <= _UNSTABLE_CLASSES)
