"""A run's rows and marks as a `TrainingSet`, over embeddings or a model's features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from unspur.repair.erase import barred_classes
from unspur.repair.training_set import TrainingSet
from unspur.run import scoring

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.marks import Mark
    from unspur.run.rows import Rows


def from_training(run: Run, marks: Sequence[Mark], rows: Rows, z: np.ndarray) -> TrainingSet:
    """``z`` (n, d) stands for ``rows``, which may be a sample of the training data."""
    marked, counts = scoring.marked(run, marks, rows), np.array(run.part("summary")["counts"])
    return TrainingSet(
        z, rows.y, marked, barred_classes(marked, rows.y), scoring.centre(run), counts
    )


def held_out(run: Run, lesson: TrainingSet, rows: Rows, z: np.ndarray) -> TrainingSet:
    """The same marks, on other rows."""
    marked = replace(lesson.marked, scores=scoring.scores(run, lesson.marked.names, rows))
    return replace(lesson, z=z, y=rows.y, marked=marked)
