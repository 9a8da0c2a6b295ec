"""The default repair: the encoder's own classifier (`student`) plus the black box (`keep`).

Everything is chosen from the training rows. The classifier's skill is cross-validated. The black
box's cannot be, so it gives way only for a reason: it leans on the marks, or the encoder tells the
classes apart by their names, which no shortcut in this data can have taught it.
"""

from dataclasses import dataclass

import numpy as np

from unspur.repair.keep import Kept, fit_kept
from unspur.repair.lesson import Lesson
from unspur.repair.linear import LinearRepair, fit_scales, fit_softmax, mean_margin, weighted_sum
from unspur.repair.student import Student, fit_student, settled
from unspur.repair.words import Language

_KNOWN = (0.85, 0.95)  # accuracy by the class names alone
_LEANING = (0.12, 0.24)  # reliance
_LEAST_SHARE = 0.005
_FIRMNESS = 2.0  # how firmly held-out rows must argue against the training rows' choice


@dataclass(frozen=True)
class Chosen:
    """The repair, and the measurements behind it."""

    repair: LinearRepair
    student: Student
    by_name: float | None
    """The accuracy of the class names alone."""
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
    student, kept = fit_student(lesson, language, units), fit_kept(lesson, logits)
    by_name = None
    if language.names is not None:
        by_name = lesson.accuracy(settled(lesson.eraser(language.names), lesson.stats)(lesson.z))
    held, parts = lesson.take(student.held), [student.classifier, kept.own, kept.correction]
    terms = [student.logits, *(part(held.z, logits[student.held]) for part in parts[1:])]
    scales = _scales(lesson, kept, student.accuracy, by_name)
    # Memorised outputs would be calibrated to certainty, so their margin is presumed.
    most = scales[0] * mean_margin(terms[0]) + _share(terms, scales, held.y) * kept.margin
    scales *= held.temperature(np.tensordot(scales, terms, 1), max(most, 1e-3))
    if val is not None:
        new, outputs = val
        on_new, firmness = (
            np.stack([part(new.z, outputs) for part in parts]),
            _FIRMNESS / len(new.y),
        )
        scales = fit_scales(on_new, new.y, start=scales, l2=firmness, offset=new.offset)
    if (share := _share(terms, scales, held.y)) < _LEAST_SHARE:
        scales[1:], share = 0, 0.0
    repair = weighted_sum(parts, scales.tolist())
    return Chosen(repair, student, by_name, kept.reliance, share)


def _scales(lesson: Lesson, kept: Kept, accuracy: float, by_name: float | None) -> np.ndarray:
    """The weights of the student, the black box and its correction."""
    known = float(np.interp(by_name or 0, _KNOWN, (0, 1)))
    reason = max(known, float(np.interp(kept.reliance.max(), _LEANING, (0, 1))))
    # The error rate at which the student needs all the help that this black box can give.
    needy = 0.04 + 0.4 * kept.reliance.max() + 0.15 * known * lesson.tie.max()
    need = min(1.0, ((1 - accuracy) / needy) ** 2)
    keep = 1 - reason * (1 - need)
    return np.array([reason, keep, keep])


def _share(terms: list[np.ndarray], scales: np.ndarray, y: np.ndarray) -> float:
    """The black box's part in how far the label's logit stands above a row's mean."""
    leads = scales * [term[np.arange(len(y)), y].mean() - term.mean() for term in terms]
    student, own = max(leads[0], 0), max(leads[1:].sum(), 1e-12 * scales[1])
    return float(own / (student + own)) if own else 0.0
