"""The encoder's own classifier, free of the marked concepts, and how good it is.

It starts from words (`text_prior`), learns what else the labels hold beyond the marked concepts
(`offset`), and has what is left of their pull taken out (`erase`). That pull is measured on
held-out folds: on its own training rows a fit has memorised the counterexamples.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import span
from unspur.concepts.moments import Moments, moments, position_in_class
from unspur.progress import bar
from unspur.repair.linear import LARGE, LinearRepair, fit_softmax, log_softmax
from unspur.repair.text_prior import TextVectors, choose_words
from unspur.repair.training_set import TrainingSet

_START = 0.6  # the words' share of the starting logits; short of 1, so that labels can correct them
_STRONG_L2, _WEAK_L2 = 0.2, 0.01  # penalties on the distance from the text prior
_MIN_UNEXPLAINED = (
    0.2  # the share of a label that the marks must leave open, for a fit to go where it likes
)
_MIN_SCALE_OFF_TEXT = 0.2
_CLEAR_GAIN = 0.04  # cross-validation rewards what is left of a shortcut by up to this much
_MOST_MARGIN = 11.0  # however few errors cross-validation finds
_FOLDS, _ENOUGH_HELD_OUT = 3, 3000
_EVENING_STEPS, _LEAST_ERROR = 30, 0.01

_Candidate = tuple[bool, float]  # whether the class names guide the start, and the penalty


@dataclass(frozen=True)
class EncoderHead:
    classifier: LinearRepair
    """Calibrated, for equally common classes."""
    by_name: bool
    words: np.ndarray
    """(k, w) the vocabulary entries that it started from."""
    held: np.ndarray
    """(h,) the rows that were held out in some fold."""
    logits: np.ndarray
    """(h, k) for those rows, from fits that did not see them."""
    accuracy: float
    """Of those logits: see `TrainingSet.accuracy`."""


def fit_encoder_head(data: TrainingSet, text: TextVectors, units: np.ndarray) -> EncoderHead:
    """Rows with one value of ``units`` (n,) share a fold."""
    candidates = [(True, _STRONG_L2)] * (text.names is not None) + [
        (False, _STRONG_L2),
        (False, _WEAK_L2),
    ]
    rows, trials = _cross_validate(data, text, candidates, units)
    held, k = data.take(rows), data.k
    pulls = [held.eraser.pull(trial) for trial in trials]
    for trial, pull in zip(trials, pulls, strict=True):
        trial -= held.z @ pull.T
        trial[:] = gaussian_calibrated(np.eye(k, dtype=np.float32), moments(trial, held.y, k))(
            trial
        )
    accuracies = np.array([held.accuracy(trial) for trial in trials])
    best = int(np.argmax(accuracies - _CLEAR_GAIN * (np.arange(len(candidates)) > 0)))

    [(fitted, words)] = _fit(data, text, [candidates[best]])
    # Held-out logits are less separated than these, so their scale is the one to trust.
    classifier = gaussian_calibrated(fitted.weight - pulls[best], data.stats)
    temperature = held.temperature(trials[best], _MOST_MARGIN)
    logits = temperature * trials[best]
    scale = logits.std(axis=0).mean() / max(classifier(held.z).std(axis=0).mean(), 1e-12)
    shift = _toward_even_errors(logits, held)
    classifier = LinearRepair(scale * classifier.weight, scale * classifier.bias + shift)
    return EncoderHead(
        classifier, candidates[best][0], words, rows, logits + shift, accuracies[best]
    )


def gaussian_calibrated(weight: np.ndarray, stats: Moments) -> LinearRepair:
    """Scale the logits as Gaussian classes would have them, and put each boundary midway.

    A fitted intercept would lean on the training mix of groups. This one does not.
    """
    weight = weight - weight.mean(axis=0)
    lead = (stats.gaps * weight).sum(axis=1)
    k = len(weight)
    scale = max(lead.sum() * (k - 1) / k, 0) / max((stats.spread(weight) ** 2).sum(), 1e-18)
    weight = scale * weight
    return LinearRepair(weight, scale * lead / 2 - (stats.means * weight).sum(axis=1))


def _toward_even_errors(logits: np.ndarray, held: TrainingSet) -> np.ndarray:
    """(k,) biases under which classes expect the same error, with counterexamples weighted up.

    A class moves less, the fewer errors there are to judge it by.
    """
    y, k = held.y, held.k
    chances, sizes = np.exp(log_softmax(logits)), np.bincount(y, minlength=k).clip(1)
    own, bias = chances[np.arange(len(y)), y], np.zeros(k)
    for _ in range(_EVENING_STEPS):
        odds = np.exp(bias).astype(chances.dtype)
        wrong = 1 - own * odds[y] / (chances @ odds)
        error = k * np.bincount(y, held.weights * wrong, k) + 0.5 / sizes + _LEAST_ERROR
        excess = np.log(error) - np.log(error).mean()
        bias = (bias + excess / 2) / (1 + 1 / (error * sizes))
    return bias


def _fit(
    data: TrainingSet, text: TextVectors, candidates: list[_Candidate]
) -> list[tuple[LinearRepair, np.ndarray]]:
    """For each candidate, the classifier and the words that it started from."""
    z, y, k = data.z, data.y, data.k
    starts = choose_words(data, text, {by_name for by_name, _ in candidates})
    fits = []
    for by_name, penalty in candidates:
        start, words = starts[by_name]
        start = _START * gaussian_calibrated(data.eraser(start), data.stats).weight
        l2, steps = penalty / len(y), 10 if len(y) * k > LARGE else 100
        scaling = (
            _text_subspace_scaling(data, text.words[np.unique(words)])
            if penalty == _STRONG_L2
            else None
        )
        offset = data.offset + z @ start.T.astype(z.dtype)
        seen = z if scaling is None else z @ scaling
        change, bias = fit_softmax(seen, y, k, l2=l2, offset=offset, steps=steps)
        weight = start + (change if scaling is None else change @ scaling)
        fits.append((LinearRepair(weight, bias), words))
    return fits


def _text_subspace_scaling(data: TrainingSet, words: np.ndarray) -> np.ndarray | None:
    """(d, d) shrinks all but what tells ``words`` (w, d) apart, if the marks give a class away.

    With no counterexamples, whatever else separates the classes may be the shortcut's unnamed rest.
    """
    off_text = np.clip((1 - data.confounding.max()) / _MIN_UNEXPLAINED, _MIN_SCALE_OFF_TEXT, 1)
    if off_text == 1:
        return None
    axes = span(data.eraser.free(words - words.mean(axis=0)))
    return (off_text * np.eye(axes.shape[1]) + (1 - off_text) * axes.T @ axes).astype(np.float32)


def _cross_validate(
    data: TrainingSet, text: TextVectors, candidates: list[_Candidate], units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that were held out, and each candidate's logits for them (r, h, k)."""
    names, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    folds = (position_in_class(data.y[first], names) % _FOLDS)[unit_of]
    sizes = np.bincount(data.y * _FOLDS + folds, minlength=data.k * _FOLDS).reshape(-1, _FOLDS)
    # A class that lies in one unit cannot be held out by unit and still be learned.
    alone = (np.count_nonzero(sizes, axis=1) == 1)[data.y]
    folds[alone] = position_in_class(data.y, units)[alone] % _FOLDS
    is_large = len(folds) > _FOLDS * _ENOUGH_HELD_OUT and sizes[:, 0].all()
    used = np.unique(folds)[: 1 if is_large else _FOLDS]
    rows, trials = [np.flatnonzero(folds == fold) for fold in used], []
    with bar("Comparing repairs", len(used)) as advance:
        for fold, held in zip(used, rows, strict=True):
            fits = _fit(data.take(folds != fold), text, candidates)
            trials.append(np.array([fit(data.z[held]) for fit, _ in fits], np.float32))
            advance(1)
    return np.concatenate(rows), np.concatenate(trials, axis=1)
