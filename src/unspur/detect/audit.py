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
from unspur.concepts.directions import from_phrases, project, unit
from unspur.detect import holmex
from unspur.detect.findings import Evidence, describe
from unspur.detect.ranking import Phrases, Pick, Ranking
from unspur.detect.survey import survey
from unspur.rows import Rows

_HOLMEX_ROWS = 20
_MOST_COLUMN_ROWS = 3
_SCALE_ROWS = 200
_LEADING_ROWS = 3
_UNSTABLE_CLASSES = 0.05


class Audit:
    """``others`` are concepts that are not phrases, each with a single score."""

    def __init__(self, rows: Rows, phrases: Sequence[str], others: Sequence[Concept]) -> None:
        self.rows, self.names = rows, [*phrases, *(concept.name for concept in others)]
        context = rows.context
        centre, names = context.text.centre, context.class_vectors
        self._text = vocabulary.vectors(context.encoder, phrases)
        self._directions = from_phrases(self._text, centre, names)
        self._concepts, self._others = others, score_concepts(others, rows)
        found = survey(self._score, rows.y, len(context.classes), units=rows.units)

        words = vocabulary.vectors(context.encoder, vocabulary.phrases())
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
        for j, concept in enumerate(self._concepts, len(self._text)):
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
        rows, sampled = self.rows, counts is not None
        counts = np.bincount(rows.y) if counts is None else counts
        evidence = Evidence(self._score, rows.y, rows.keys, counts, sampled, rows.logits)
        return describe(picks, evidence, self.names, rows.context.classes)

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


def is_stable(before: list[Pick], now: list[Pick], undecided: np.ndarray) -> bool:
    """Whether nearly every class has no leading suspect that is new, and no link still open."""
    listed = {(pick.class_index, j) for pick in before for j in (pick.concept, *pick.also)}
    changed, places = undecided.copy(), np.zeros(len(undecided), int)
    for pick in now:
        c = pick.class_index
        places[c] += 1
        if pick.role == "suspect" and places[c] <= _LEADING_ROWS:
            changed[c] |= not any((c, j) in listed for j in (pick.concept, *pick.also))
    return bool(changed.mean() <= _UNSTABLE_CLASSES)
