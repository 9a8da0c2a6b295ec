"""Edits that any classifier should be tried with, whatever its concepts."""

import numpy as np

from unspur.encode.stream import batches
from unspur.experiments.whole_picture import STANDARD_EDITS
from unspur.metrics.paired import mean_difference
from unspur.metrics.separation import auroc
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
        for chunk in batches(range(len(rows)), _CHUNK):
            pictures = []
            for picture in map(rows.picture, chunk):
                pictures += [picture, *(edit(picture) for edit in edits)]
            found = softmax(classifier.picture_logits(pictures))
            chances.append(found.reshape(len(chunk), 1 + len(edits), -1))
            advance(len(chunk))
    plain, *edited = np.concatenate(chances).swapaxes(0, 1)
    return [
        _compared(name, classifier, rows, plain, after)
        for name, after in zip(STANDARD_EDITS, edited, strict=True)
    ]


def _compared(
    name: str, classifier: Classifier, rows: Rows, plain: np.ndarray, edited: np.ndarray
) -> Experiment:
    """``plain`` and ``edited`` are (n, k) probabilities."""
    action, _ = STANDARD_EDITS[name]
    old = classifier.decide(plain)
    new = classifier.decide(edited)
    right_before = float((old == rows.y).mean())
    right_after = float((new == rows.y).mean())
    sentence = (
        f"{action} changed {(new != old).sum()} of {len(rows)} answers. The share that match their "
        f"labels went from {right_before:.0%} to {right_after:.0%}"
    )
    if plain.shape[1] == 2:
        before, after = (auroc(rows.y == 1, chances[:, 1]) for chances in (plain, edited))
        sentence += f", and the AUC from {before:.2f} to {after:.2f}"
    changed = mean_difference((new != old).astype(int), rows.units)
    return Experiment(
        kind=name,
        images=len(rows),
        effect=changed.value,
        low=max(changed.low, 0.0),
        high=changed.high,
        sentence=f"{sentence}.",
        right_as_usual=right_before,
        right_against=right_after,
    )
