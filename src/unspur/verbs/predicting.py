"""``predict``: a classifier's answers as a table."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.classifiers.base import Classifier
from unspur.errors import InputError, some
from unspur.progress import log
from unspur.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


def predict(classifier: Classifier, rows: Rows) -> pd.DataFrame:
    import pandas as pd

    classes, probabilities = rows.context.classes, classifier.probabilities(rows)
    chosen = classifier.decide(probabilities)
    if len(blank := np.flatnonzero(chosen < 0)):
        why = "unreadable, or the model abstains" if classifier.can_abstain else "unreadable"
        listed = some(rows.data.paths[row] for row in blank)
        log.warning("No prediction for %d images (%s): %s.", len(blank), why, listed)
    names = np.array([*classes, ""], object)
    answers = pd.DataFrame({"path": rows.data.paths, "prediction": names[chosen]})
    others = pd.DataFrame(rows.other_outputs(), answers.index)
    return pd.concat([answers, pd.DataFrame(probabilities, columns=classes), others], axis=1)


def check_output(out: Path, *inputs: Any) -> None:
    """Only earlier predictions may be overwritten, and not while they are an input."""
    if not out.exists():
        return
    is_input = any(isinstance(x, str | Path) and out.resolve() == Path(x).resolve() for x in inputs)
    if out.is_file() and not is_input:
        with out.open("rb") as file:
            start = file.readline(64).lstrip(codecs.BOM_UTF8)
        if not start or start.startswith(b"path,prediction,"):
            return
    raise InputError(f"{out} exists and is not an earlier result of predict. Choose a new name.")
