"""Refit a model's final linear layer so that the marked concepts stop moving it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.repair.held_out import match_plain_refit, out_of_fold
from unspur.repair.linear import LinearRepair, fit_anchored
from unspur.repair.training_set import Edited, TrainingSet


@dataclass(frozen=True)
class LastLayer:
    layer: LinearRepair
    matched_refit: bool = False
    """Whether `match_plain_refit` changed it."""


def fit_last_layer(
    data: TrainingSet,
    old: LinearRepair,
    *,
    val: TrainingSet | None = None,
    edited: Sequence[Edited] = (),
    swapped: Sequence[Edited] = (),
    fit_bias: bool = True,
    training_prior: bool = False,
) -> LastLayer:
    """A new layer in place of ``old``. The rows' ``z`` are the features that it reads.

    It is fitted with the offset ``log p(y | v)``, so it has no use for the marked concepts. It is
    held near ``old``, and is penalised for moving when a picture is ``edited``. The result depends
    on the scale of neither the features nor ``old``. It predicts for equally common classes, unless
    ``training_prior``.

    A swap may take some of the class with it. So pictures that were ``swapped`` count in that
    penalty, but not as labelled rows, as the ``edited`` ones do.

    The model may have memorised the training rows, so ``val`` counts as much as all of them do.
    """
    settings = data.settings
    start = old.weight - old.weight.mean(axis=0)
    start = start / max((data.z @ start.T).std(axis=0).mean(), 1e-12)  # drop its overconfidence

    def fit(rows: np.ndarray | None) -> LinearRepair:
        repeated = None
        if val is not None and rows is not None:
            times = np.clip(len(data.y) / len(val.y), 1, settings.max_importance)
            repeated = val.take(rows.repeat(round(times)))
        pooled = data.pooled(repeated, edited)
        offset = pooled.offset
        if training_prior:
            offset = offset - np.log(data.counts / data.counts.sum())
        return fit_anchored(
            pooled.z,
            pooled.y,
            start,
            offset=offset,
            l2=settings.l2,
            changes=data.changes([*edited, *swapped]),
            invariance=settings.invariance,
            fit_bias=fit_bias,
        )

    if val is None:
        return LastLayer(fit(None))
    layer = fit(np.arange(len(val.y)))
    matched = match_plain_refit(
        layer, out_of_fold(fit, val), data, val, unrepaired=old(val.z), fit_bias=fit_bias
    )
    return LastLayer(matched or layer, matched is not None)
