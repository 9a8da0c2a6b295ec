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
from unspur.detect.ranking import Pick
from unspur.detect.roles import Discovered
from unspur.detect.true_names import can_check_names, is_true_name, patches_to_check
from unspur.run.rows import Rows

_HOLMEX_ROWS = 20
_MOST_COLUMN_ROWS = 3
_UNDECIDED_CLASSES = 0.05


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
        self.rows = rows
        self._others = others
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
        self.names = self._candidates.names
        self.ranking = self._candidates.ranking

    def best(self, always: Sequence[str] = (), *, every_value: bool = False) -> list[Pick]:
        """Each class's rows. They include the phrases ``always``, and each column's main values.

        With ``every_value``, each of a column's values has a row for the class that has most of it.
        """
        asked = np.flatnonzero(np.isin(self.names, always)).tolist()
        columns: dict[str, list[int]] = {}
        for j, concept in enumerate(self._others, len(self._text)):
            if isinstance(concept, Column):
                columns.setdefault(concept.field_name, []).append(j)
        strength = self._candidates.roles.strength
        owners = strength.argmax(axis=0)
        picks = []
        for c in range(len(strength)):
            listed = list(asked)
            for values in columns.values():
                strongest_first = np.array(values)[np.argsort(-strength[c, values], kind="stable")]
                listed += strongest_first[:_MOST_COLUMN_ROWS].tolist()
                listed += [j for j in values if every_value and owners[j] == c]
            picks += self.ranking.best(c, listed)
        return picks

    def truly_named(self, always: Sequence[str] = (), *, every_value: bool = False) -> list[Pick]:
        """`best`, where no card has an untrue name. The next best word or pattern then leads it."""
        if not can_check_names(self.rows):
            return self.best(always, every_value=every_value)
        unchecked = set(vocabulary.phrases()).difference(always)
        while True:
            picks = self.best(always, every_value=every_value)
            linked = [pick for pick in picks if pick.role in ("suspect", "weak")]
            names = {pick.concept if pick.caption is None else pick.caption for pick in linked}
            to_check = [j for j in sorted(names) if self.names[j] in unchecked]
            unchecked.difference_update(self.names[j] for j in to_check)
            untrue = [j for j in to_check if not self._is_true_name(j)]
            if not untrue:
                return picks
            self._candidates.roles.leave_out(untrue)

    def by_holmex(self) -> list[Pick]:
        """The paper's Algorithm 1, with this product's role for each of its rows."""
        context = self.rows.context
        vectors = self._text - context.text.background
        k = len(context.classes)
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

    def is_settled(self, picks: Sequence[Pick]) -> bool:
        """Whether nearly every class has no link that more rows might show to be a suspect."""
        roles = self._candidates.roles
        undecided = {p.class_index for p in picks if roles.is_undecided(p.class_index, p.concept)}
        return len(undecided) <= _UNDECIDED_CLASSES * len(roles.strength)

    def _is_true_name(self, concept: int) -> bool:
        scores = self._candidates.score(np.arange(len(self.rows)), np.array([concept]))
        showing = self.rows.take(scores[:, 0] > self._candidates.roles.found.levels[concept])
        return is_true_name(self.names[concept], patches_to_check(showing))
