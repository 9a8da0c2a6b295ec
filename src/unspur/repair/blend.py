"""The repair for a model that is known by its outputs: `encoder_head` plus `corrected_logits`.

The head's skill is cross-validated. The black box's cannot be, so it is presumed to be good, and
gives way only for a reason: the marks predict the labels, its logits follow the marks, or the
encoder tells the classes apart by their names, which no shortcut in this data can have taught it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unspur.metrics.accuracy import split_into_cells
from unspur.metrics.paired import mean_group_gain
from unspur.repair.corrected_logits import correct_logits
from unspur.repair.encoder_head import EncoderHead, fit_encoder_head, zero_shot_accuracy
from unspur.repair.held_out import match_plain_refit
from unspur.repair.linear import LinearRepair, fit_scales, weighted_sum
from unspur.repair.text_prior import TextVectors
from unspur.repair.training_set import Edited, TrainingSet, pooled_units
from unspur.stats.softmax_regression import fit_softmax

_MODEL = 1  # the black box's place among the terms of a blend, after the head


@dataclass(frozen=True)
class Blend:
    """The repair, and the measurements behind it."""

    repair: LinearRepair
    head: EncoderHead
    """Its rows are those of `TrainingSet.pooled`: training, then held-out, then edited."""
    out_of_fold: np.ndarray
    """(n, k) the training rows' repaired logits, with the head's part from fits that did not see
    them. The black box's part is as it gave it, so it may be memorised."""
    zero_shot_accuracy: float | None
    """Of the class names alone, as `TrainingSet.accuracy` counts it. None without names."""
    model_share: float
    """The black box's part in the repaired logits, from 0 to 1."""
    unchanged: bool = False
    """Whether the repaired logits are exactly the black box's."""
    is_blind: bool = False
    """Whether that is because the encoder sees too little of the classes to replace it."""
    matched_refit: bool = False
    """Whether `match_plain_refit` changed the repair. ``out_of_fold`` is from before that."""
    trust: float = 1.0
    """From 0 to 1: how far the black box was presumed to be good."""


def fit_stand_in(z: np.ndarray, y: np.ndarray, k: int) -> LinearRepair:
    """The model to repair, for a user who brings none."""
    return LinearRepair(*fit_softmax(z, y, k, l2=0.05 / len(y), steps=30 if k > 100 else 300))


def fit_blend(
    data: TrainingSet,
    logits: np.ndarray,
    text: TextVectors,
    *,
    units: np.ndarray,
    val: tuple[TrainingSet, np.ndarray] | None = None,
    edited: Sequence[Edited] = (),
    trust: float | None = None,
) -> Blend:
    """``logits`` (n, k) are the black box's. Rows with one value of ``units`` (n,) share a fold.

    ``val`` is held-out rows with their logits. The head learns from them, and they settle how much
    of the black box is kept. ``edited`` holds made counterexamples, which only the head sees.
    ``trust`` is another fit's `Blend.trust`, to lean on the black box as far as that one did.
    """
    n = len(data.y)
    settings = data.settings
    held_out, _ = val or (None, None)
    pooled = data.pooled(held_out, edited)
    folds = pooled.folds(pooled_units(units, held_out, edited))
    head = fit_encoder_head(pooled, text, folds, edited)
    zero_shot = None if text.names is None else zero_shot_accuracy(pooled, text.names)
    knows_classes = zero_shot is not None and zero_shot >= settings.known_accuracy
    as_it_is = LinearRepair(0 * head.classifier.weight, np.zeros(data.k), 1.0)
    same = Blend(as_it_is, head, logits, zero_shot, 1.0, unchanged=True)
    if trust is None and not (knows_classes or val or data.relevant(logits).any()):
        return same

    model = correct_logits(data, logits)
    terms = np.stack([head.out_of_fold[:n], model.repair(data.z, logits)])
    if trust is None:
        # As far as there is reason to prefer the head, one that makes few errors needs little help.
        reason = 1.0 if knows_classes else 1 - model.trust
        trust = model.trust * (1 - reason * max(0.0, 1 - (1 - head.accuracy) / settings.low_error))
    # Rows that the model has memorised would calibrate it to certainty, hence the presumed margin.
    margin = min(trust * settings.presumed_margin, data.temperature(terms[_MODEL]))
    # Squared, so that a mark which explains little brings in little of a head that may have
    # learned an unmarked shortcut.
    scales = np.array([(1 - trust) ** 2, margin])
    scales *= min(1.0, data.temperature(np.tensordot(scales, terms, 1)))
    if val:
        rows, outputs = val
        on_val = np.stack([head.out_of_fold[n : n + len(rows.y)], model.repair(rows.z, outputs)])
        sizes = np.array([1, settings.presumed_margin])
        scales = sizes * fit_scales(
            on_val * sizes[:, None, None],
            rows.y,
            start=scales / sizes,
            l2=1 / len(rows.y),
            offset=rows.offset,
        )
    # A share that rounds to 0% is not worth running the model for.
    if round(_model_share(scales, terms, data.y), 2) == 0:
        scales[_MODEL] = 0

    out_of_fold = np.tensordot(scales, terms, 1)
    is_untestable = data.has_no_exceptions.any() and not (edited or val)
    if is_untestable and not _is_the_safer_bet(out_of_fold, logits, data, units):
        return replace(same, is_blind=True)

    repair = weighted_sum([head.classifier, model.repair], scales.tolist())
    matched = None
    if val:
        blended = np.tensordot(scales, on_val, 1)
        matched = match_plain_refit(repair, blended, data, rows, unrepaired=outputs)
    return Blend(
        matched or repair,
        head,
        out_of_fold,
        zero_shot,
        _model_share(scales, terms, data.y),
        matched_refit=matched is not None,
        trust=float(trust),
    )


def _is_the_safer_bet(
    blended: np.ndarray, logits: np.ndarray, data: TrainingSet, units: np.ndarray
) -> bool:
    """Whether to replace a model that no exception can test. Both are (n, k).

    It may get none of the exceptions right, or as many as of the usual images. The blend must
    clearly beat the mean group accuracy that lies midway between those two cases.
    """
    y = data.y
    cells = split_into_cells(y, None)
    at_best = cells.row_weights(len(y)) @ (logits.argmax(axis=1) == y)
    groups_of_a_class = max(int(data.has_no_exceptions.sum()), 2)
    at_worst = at_best / groups_of_a_class
    accuracy = mean_group_gain(blended.argmax(axis=1) == y, np.zeros(len(y)), cells, units)
    return bool(accuracy.low > (at_worst + at_best) / 2)


def _model_share(scales: np.ndarray, terms: np.ndarray, y: np.ndarray) -> float:
    """The second of ``terms`` (2, n, k): its part in how far the label's logit leads the mean."""
    leads = terms[:, np.arange(len(y)), y].mean(axis=1) - terms.mean(axis=(1, 2))
    head, model = scales * leads.clip(1e-12)
    return float(model / (head + model)) if model else 0.0
