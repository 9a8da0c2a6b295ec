"""The encoder's own classifier, free of the marked concepts, and how good it is.

It starts from words (`words`), learns what else the labels hold beyond the marked concepts
(`offset`), and has what is left of their pull taken out (`erase`). That pull is measured on
held-out folds: on its own training rows a fit has memorised the counterexamples.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import span
from unspur.concepts.moments import Moments, moments, position_in_class
from unspur.progress import bar
from unspur.repair.lesson import Lesson
from unspur.repair.linear import LARGE, LinearRepair, fit_softmax, log_softmax
from unspur.repair.words import Language, choose_words

_START = 0.6  # the words' share of the starting logits; short of 1, so that labels can correct them
_FIRM, _LOOSE = 0.2, 0.01  # how a fit is held to its start
_OPEN = 0.2  # the share of a label that the marks must leave open, for a fit to go where it likes
_DIMMEST = 0.2
_CLEAR_GAIN = 0.04  # cross-validation rewards what is left of a shortcut by up to this much
_MOST_MARGIN = 11.0  # however few errors cross-validation finds
_FOLDS, _ENOUGH_HELD_OUT = 3, 3000
_EVENING_STEPS, _LEAST_ERROR = 30, 0.01

_Recipe = tuple[bool, float]  # whether the class names guide the start, and the penalty


@dataclass(frozen=True)
class Student:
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
    """Of those logits: see `Lesson.accuracy`."""


def fit_student(lesson: Lesson, language: Language, units: np.ndarray) -> Student:
    """Rows with one value of ``units`` (n,) share a fold."""
    recipes = [(True, _FIRM)] * (language.names is not None) + [(False, _FIRM), (False, _LOOSE)]
    rows, trials = _cross_validate(lesson, language, recipes, units)
    held, k = lesson.take(rows), lesson.k
    pulls = [held.eraser.pull(trial) for trial in trials]
    for trial, pull in zip(trials, pulls, strict=True):
        trial -= held.z @ pull.T
        trial[:] = settled(np.eye(k, dtype=np.float32), moments(trial, held.y, k))(trial)
    accuracies = np.array([held.accuracy(trial) for trial in trials])
    best = int(np.argmax(accuracies - _CLEAR_GAIN * (np.arange(len(recipes)) > 0)))

    [(fitted, words)] = _fit(lesson, language, [recipes[best]])
    # Held-out logits are less separated than these, so their scale is the one to trust.
    classifier = settled(fitted.weight - pulls[best], lesson.stats)
    temperature = held.temperature(trials[best], _MOST_MARGIN)
    logits = temperature * trials[best]
    scale = logits.std(axis=0).mean() / max(classifier(held.z).std(axis=0).mean(), 1e-12)
    shift = _toward_even_errors(logits, held)
    classifier = LinearRepair(scale * classifier.weight, scale * classifier.bias + shift)
    return Student(classifier, recipes[best][0], words, rows, logits + shift, accuracies[best])


def settled(weight: np.ndarray, stats: Moments) -> LinearRepair:
    """Scale the logits as Gaussian classes would have them, and put each boundary midway.

    A fitted intercept would lean on the training mix of groups. This one does not.
    """
    weight = weight - weight.mean(axis=0)
    lead = (stats.gaps * weight).sum(axis=1)
    k = len(weight)
    scale = max(lead.sum() * (k - 1) / k, 0) / max((stats.spread(weight) ** 2).sum(), 1e-18)
    weight = scale * weight
    return LinearRepair(weight, scale * lead / 2 - (stats.means * weight).sum(axis=1))


def _toward_even_errors(logits: np.ndarray, held: Lesson) -> np.ndarray:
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
    lesson: Lesson, language: Language, recipes: list[_Recipe]
) -> list[tuple[LinearRepair, np.ndarray]]:
    """For each recipe, the classifier and the words that it started from."""
    z, y, k = lesson.z, lesson.y, lesson.k
    starts = choose_words(lesson, language, {by_name for by_name, _ in recipes})
    fits = []
    for by_name, penalty in recipes:
        start, words = starts[by_name]
        start = _START * settled(lesson.eraser(start), lesson.stats).weight
        l2, steps = penalty / len(y), 10 if len(y) * k > LARGE else 100
        lens = _lens(lesson, language.words[np.unique(words)]) if penalty == _FIRM else None
        offset = lesson.offset + z @ start.T.astype(z.dtype)
        seen = z if lens is None else z @ lens
        change, bias = fit_softmax(seen, y, k, l2=l2, offset=offset, steps=steps)
        weight = start + (change if lens is None else change @ lens)
        fits.append((LinearRepair(weight, bias), words))
    return fits


def _lens(lesson: Lesson, words: np.ndarray) -> np.ndarray | None:
    """(d, d) dims all but what tells ``words`` (w, d) apart, if the marks give a class away.

    With no counterexamples, whatever else separates the classes may be the shortcut's unnamed rest.
    """
    dimming = np.clip((1 - lesson.tie.max()) / _OPEN, _DIMMEST, 1)
    if dimming == 1:
        return None
    axes = span(lesson.eraser.free(words - words.mean(axis=0)))
    return (dimming * np.eye(axes.shape[1]) + (1 - dimming) * axes.T @ axes).astype(np.float32)


def _cross_validate(
    lesson: Lesson, language: Language, recipes: list[_Recipe], units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that were held out, and each recipe's logits for them (r, h, k)."""
    names, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    folds = (position_in_class(lesson.y[first], names) % _FOLDS)[unit_of]
    sizes = np.bincount(lesson.y * _FOLDS + folds, minlength=lesson.k * _FOLDS).reshape(-1, _FOLDS)
    # A class that lies in one unit cannot be held out by unit and still be learned.
    alone = (np.count_nonzero(sizes, axis=1) == 1)[lesson.y]
    folds[alone] = position_in_class(lesson.y, units)[alone] % _FOLDS
    is_large = len(folds) > _FOLDS * _ENOUGH_HELD_OUT and sizes[:, 0].all()
    used = np.unique(folds)[: 1 if is_large else _FOLDS]
    rows, trials = [np.flatnonzero(folds == fold) for fold in used], []
    with bar("Comparing repairs", len(used)) as advance:
        for fold, held in zip(used, rows, strict=True):
            fits = _fit(lesson.take(folds != fold), language, recipes)
            trials.append(np.array([fit(lesson.z[held]) for fit, _ in fits], np.float32))
            advance(1)
    return np.concatenate(rows), np.concatenate(trials, axis=1)
