"""Compare a model's answers on exceptions with those on usual images of the same classes.

This is only observed: exceptions may differ in other ways too. It never shows that a model uses a
concept. It keeps an edit that misses something from saying that the model does not.
"""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from unspur.experiments.answers import SHOWN_PAIRS, answers_as_if_new, shown_picture
from unspur.experiments.study import Study
from unspur.experiments.whole_picture import unfamiliar_view
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Experiment, ShownPicture


@dataclass(frozen=True)
class Observation:
    experiment: Experiment
    pairs: list[list[ShownPicture]]


@dataclass(frozen=True)
class Exceptions:
    study: Study

    @classmethod
    def among(cls, study: Study) -> Exceptions | None:
        """None if there are too few."""
        inside = study.inside_classes()
        return cls(inside) if inside else None

    def observe(self, classifier: Classifier) -> Observation:
        rows = self.study.rows
        answers = answers_as_if_new(classifier, rows)
        is_new = rows.training_index is None
        right = answers == rows.y
        is_exception = self.study.is_exception
        experiment = compare_exceptions(right, rows.y, is_exception, rows.units, is_new=is_new)
        return Observation(experiment, [] if is_new else self._shown(classifier, answers))

    def _shown(self, classifier: Classifier, answers: np.ndarray) -> list[list[ShownPicture]]:
        """A few exceptions, the wrongly answered first, each beside a usual image of its class."""
        study = self.study
        y = study.rows.y

        def shown(row: int) -> ShownPicture:
            side = "with" if study.shown[row] else "without"
            caption = f"{classifier.context.classes[y[row]]}, {side} it"
            view = unfamiliar_view(study.rows.picture(row), row)
            return shown_picture(view, caption, answers[row], classifier)

        exceptions = np.flatnonzero(study.is_exception).tolist()
        exceptions.sort(key=lambda row: answers[row] == y[row])
        pairs = []
        for turn, row in enumerate(exceptions[:SHOWN_PAIRS]):
            usual = np.flatnonzero(~study.is_exception & (y == y[row]))
            pairs.append([shown(usual[turn % len(usual)]), shown(row)])
        return pairs


def compare_exceptions(
    right: np.ndarray,
    y: np.ndarray,
    is_exception: np.ndarray,
    units: np.ndarray,
    *,
    is_new: bool = False,
) -> Experiment:
    """All are (n,). Usual images are weighted to match the exceptions' classes."""
    k = y.max() + 1
    count = int(is_exception.sum())
    mix = np.bincount(y[is_exception], minlength=k) / count
    usual_weight = mix / np.bincount(y[~is_exception], minlength=k).clip(1)
    usual, usual_variance = _share(right, np.where(is_exception, 0, usual_weight[y]), units)
    against, against_variance = _share(right, is_exception / count, units)
    effect = usual - against
    reach = NormalDist().inv_cdf(0.975) * float(np.sqrt(usual_variance + against_variance))
    where = "held-out images" if is_new else "mirrored training images"
    sentence = (
        f"Only observed, on {where}: the model matched the label of {against:.0%} "
        f"of {count} exceptions, and of {usual:.0%} of usual images of the same classes."
    )
    low = max(effect - reach, -1.0)
    high = min(effect + reach, 1.0)
    kind = "held-out exceptions" if is_new else "exceptions"
    return Experiment(kind, count, effect, low, high, sentence, usual, against)


def _share(right: np.ndarray, weights: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """A weighted share, and Agresti and Caffo's variance of it, in which a unit counts once."""
    share = float(weights @ right)
    n = 1 / np.square(np.bincount(units, weights)).sum()
    smoothed = (share * n + 1) / (n + 2)
    return share, float(smoothed * (1 - smoothed) / (n + 2))
