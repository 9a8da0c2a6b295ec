"""A linear classifier on the encoder that is fitted to ignore the marked concepts.

It starts from words (`text_prior`), learns what the labels hold beyond the marked concepts
(`offset`), and has its remaining slope on them subtracted (`erase`). That slope and the biases come
from out-of-fold logits, since a fit has memorised the counterexamples among its own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.progress import bar
from unspur.repair.linear import LinearRepair, fit_anchored
from unspur.repair.text_prior import TextVectors, fit_text_prior
from unspur.repair.training_set import Edited, TrainingSet
from unspur.stats.moments import Moments, moments


@dataclass(frozen=True)
class EncoderHead:
    classifier: LinearRepair
    """Calibrated, for equally common classes."""
    words: np.ndarray
    """(k, w) the vocabulary entries that it started from."""
    out_of_fold: np.ndarray
    """(n, k) each row's logits from a fit that did not see it."""
    accuracy: float
    """Of those logits: see `TrainingSet.accuracy`."""


def fit_encoder_head(
    data: TrainingSet, text: TextVectors, folds: np.ndarray, edited: Sequence[Edited] = ()
) -> EncoderHead:
    """``data`` already holds the ``edited`` rows. ``folds`` is (n,)."""
    settings = data.settings
    centre = data.z.mean(axis=0)
    changes = data.changes(edited)

    def fit(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        part = data if rows.all() else data.take(rows)
        prior, words = fit_text_prior(part, text)
        fitted = fit_anchored(
            part.z,
            part.y,
            gaussian_calibrated(part.eraser(prior), part.stats).weight,
            offset=data.offset[rows],
            l2=settings.l2,
            changes=[
                change[rows[edit.source]] for edit, change in zip(edited, changes, strict=True)
            ],
            invariance=settings.invariance,
        )
        return fitted.weight, words

    used = np.unique(folds)
    logits = np.empty((len(folds), data.k), np.float32)
    with bar("Fitting the repair", len(used) + 1) as advance:
        weight, words = fit(np.ones(len(folds), bool))
        advance(1)
        for fold in used:
            held = folds == fold
            fold_weight, _ = (weight, words) if held.all() else fit(~held)
            logits[held] = (data.z[held] - centre) @ fold_weight.T
            advance(1)

    pull = data.eraser.pull(logits)
    logits -= (data.z - centre) @ pull.T
    calibration = gaussian_calibrated(np.eye(data.k), moments(logits, data.y, data.k))
    logits = calibration(logits)
    temperature = data.temperature(logits)
    weight = temperature * calibration.weight @ (weight - pull)
    classifier = LinearRepair(weight, temperature * calibration.bias - weight @ centre)
    return EncoderHead(classifier, words, temperature * logits, data.accuracy(logits))


def zero_shot_accuracy(data: TrainingSet, names: np.ndarray) -> float:
    """Of the class ``names`` (k, d) alone, with the marks erased and the biases fitted."""
    return data.accuracy(gaussian_calibrated(data.eraser(names), data.stats)(data.z))


def gaussian_calibrated(weight: np.ndarray, stats: Moments) -> LinearRepair:
    """Scale the logits as Gaussian classes would have them, and put each boundary midway.

    A fitted intercept would lean on the training mix of groups. This one does not, and with the
    marked concepts erased it evens the errors over every pair of class and concept.
    """
    weight = weight - weight.mean(axis=0)
    lead = (stats.gaps * weight).sum(axis=1)
    k = len(weight)
    scale = max(lead.sum() * (k - 1) / k, 0) / max((stats.spread(weight) ** 2).sum(), 1e-18)
    weight = scale * weight
    return LinearRepair(weight, scale * lead / 2 - (stats.means * weight).sum(axis=1))
