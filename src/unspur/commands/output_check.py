"""Stop where a model seems no better than chance on its own training rows.

Such a model has almost always been misread, and every finding and repair would build on that.
"""

import math
from collections.abc import Sequence

import numpy as np

from unspur.errors import InputError, some
from unspur.metrics.separation import auroc
from unspur.progress import log
from unspur.run.rows import Rows

_NEAR_CHANCE = 0.2  # of the way from chance to perfect, in balanced accuracy and in AUROC
_ERRORS = 3.0  # standard errors that another reading must gain, to be more than luck
_FEWEST_ROWS = 30
_FEWEST_IF_ONE_ANSWER = 200  # a model with one answer for all may only have a poor threshold
_MOST_ROWS = 20_000
_MOST_CELLS = 20_000_000

_CAUSES = {
    "table": "The outputs may be listed under the wrong images or classes, or come from other data",
    "model": "Its preprocessing (--preprocess) may not be the one it was trained with, or its last "
    "layer may be untrained",
}
_REMEDIES = {
    "table": "Rename the table's columns, or give an array's order with --model-classes",
    "model": "Give the class of each output, in the model's order, with --model-classes",
}
_OVERRIDE = "If the outputs are right as they are, add --trust-outputs."


def check_training_outputs(rows: Rows) -> None:
    """For labelled rows of the run's table or model. A run that has neither passes."""
    logits = rows.logits
    if logits is None:
        return
    # An image that cannot be read has NaN from a model, and zeros from a table.
    answered = ~np.isnan(logits[:, 0]) & logits.any(axis=1)
    if answered.any():
        kept = slice(None) if answered.all() else answered  # a slice does not copy
        check_outputs(logits[kept], rows.y[kept], rows.context.classes, rows.context.settings.kind)


def check_outputs(logits: np.ndarray, y: np.ndarray, classes: Sequence[str], kind: str) -> None:
    """``logits`` (n, k) are from a ``table`` or a ``model``, for rows with labels ``y`` (n,)."""
    most_rows = min(_MOST_ROWS, max(_MOST_CELLS // len(classes), 1))
    step = math.ceil(len(y) / most_rows)
    rows = np.argsort(y, kind="stable")[::step]
    logits = np.asarray(logits[rows], np.float32)
    y = y[rows]
    answers = logits.argmax(axis=1)
    if len(np.unique(y)) < 2:
        return
    accuracy = _balanced_accuracy(answers, y)
    chance = 1 / len(np.unique(y))
    scored = (
        f"The model gets {accuracy:.0%} of its own training images right, with classes counted "
        f"equally, where chance is {chance:.0%}."
    )
    renamed = _best_renaming(answers, y, len(classes))
    if _is_clearly_better(renamed[answers], answers, y, chance):
        moved = np.flatnonzero(renamed != np.arange(len(classes)))
        meant = ", ".join(f"{classes[c]!r} as {classes[renamed[c]]!r}" for c in moved[:4])
        if len(moved) > 4:
            meant += " and so on"
        raise InputError(
            f"{scored} It would get {_balanced_accuracy(renamed[answers], y):.0%} by reading "
            f"{meant}, so its classes are probably in another "
            f"order. {_REMEDIES[kind]}. {_OVERRIDE}"
        )
    if _is_clearly_better(logits.argmin(axis=1), answers, y, chance):
        raise InputError(
            f"{scored} Its lowest output is usually the right one, so these are probably distances "
            f"or losses. Negate them. {_OVERRIDE}"
        )
    ranking = _mean_auroc(logits, y)
    if accuracy > chance + _NEAR_CHANCE * (1 - chance) or ranking > 0.5 + _NEAR_CHANCE / 2:
        return
    one_answer = len(np.unique(answers)) == 1
    always = f" It always answers {some([classes[answers[0]]])}." if one_answer else ""
    if len(y) >= (_FEWEST_IF_ONE_ANSWER if one_answer else _FEWEST_ROWS):
        raise InputError(f"{scored}{always} {_CAUSES[kind]}. {_OVERRIDE}")
    log.warning("%s%s %s.", scored, always, _CAUSES[kind])


def _balanced_accuracy(answers: np.ndarray, y: np.ndarray) -> float:
    counts = np.bincount(y)
    right = np.bincount(y, weights=answers == y)
    present = counts > 0
    return float((right[present] / counts[present]).mean())


def _best_renaming(answers: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """(k,) the class that each answer would have to mean, for the best balanced accuracy."""
    from scipy.optimize import linear_sum_assignment

    recalls = np.zeros((k, k), np.float32)
    np.add.at(recalls, (answers, y), 1 / np.bincount(y)[y])
    recalls[np.diag_indices(k)] += 1e-6  # a tie keeps its name
    _, meanings = linear_sum_assignment(recalls, maximize=True)
    return meanings


def _is_clearly_better(new: np.ndarray, old: np.ndarray, y: np.ndarray, chance: float) -> bool:
    """Whether ``new`` answers make a good model, and mend far more rows than they break."""
    gained = ((new == y) & (old != y)).sum()
    lost = ((old == y) & (new != y)).sum()
    is_good = _balanced_accuracy(new, y) > max((1 + chance) / 2, _balanced_accuracy(old, y))
    return bool(is_good and gained - lost > _ERRORS * np.sqrt(gained + lost))


def _mean_auroc(logits: np.ndarray, y: np.ndarray) -> float:
    centred = logits - logits.mean(axis=1, keepdims=True)
    return float(np.mean([auroc(y == c, centred[:, c]) for c in np.unique(y)]))
