"""``predict`` and ``scores``: tables with a row for each image."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts.catalog import Catalog, is_learned, score_concepts
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.image_features import encode_once
from unspur.errors import InputError, some
from unspur.progress import log
from unspur.run.classifier import Classifier
from unspur.run.records import Findings
from unspur.run.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


def prediction_table(classifier: Classifier, rows: Rows) -> pd.DataFrame:
    import pandas as pd

    classes = rows.context.classes
    probabilities = classifier.probabilities(rows)
    chosen = classifier.decide(probabilities)
    blank = np.flatnonzero(chosen < 0)
    if len(blank):
        why = "unreadable, or the model abstains" if classifier.can_abstain else "unreadable"
        listed = some(rows.data.paths[row] for row in blank)
        log.warning("No prediction for %d images (%s): %s.", len(blank), why, listed)
    names = np.array([*classes, ""], object)  # -1, for no answer, picks the last
    answers = pd.DataFrame({"path": rows.data.paths, "prediction": names[chosen]})
    others = pd.DataFrame(rows.other_outputs(), answers.index)
    return pd.concat([answers, pd.DataFrame(probabilities, columns=classes), others], axis=1)


def concept_scores(catalog: Catalog, rows: Rows) -> pd.DataFrame:
    """``path``, then each listed or marked concept's score; NaN where the rows cannot give it."""
    import pandas as pd

    store = rows.context.store
    concepts = {name: catalog.named(name) for name in store.read(Findings).table.concept.unique()}
    for mark in store.marks():
        try:
            concepts |= {one.name: one for one in catalog.of_mark(mark).expand()}
        except InputError:  # the training data no longer has it; these rows may
            concepts[mark.concept] = catalog.of_mark(mark)
    if any(map(is_learned, concepts.values())):
        encode_once(rows)
    batches: dict[object, list[Concept]] = {}
    for concept in concepts.values():  # each column can be missing by itself
        key = concept.field_name if isinstance(concept, Column) else type(concept)
        batches.setdefault(key, []).append(concept)
    scores: dict[str, np.ndarray] = {}
    for batch in batches.values():
        names = [concept.name for concept in batch]
        scores.update(zip(names, _scores_or_nan(batch, rows).T, strict=True))
    unreadable = np.flatnonzero(~rows.ok)
    if len(unreadable):
        listed = some(rows.data.paths[row] for row in unreadable)
        log.warning("No scores for %d unreadable images: %s.", len(unreadable), listed)
    table = pd.DataFrame({name: scores[name] for name in concepts}, index=range(len(rows)))
    table.insert(0, "path", rows.data.paths, allow_duplicates=True)
    return table


def _scores_or_nan(concepts: list[Concept], rows: Rows) -> np.ndarray:
    _ = rows.embeddings  # a fault here is in the input, and no missing value
    try:
        first = concepts[0]
        missing = first.missing(rows) if isinstance(first, Column) else ~rows.ok
        return np.where(missing[:, None], np.nan, score_concepts(concepts, rows))
    except InputError as error:
        log.warning("No scores for %s. %s", some(concept.name for concept in concepts), error)
        return np.full((len(rows), len(concepts)), np.nan)
