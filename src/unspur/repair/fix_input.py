"""What a method of ``fix`` is given, and what it must provide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unspur.concepts.catalog import Catalog, is_learned
from unspur.concepts.image_features import encode_with_patches
from unspur.errors import InputError
from unspur.repair.erase import barred_classes
from unspur.repair.training_set import TrainingSet
from unspur.run.classifier import Classifier
from unspur.run.marks_file import Mark
from unspur.run.records import Fix
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData


@dataclass(frozen=True)
class FixInput:
    """To fit a control or a rival, `dataclasses.replace` its marks or options."""

    original: Classifier
    catalog: Catalog
    marks: Sequence[Mark]
    """Shortcuts, and any class for which one of them is accepted."""
    val: Rows | None = None
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    """The method's own options, such as ``ensemble`` or ``epochs``; only those that were given."""
    threshold: float | None = None
    reserved: np.ndarray = field(default_factory=lambda: np.zeros(0, "S32"))
    """Content hashes of the images that judge the repair. No part of the fit sees them."""
    extent: dict[str, float] = field(default_factory=dict)
    """For a control: the `Fix.extent` to repeat."""

    def rows(self, most: int | None = None) -> Rows:
        """The training rows to fit on."""
        training = self.training
        reads_the_rest = not training.context.has_table and training.is_sample(training.rows)
        if reads_the_rest and any(map(is_learned, self.catalog.shortcuts(self.marks))):
            encode_with_patches(training.listed_rows())
        return self.without_reserved(training.for_fit(most))

    def rows_at_hand(self, most: int) -> Rows:
        """`rows`, of those that have been read already."""
        return self.without_reserved(self.training.sample(most))

    def without_reserved(self, rows: Rows) -> Rows:
        return rows.take(~np.isin(rows.keys, self.reserved)) if len(self.reserved) else rows

    @property
    def training(self) -> TrainingData:
        return self.original.training

    @property
    def keeps_training_prior(self) -> bool:
        prior = self.options.get("prior", "balanced")
        if prior not in ("balanced", "training"):
            raise InputError("The prior is 'balanced' or 'training'. Choose one of them.")
        return prior == "training"

    @property
    def prior_in_words(self) -> str:
        if self.keeps_training_prior:
            return "Probabilities assume that classes are as common as in training."
        return "Probabilities assume that all classes are equally common."

    def training_set(self, rows: Rows, z: np.ndarray) -> TrainingSet:
        """Some training ``rows`` with the marks, over their embeddings or features ``z`` (n, d)."""
        marked = self.catalog.marked(self.marks, rows)
        centre = rows.context.text.centre
        barred = barred_classes(marked, rows.y)
        return TrainingSet(z, rows.y, marked, barred, centre, self.training.counts)

    def same_marks_on(self, data: TrainingSet, rows: Rows, z: np.ndarray) -> TrainingSet:
        """``data``, moved to other ``rows``, such as `val`."""
        scores = self.catalog.scores_for_repair(self.catalog.shortcuts(self.marks), rows)
        marked = replace(data.marked, scores=scores)
        return replace(data, z=z, y=rows.y, marked=marked, units=rows.units)


@dataclass(frozen=True)
class Method:
    fit: Callable[[FixInput], Fix]
    """Stores no fix. The result's ``method`` may be another's, as it is for ``auto``."""
    load: Callable[[Fix, Classifier], Classifier] | None
    """From a fix and the original classifier to the repaired one."""
    options: tuple[str, ...] = ()
