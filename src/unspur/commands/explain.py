"""``explain``: the concepts behind one prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts.catalog import Catalog, score_concepts
from unspur.concepts.concept import Concept, EncoderConcept
from unspur.run.classifier import Classifier
from unspur.run.records import Findings
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample
from unspur.stats.ridge import fit_ridge

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_ROWS = 1000
_RIDGE = 0.02  # for each row


def explain_prediction(
    classifier: Classifier, row: Rows, catalog: Catalog, *, among: Sequence[Concept] | None = None
) -> pd.DataFrame:
    """``concept, contribution`` and more. ``attrs`` holds the ``prediction``.

    ``among`` are the concepts to explain a black box by; by default, its classes' listed phrases.
    """
    classes = row.context.classes
    probabilities = classifier.probabilities(row)
    chosen = int(classifier.decide(probabilities)[0])
    table = classifier.own_explanation(row, chosen)
    if table is None:
        runner_up = next(int(c) for c in np.argsort(-probabilities[0]) if c != chosen)
        if among is None:
            among = _listed_phrases(catalog, [classes[chosen], classes[runner_up]])
        table = _from_surrogate(classifier, row, among, chosen, runner_up)
        table.attrs["runner_up"] = classes[runner_up]
    table.attrs["prediction"] = classes[chosen] if chosen >= 0 else ""
    return table


def _listed_phrases(catalog: Catalog, classes: list[str]) -> list[Concept]:
    findings = catalog.sources.context.store.read(Findings).table
    names = findings.concept[findings["class"].isin(classes)].unique()
    concepts = [catalog.named(name) for name in names]
    return [concept for concept in concepts if isinstance(concept, EncoderConcept)]


def _from_surrogate(
    classifier: Classifier, row: Rows, concepts: Sequence[Concept], chosen: int, runner_up: int
) -> pd.DataFrame:
    """A black box has no sum to read, so this fits one: its margin on ``concepts`` and the labels.

    Without the labels, whatever goes with a class would seem to drive a model that is only right.
    ``attrs`` holds the part of this image's margin that the concepts leave ``unexplained``.
    """
    import pandas as pd

    if not concepts:
        return pd.DataFrame(columns=["concept", "score", "contribution"])
    rows = classifier.training.rows
    sample = rows.take(even_sample(rows.y, rows.keys, _SAMPLE_ROWS))
    logits = classifier.logits(sample)
    scores = score_concepts(concepts, sample)
    centre = scores.mean(axis=0)
    spread = scores.std(axis=0).clip(1e-9)
    margin = np.nan_to_num(logits[:, chosen] - logits[:, runner_up])
    labels = np.where(sample.y[:, None] == [chosen, runner_up], 2.0, 0.0)
    x = np.c_[(scores - centre) / spread, labels]
    # Each may count only the way that it goes with the margin, or near copies would cancel out.
    signs = np.sign(x.T @ (margin - margin.mean()))
    slopes, _ = fit_ridge(x * signs, margin, penalty=_RIDGE * len(sample), positive=True)
    shown = (score_concepts(concepts, row)[0] - centre) / spread
    parts = (signs * slopes)[: len(concepts)] * shown
    names = [concept.name for concept in concepts]
    table = pd.DataFrame({"concept": names, "score": shown, "contribution": parts})
    table = table.sort_values("contribution", key=abs, ascending=False, ignore_index=True)
    own = classifier.logits(row)[0]
    table.attrs["unexplained"] = float(own[chosen] - own[runner_up] - margin.mean() - parts.sum())
    return table
