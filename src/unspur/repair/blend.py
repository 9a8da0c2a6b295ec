"""The default repair: the encoder's own classifier (`encoder_head`) plus the black box.

Everything is chosen from the training rows. The classifier's skill is cross-validated. The black
box's cannot be, so it gives way only for a reason: it leans on the marks, or the encoder tells the
classes apart by their names, which no shortcut in this data can have taught it.
"""

from dataclasses import dataclass

import numpy as np

from unspur.repair.corrected_logits import CorrectedLogits, correct_logits
from unspur.repair.encoder_head import EncoderHead, fit_encoder_head, gaussian_calibrated
from unspur.repair.linear import LinearRepair, fit_scales, fit_softmax, mean_margin, weighted_sum
from unspur.repair.text_prior import TextVectors
from unspur.repair.training_set import TrainingSet

_KNOWN = (0.85, 0.95)  # accuracy by the class names alone
_LEANING = (0.12, 0.24)  # reliance
_LEAST_SHARE = 0.005
_VAL_L2 = 2.0  # how firmly held-out rows must argue against the training rows' choice


@dataclass(frozen=True)
class Blend:
    """The repair, and the measurements behind it."""

    repair: LinearRepair
    head: EncoderHead
    by_name: float | None
    """The accuracy of the class names alone."""
    reliance: np.ndarray
    """(k,) the black box's on the marked concepts."""
    share: float
    """The black box's part in the repaired logits."""


def fit_probe(z: np.ndarray, y: np.ndarray, k: int) -> LinearRepair:
    """The model to repair, for a user who brings none."""
    return LinearRepair(*fit_softmax(z, y, k, l2=0.05 / len(y), steps=30 if k > 100 else 300))


def fit_blend(
    data: TrainingSet,
    logits: np.ndarray,
    text: TextVectors,
    *,
    units: np.ndarray,
    val: tuple[TrainingSet, np.ndarray] | None = None,
) -> Blend:
    """``logits`` (n, k) are the black box's. Rows with one value of ``units`` (n,) share a fold.

    ``val`` is held-out rows with their logits. They settle how the parts are weighted.
    """
    head, kept = fit_encoder_head(data, text, units), correct_logits(data, logits)
    by_name = None
    if text.names is not None:
        by_name = data.accuracy(gaussian_calibrated(data.eraser(text.names), data.stats)(data.z))
    held, parts = data.take(head.held), [head.classifier, kept.own, kept.correction]
    terms = [head.logits, *(part(held.z, logits[head.held]) for part in parts[1:])]
    scales = _scales(data, kept, head.accuracy, by_name)
    # Memorised outputs would be calibrated to certainty, so their margin is presumed.
    most = scales[0] * mean_margin(terms[0]) + _share(terms, scales, held.y) * kept.margin
    scales *= held.temperature(np.tensordot(scales, terms, 1), max(most, 1e-3))
    if val is not None:
        new, outputs = val
        on_new, l2 = (
            np.stack([part(new.z, outputs) for part in parts]),
            _VAL_L2 / len(new.y),
        )
        scales = fit_scales(on_new, new.y, start=scales, l2=l2, offset=new.offset)
    if (share := _share(terms, scales, held.y)) < _LEAST_SHARE:
        scales[1:], share = 0, 0.0
    repair = weighted_sum(parts, scales.tolist())
    return Blend(repair, head, by_name, kept.reliance, share)


def _scales(
    data: TrainingSet, kept: CorrectedLogits, accuracy: float, by_name: float | None
) -> np.ndarray:
    """The weights of the head, the black box and its correction."""
    known = float(np.interp(by_name or 0, _KNOWN, (0, 1)))
    reason = max(known, float(np.interp(kept.reliance.max(), _LEANING, (0, 1))))
    # The error rate at which the head needs all the help that this black box can give.
    needy = 0.04 + 0.4 * kept.reliance.max() + 0.15 * known * data.confounding.max()
    need = min(1.0, ((1 - accuracy) / needy) ** 2)
    keep = 1 - reason * (1 - need)
    return np.array([reason, keep, keep])


def _share(terms: list[np.ndarray], scales: np.ndarray, y: np.ndarray) -> float:
    """The black box's part in how far the label's logit stands above a row's mean."""
    leads = scales * [term[np.arange(len(y)), y].mean() - term.mean() for term in terms]
    head, own = max(leads[0], 0), max(leads[1:].sum(), 1e-12 * scales[1])
    return float(own / (head + own)) if own else 0.0
