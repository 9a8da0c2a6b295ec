"""Turn a rough guess at which images show something into a sharp one, by self-training.

A ridge regression learns the guess from the images' features. Its leave-one-out predictions are
split into two clusters, which become the next guess, and so on until nothing changes. An image
cannot vouch for itself, so what is left is a division that the pictures themselves bear out.
"""

import numpy as np

from unspur.concepts.image_features import Detector
from unspur.stats.logistic import logit, sigmoid
from unspur.stats.ridge import LeftOutRidge
from unspur.stats.two_groups import group_means, log_odds_slope

_PENALTY = 1.0  # for features whose variances add up to 1
_MOST_ITERATIONS = 60
_TOLERANCE = 0.02


class SelfTraining:
    """Prepared for ``features`` (n, f). Rows of one of the ``units`` (n,) stay together."""

    def __init__(self, features: np.ndarray, units: np.ndarray) -> None:
        x = features.astype(np.float64)
        self._mean = x.mean(axis=0)
        self._scale = np.sqrt(x.var(axis=0).sum()) + 1e-9
        self._ridge = LeftOutRidge((x - self._mean) / self._scale, units, _PENALTY)

    def refine(self, guesses: np.ndarray) -> np.ndarray:
        """(n, s) probabilities, from ``guesses`` (n, s) between 0 and 1."""
        guesses = guesses.astype(np.float32)
        for _ in range(_MOST_ITERATIONS):
            new = sigmoid(self.log_odds(guesses))
            change = np.abs(new - guesses).max(initial=0)
            guesses = new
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


def _two_clusters(scores: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (s,) slope and bias of the log-odds between two normal clusters of equal variance."""
    high, low = group_means(scores, guesses)
    slope = log_odds_slope(scores, guesses)
    return slope, logit(guesses.mean(axis=0)) - slope * (high + low) / 2
