"""``export --weights``: a weight for each image, for the user's own training."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from unspur.commands.export import vacant
from unspur.concepts.catalog import Catalog
from unspur.concepts.grouping import fit_grouping
from unspur.data.tables import write_csv
from unspur.errors import InputError
from unspur.progress import log
from unspur.repair.weights import Weighting, permutation_weights
from unspur.run.training_data import TrainingData


def write(training: TrainingData, catalog: Catalog, out: Path) -> Path:
    """``p(y) / p(y | marked concepts)`` for each readable training image, with mean 1 by class.

    Where a class lacks exceptions, the ratio alone would all but remove the class: one that
    comes from a single site gets ``p(y)`` throughout.
    """
    vacant(out)
    training.check_unchanged()
    marks = catalog.marks_in_force()
    if not marks:
        run = shlex.quote(str(training.store.path))
        raise InputError(f"Weights need marks. Run `unspur mark {run} CONCEPT` first.")
    rows = training.everything()
    marked = catalog.marked(marks, rows)
    order = np.argsort(rows.keys, kind="stable")  # so that the order of the rows changes no fold
    units = rows.units[order] if rows.has_units else None
    folds = min(5, len(rows))
    weighting = permutation_weights(marked.scores[order], rows.y[order], units=units, folds=folds)
    weights = weighting.weights[np.argsort(order)]
    class_means = np.bincount(rows.y, weights) / np.bincount(rows.y)
    weights /= class_means[rows.y]
    group_of = fit_grouping(marked)
    table = {
        "path": rows.data.paths,
        "weight": weights,
        "estimated_group": group_of(marked.scores),
    }
    write_csv(pd.DataFrame(table), out)
    log.info(
        "With these weights, the %d images have an effective sample size of %.0f. Weights cannot "
        "stand in for exceptions that the data lacks.",
        len(rows),
        Weighting(weights).effective_size,
    )
    return out
