"""Edits that any classifier should be tried with, whatever its concepts."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from unspur.experiments.trials import paired_interval
from unspur.experiments.whole_picture import STANDARD_EDITS
from unspur.metrics.separation import auc
from unspur.progress import bar
from unspur.run.classifier import Classifier, softmax
from unspur.run.experiment_records import Experiment
from unspur.run.rows import Rows

_CHUNK = 16


def run_standard_edits(classifier: Classifier, rows: Rows) -> list[Experiment]:
    """For each of `STANDARD_EDITS`, how many answers it changes and how much skill it leaves."""
    edits = [edit for _, edit in STANDARD_EDITS.values()]
    chances = []
    with bar("Running experiments", len(rows)) as advance:
        for start in range(0, len(rows), _CHUNK):
            pictures: Sequence[Image.Image] = [
                *map(rows.picture, range(len(rows))[start:][:_CHUNK])
            ]
            made = [one for p in pictures for one in (p, *(edit(p) for edit in edits))]
            found = softmax(classifier.picture_logits(made))
            chances.append(found.reshape(len(pictures), 1 + len(edits), -1))
            advance(len(pictures))
    plain, *edited = np.concatenate(chances).swapaxes(0, 1)
    answers, experiments = classifier.decide(plain), []
    for (name, (action, _)), after in zip(STANDARD_EDITS.items(), edited, strict=True):
        new = classifier.decide(after)
        before, now = float((answers == rows.y).mean()), float((new == rows.y).mean())
        sentence = (
            f"{action} changed {(new != answers).sum()} of {len(rows)} answers. Accuracy went from "
            f"{before:.0%} to {now:.0%}"
        )
        if after.shape[1] == 2:
            areas = auc(np.nan_to_num(np.c_[plain[:, 1], after[:, 1]]), rows.y[:, None] == 1)[0]
            sentence += f", and the AUC from {areas[0]:.2f} to {areas[1]:.2f}"
        changed = paired_interval((new != answers).astype(int))
        effect, low, high = (max(value, 0.0) for value in changed)
        experiments.append(
            Experiment(name, len(rows), effect, low, high, sentence + ".", before, now)
        )
    return experiments
