"""Turn a rough guess at which images show something into a sharp one, by self-training.

A ridge regression learns the guess from the images' features. Its leave-one-out predictions are
split into two clusters, which become the next guess, and so on until nothing changes. An image
cannot vouch for itself, so what is left is a division that the pictures themselves bear out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.stats.ridge import LeftOutRidge

_PENALTY = 1.0  # for features whose variances add up to 1
_MOST_ITERATIONS = 60
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Detector:
    """A linear score over concatenated features. It is above 0 where the thing is there."""

    weight: np.ndarray  # (f,)
    bias: float

    def __call__(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return (np.hstack(features).astype(np.float32) @ self.weight + self.bias).astype(np.float32)


class SelfTraining:
    """Prepared for ``n`` rows. ``features`` are (n, f) blocks, each of which counts the same.

    Rows with one value of ``units`` (n,), such as a patient's, are left out together.
    """

    def __init__(self, features: Sequence[np.ndarray], units: np.ndarray) -> None:
        blocks = [block.astype(np.float64) for block in features]
        spread = [np.sqrt(len(blocks) * block.var(axis=0).sum()) + 1e-9 for block in blocks]
        self._mean = np.concatenate([block.mean(axis=0) for block in blocks])
        self._scale = np.repeat(spread, [block.shape[1] for block in blocks])
        self._ridge = LeftOutRidge((np.hstack(blocks) - self._mean) / self._scale, units, _PENALTY)

    def refine(
        self,
        guesses: np.ndarray,
        answers: np.ndarray | None = None,
        *,
        iterations: int = _MOST_ITERATIONS,
    ) -> np.ndarray:
        """(n, s) probabilities, from ``guesses`` (n, s) between 0 and 1.

        ``answers`` (n,) is 1 or 0 where a person has judged the row, and NaN elsewhere.
        """
        guesses = with_answers(guesses.astype(np.float32), answers)
        for _ in range(iterations):
            new = with_answers(sigmoid(self.log_odds(guesses)), answers)
            guesses, change = new, np.abs(new - guesses).max(initial=0)
            if change < _TOLERANCE:
                break
        return guesses

    def log_odds(self, guesses: np.ndarray) -> np.ndarray:
        """(n, s) that each row shows the thing, judged from the other rows' ``guesses`` (n, s)."""
        scores = self._ridge.left_out(guesses - guesses.mean(axis=0))
        slope, bias = _two_clusters(scores, guesses)
        return slope * scores + bias

    def detector(self, guess: np.ndarray) -> Detector:
        """What `log_odds` would give a new image, for one ``guess`` (n,)."""
        centred = guess - guess.mean()
        slope, bias = _two_clusters(self._ridge.left_out(centred[:, None]), guess[:, None])
        weight = slope * self._ridge.weights(centred) / self._scale
        return Detector(weight.astype(np.float32), float(bias[0] - weight @ self._mean))


def with_class_shares(log_odds: np.ndarray, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """(n,) the probability that a row shows the thing, given how common it is in the row's class.

    The shares are estimated by expectation-maximisation (Saerens et al. 2002). If nearly all of a
    class shows the thing, it takes clearer evidence to call one of its images an exception.
    """
    overall = sigmoid(log_odds).mean()
    evidence, sizes = log_odds - _logit(overall), np.bincount(y)
    shown = with_answers(sigmoid(log_odds), answers)
    for _ in range(_MOST_ITERATIONS):
        shares = (np.bincount(y, shown) + overall) / (sizes + 1)
        shown = with_answers(sigmoid(evidence + _logit(shares)[y]), answers)
    return shown


def with_answers(guesses: np.ndarray, answers: np.ndarray | None) -> np.ndarray:
    """``guesses`` (n, ...), with the rows that have an answer set to it."""
    if answers is None:
        return guesses
    return np.where(np.isnan(answers), guesses.T, answers).T.astype(np.float32)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _logit(p: np.ndarray) -> np.ndarray:
    p = np.clip(p, 1e-6, 1 - 1e-6)
    return np.log(p / (1 - p))


def _two_clusters(scores: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (s,) slope and bias of the log-odds between two normal clusters of equal variance."""
    share = guesses.mean(axis=0).clip(1e-6, 1 - 1e-6)
    high = (guesses * scores).mean(axis=0) / share
    low = ((1 - guesses) * scores).mean(axis=0) / (1 - share)
    variance = (guesses * (scores - high) ** 2 + (1 - guesses) * (scores - low) ** 2).mean(axis=0)
    slope = (high - low).clip(0) / variance.clip(1e-6)
    return slope, _logit(share) - slope * (high + low) / 2
