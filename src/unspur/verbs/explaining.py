"""``explain``: the concepts behind one prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from unspur.classifiers.base import Classifier
from unspur.concepts.catalog import Catalog, score_concepts
from unspur.concepts.concept import Concept, EncoderConcept
from unspur.rows import Rows
from unspur.store.records import Findings

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_ROWS = 2000
_RIDGE = 0.1  # for each row


def explain(
    classifier: Classifier, row: Rows, catalog: Catalog, *, among: Sequence[Concept] | None = None
) -> pd.DataFrame:
    """``concept, contribution`` and more. ``attrs`` holds the ``prediction``.

    ``among`` are the concepts to explain a black box by; by default, its classes' listed phrases.
    """
    probabilities, classes = classifier.probabilities(row), row.context.classes
    chosen = int(classifier.decide(probabilities)[0])
    table = classifier.own_explanation(row, chosen)
    if table is None:
        runner_up = next(int(c) for c in np.argsort(-probabilities[0]) if c != chosen)
        if among is None:
            findings = row.context.store.read(Findings).table
            listed = findings.concept[findings["class"].isin([classes[chosen], classes[runner_up]])]
            among = [
                c for c in map(catalog.named, listed.unique()) if isinstance(c, EncoderConcept)
            ]
        table = _from_surrogate(classifier, row, among, chosen, runner_up)
        table.attrs["runner_up"] = classes[runner_up]
    table.attrs["prediction"] = [*classes, ""][chosen]
    return table


def _from_surrogate(
    classifier: Classifier, row: Rows, concepts: Sequence[Concept], chosen: int, runner_up: int
) -> pd.DataFrame:
    """A black box has no sum to read, so this fits one: its margin on ``concepts``."""
    import pandas as pd
    from sklearn.linear_model import Ridge

    training = classifier.training
    if not concepts:
        return pd.DataFrame(columns=["concept", "score", "contribution"])
    sample = training.rows.take(np.argsort(training.rows.keys)[:_SAMPLE_ROWS])
    logits, scores = classifier.logits(sample), score_concepts(concepts, sample)
    centre, spread = scores.mean(axis=0), scores.std(axis=0).clip(1e-9)
    margin = np.nan_to_num(logits[:, chosen] - logits[:, runner_up])
    slopes = Ridge(alpha=_RIDGE * len(sample)).fit((scores - centre) / spread, margin).coef_
    shown = (score_concepts(concepts, row)[0] - centre) / spread
    names = [concept.name for concept in concepts]
    table = pd.DataFrame({"concept": names, "score": shown, "contribution": slopes * shown})
    return table.sort_values("contribution", key=abs, ascending=False, ignore_index=True)
