"""The default repair: the encoder's own classifier (`student`) plus the black box (`keep`).

Everything is chosen from the training rows. The classifier's skill is cross-validated. The black
box's cannot be, so it gives way only for a reason: it leans on the marks, or the encoder tells the
classes apart by their names, which no shortcut in this data can have taught it.
"""

from dataclasses import dataclass, replace

import numpy as np

from unspur.concepts.moments import position_in_class
from unspur.progress import bar
from unspur.repair.keep import Kept, fit_kept
from unspur.repair.lesson import Lesson
from unspur.repair.linear import LinearRepair, fit_scales, fit_softmax, weighted_sum
from unspur.repair.student import Recipe, Student, fit_student, settled
from unspur.repair.words import Language

_FOLDS = 3
_ENOUGH_HELD_OUT = 3000
_FIRM, _LOOSE = 0.2, 0.01
_CLEAR_GAIN = 0.04  # cross-validation rewards what is left of a shortcut by up to this much
_MOST_MARGIN = 11.0  # however few errors cross-validation finds
_KNOWN = (0.85, 0.95)  # accuracy by the class names alone
_LEANING = (0.12, 0.24)  # reliance
_PRIOR_ROWS = 2.0  # how firmly held-out rows must argue against the training rows' choice


@dataclass(frozen=True)
class Chosen:
    """The repair, and the measurements behind it."""

    repair: LinearRepair
    recipe: Recipe
    student: Student
    accuracy: float
    """The student's, cross-validated: see `Lesson.accuracy`."""
    by_name: float | None
    """The same, of the class names alone."""
    reliance: np.ndarray
    """(k,) the black box's on the marked concepts."""
    share: float
    """The black box's part in the repaired logits."""


def fit_probe(z: np.ndarray, y: np.ndarray, k: int) -> LinearRepair:
    """The model to repair, for a user who brings none."""
    return LinearRepair(*fit_softmax(z, y, k, l2=0.05 / len(y), steps=30 if k > 100 else 300))


def fit_auto(
    lesson: Lesson,
    logits: np.ndarray,
    language: Language,
    *,
    units: np.ndarray,
    val: tuple[Lesson, np.ndarray] | None = None,
) -> Chosen:
    """``logits`` (n, k) are the black box's. Rows with one value of ``units`` (n,) share a fold.

    ``val`` is held-out rows with their logits. They settle how the parts are weighted.
    """
    recipes = [Recipe("words", _FIRM), Recipe("words", _LOOSE)]
    by_name = None
    if language.names is not None:
        recipes.insert(0, Recipe("names", _FIRM))
        named = settled(lesson.plain_eraser(language.names), lesson.stats)
        by_name = lesson.accuracy(named(lesson.z))
    held, trials = _cross_validate(lesson, language, recipes, units)
    accuracies = np.array([held.accuracy(trial) for trial in trials])
    best = int(np.argmax(accuracies - _CLEAR_GAIN * (np.arange(len(recipes)) > 0)))
    student = fit_student(lesson, language, recipes[best])
    classifier = weighted_sum([student.classifier], [held.temperature(trials[best], _MOST_MARGIN)])

    kept = fit_kept(lesson, logits)
    parts = [classifier, kept.own, kept.correction]
    scales = _scales(lesson, kept, accuracies[best], by_name)
    if val is not None:
        rows, outputs = val
        terms = np.stack([part(rows.z, outputs) for part in parts])
        firmness = _PRIOR_ROWS / len(rows.y)
        scales = fit_scales(terms, rows.y, start=scales, l2=firmness, offset=rows.offset).tolist()
    repair = weighted_sum(parts, scales)
    own = weighted_sum(parts[1:], scales[1:])
    sizes = [_lead(part(lesson.z, logits), lesson.y) for part in (own, repair)]
    share = float(np.clip(sizes[0] / max(sizes[1], 1e-12), 0, 1))
    if share < 0.005:
        repair, share = replace(weighted_sum(parts[:1], scales[:1]), keep=0.0), 0.0
    return Chosen(repair, recipes[best], student, accuracies[best], by_name, kept.reliance, share)


def _scales(lesson: Lesson, kept: Kept, accuracy: float, by_name: float | None) -> list[float]:
    """The weights of the student, the black box and its correction."""
    known = float(np.interp(by_name or 0, _KNOWN, (0, 1)))
    reason = max(known, float(np.interp(kept.reliance.max(), _LEANING, (0, 1))))
    # The error rate at which the student needs all the help that this black box can give.
    needy = 0.04 + 0.4 * kept.reliance.max() + 0.15 * known * lesson.tie.max()
    need = min(1.0, ((1 - accuracy) / needy) ** 2)
    keep = 1 - reason * (1 - need)
    return [reason, keep, keep]


def _cross_validate(
    lesson: Lesson, language: Language, recipes: list[Recipe], units: np.ndarray
) -> tuple[Lesson, np.ndarray]:
    """The rows that were held out, and each recipe's logits for them (r, n, k)."""
    names, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    folds = (position_in_class(lesson.y[first], names) % _FOLDS)[unit_of]
    if not folds.any():  # each class is a single unit, so none can be held out
        folds = position_in_class(lesson.y, units) % _FOLDS
    used = np.unique(folds)[: 1 if len(folds) > _FOLDS * _ENOUGH_HELD_OUT else _FOLDS]
    rows, trials = [], []
    with bar("Comparing repairs", len(used) * len(recipes)) as advance:
        for fold in used:
            rest, logits = lesson.take(folds != fold), []
            for recipe in recipes:
                classifier = fit_student(rest, language, recipe).classifier
                logits.append(classifier(lesson.z[folds == fold]).astype(np.float32))
                advance(1)
            rows.append(np.flatnonzero(folds == fold))
            trials.append(np.stack(logits))
    return lesson.take(np.concatenate(rows)), np.concatenate(trials, axis=1)


def _lead(logits: np.ndarray, y: np.ndarray) -> float:
    """How far the label's logit is above the row's mean, on average."""
    return float(logits[np.arange(len(y)), y].mean() - logits.mean())
