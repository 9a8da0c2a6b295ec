"""Learn a concept from yes and no: one logistic regression, anchored at its first score."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unspur.metrics.separation import auc, auc_p_values
from unspur.stats.logistic import fit_logistic, sigmoid
from unspur.stats.two_groups import level_between, log_odds_slope

_PICTURE_VARIANCE = 5.0  # of the log-odds that the pictures' features may add, before any answer
_ANCHOR_DEVIATION = 0.5  # of the first score's weight, which starts at 1
_BIAS_DEVIATION = 2.5
_FIRMEST_ANCHOR = 4.0  # in log-odds, so that answers can outweigh any first score
_BACKGROUND_ROWS = 200
_TRUST = 4.0  # answers
_NEAR_THE_EXAMPLES = 0.75  # of the way from the mean score to theirs
_FEWEST_TO_SETTLE = 10
_FEWEST_TO_GIVE_UP = 30
_COULD_BE_CHANCE = 0.2  # a two-sided p-value; lenient, since most questions are hard cases
_IN_DOUBT = 0.01  # the chance that an image is read wrongly
_UNLIKELY = 0.1  # the chance of an answer, given the others

State = Literal["learning", "settled", "cannot learn"]


@dataclass(frozen=True)
class Described:
    """``n`` images."""

    blocks: list[np.ndarray]
    """(n, f) each. Every block counts the same."""
    first: np.ndarray
    """(n,) the concept's log-odds before any answer; zeros if it had none."""


@dataclass(frozen=True)
class Lesson:
    """What ``a`` answers have taught."""

    weight: np.ndarray
    """(f,) on the blocks, side by side."""
    anchor: float
    """The scale of the first score: see `_bounded`."""
    first_weight: float
    bias: float
    said: np.ndarray
    """(a,) bool"""
    left_out: np.ndarray
    """(a,) the log-odds of each answered image, from the other answers."""

    def log_odds(self, images: Described) -> np.ndarray:
        """(n,)"""
        pictured = np.hstack(images.blocks, dtype=np.float32) @ self.weight
        first = _bounded(images.first, self.anchor)
        return (pictured + self.first_weight * first + self.bias).astype(np.float32)

    @property
    def predicted(self) -> np.ndarray:
        """(a,) bool: the answers that the other answers predict."""
        return (self.left_out > 0) == self.said

    @property
    def contradicted(self) -> np.ndarray:
        """(a,) bool: the answers that the other answers firmly speak against."""
        return sigmoid(np.where(self.said, self.left_out, -self.left_out)) < _UNLIKELY

    @property
    def has_failed(self) -> bool:
        """Whether there are enough answers, and they are predicted no better than by chance."""
        if len(self.said) < _FEWEST_TO_GIVE_UP or not self._has_yes_and_no:
            return False
        area = auc(self.left_out[:, None], self.said[:, None])
        p_value = auc_p_values(area, self.said[:, None], len(self.said))
        return bool(area[0, 0] <= 0.5 or p_value[0, 0] > _COULD_BE_CHANCE)

    def state(self, unanswered: np.ndarray) -> State:
        """``unanswered`` (m,) are the chances that the other images show the concept."""
        if self.has_failed:
            return "cannot learn"
        if len(self.said) < _FEWEST_TO_SETTLE or not self._has_yes_and_no:
            return "learning"
        is_in_doubt = np.minimum(unanswered, 1 - unanswered) > _IN_DOUBT
        is_sound = self.predicted.mean() >= 1 - _UNLIKELY
        return "settled" if is_sound and not is_in_doubt.any() else "learning"

    @property
    def _has_yes_and_no(self) -> bool:
        return bool(self.said.any() and not self.said.all())


def learn(pool: Described, answered: Described, said: np.ndarray, *, is_trusted: bool) -> Lesson:
    """From the images that were ``answered`` with ``said`` (a,) bool, and a ``pool`` of any.

    ``is_trusted`` says that the first score already divides the images, as a pattern's does.
    """
    centre = np.hstack([block.mean(axis=0, dtype=np.float32) for block in pool.blocks])
    spread = [np.sqrt(block.var(axis=0, dtype=np.float32).sum()) + 1e-6 for block in pool.blocks]
    scale = np.sqrt(_PICTURE_VARIANCE / len(spread)) / np.array(spread)
    scale = np.repeat(scale, [block.shape[1] for block in pool.blocks])
    anchor = min(1.0, _FIRMEST_ANCHOR / max(float(pool.first.std()), 1e-9))

    standing = _standing_answers(pool, is_trusted=is_trusted)
    background = np.hstack([block[standing.rows] for block in pool.blocks])
    pictures = np.vstack([np.hstack(answered.blocks, dtype=np.float32), background])
    first = _bounded(np.r_[answered.first, pool.first[standing.rows]], anchor)
    is_yes = np.r_[said, standing.said]
    weights = np.r_[np.ones(len(said)), standing.weights]
    ones = np.ones(len(pictures))
    x = np.c_[(pictures - centre) * scale, _ANCHOR_DEVIATION * first, _BIAS_DEVIATION * ones]
    fit = fit_logistic(x, is_yes, weights=weights, offset=first)

    *on_pictures, on_first, on_bias = fit.weight
    weight = (np.array(on_pictures) * scale).astype(np.float32)
    raw = Lesson(
        weight=weight,
        anchor=anchor,
        first_weight=1 + _ANCHOR_DEVIATION * on_first,
        bias=_BIAS_DEVIATION * on_bias - float(weight @ centre),
        said=said,
        left_out=fit.left_out[: len(said)],
    )
    return _calibrated(raw, pool)


@dataclass(frozen=True)
class _Standing:
    """Rows of the pool that stand in for answers. Each array is (b,)."""

    rows: np.ndarray
    said: np.ndarray
    weights: np.ndarray


def _standing_answers(pool: Described, *, is_trusted: bool) -> _Standing:
    """A trusted first score counts as a few answers on each side, so one cannot overturn it.

    With no first score at all, the images at large stand in for a single no.
    """
    if is_trusted:
        sides = (np.flatnonzero(pool.first > 0), np.flatnonzero(pool.first <= 0))
        rows = np.concatenate([side[: _BACKGROUND_ROWS // 2] for side in sides])
        said = pool.first[rows] > 0
        return _Standing(rows, said, _TRUST / np.bincount(said)[said.astype(int)])
    rows = np.arange(0 if pool.first.any() else min(len(pool.first), _BACKGROUND_ROWS))
    return _Standing(rows, np.zeros(len(rows), bool), np.ones(len(rows)) / max(len(rows), 1))


def _bounded(first: np.ndarray, anchor: float) -> np.ndarray:
    """However sure the first score is, one answer against it must not overturn the whole fit."""
    return _FIRMEST_ANCHOR * np.tanh(anchor * first / _FIRMEST_ANCHOR)


def _calibrated(lesson: Lesson, pool: Described) -> Lesson:
    """A regularised fit is too unsure. The gap that it leaves in the pool says how sure to be."""
    scores = lesson.log_odds(pool)
    level = 0.0
    if lesson.said.all() and not pool.first.any():  # examples alone do not say where it ends
        reach = _NEAR_THE_EXAMPLES * (lesson.left_out.mean() - scores.mean())
        level = level_between(scores, least_high=min(scores.mean() + reach, scores.max()))
        level = level if np.isfinite(level) else level_between(scores)
    slope = max(float(log_odds_slope(scores, scores > level)), 1.0)
    return replace(
        lesson,
        weight=slope * lesson.weight,
        first_weight=slope * lesson.first_weight,
        bias=slope * (lesson.bias - level),
    )
