"""What a model's outputs on labelled rows show of a concept. It is observed, and is no verdict.

Between classes a concept and the real evidence rise together. Inside a class, outputs that follow
the concept hint at use, but they may follow something else that comes with it. Outputs that do not
follow it clear nothing: training rows are memorised, and tables are rounded.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unspur.stats.moments import balanced, class_gaps

_CLEARLY = 0.7  # the share of pairs that the outputs must order by the concept
_CHANCE = 0.001

NO_MODEL = "No model was given, so this is about the images alone."
NOT_MEASURED = "Which images show it is not known, so nothing was compared."


@dataclass(frozen=True)
class Variation:
    """How some values differ inside the classes and between them."""

    inside: np.ndarray
    """(n,) less their class's mean, and weighted so that classes count alike; 0 where missing."""
    gaps: np.ndarray
    """(k,) each class's mean less the other classes'; NaN for a class with no values."""


def variation(values: np.ndarray, y: np.ndarray) -> Variation:
    """``values`` (n,) may hold NaN."""
    known = ~np.isnan(values)
    k = y.max() + 1
    counts = np.bincount(y[known], minlength=k)
    means = np.bincount(y[known], values[known], minlength=k) / counts.clip(1)
    inside = np.where(known, values - means[y], 0)
    inside[np.abs(inside) <= 1e-6 * np.abs(means).max()] = 0  # the rounding error of a mean
    gaps = np.full(k, np.nan)
    if np.count_nonzero(counts) > 1:
        gaps[counts > 0] = class_gaps(means[counts > 0])
    return Variation((inside * np.sqrt(balanced(y, k))).astype(np.float32), gaps)


@dataclass(frozen=True)
class ClassOutputs:
    """A model's output for one class, on ``n`` labelled rows."""

    index: int
    y: np.ndarray
    log_odds: np.ndarray
    """(n,) of the class against all others."""

    def reliance(self, concept: Variation) -> float:
        """The share, from 0 to 1, of the output's gap between classes that follows a concept.

        It is the slope inside classes, carried across the concept's own gap. NaN where the concept
        never varies inside a class, or where most outputs of a class are rounded to one value.
        """
        output = self._variation
        c = self.index
        if output is None or output.gaps[c] <= 0 or not concept.inside.any():
            return np.nan
        slope = (concept.inside @ output.inside) / (concept.inside @ concept.inside)
        return float(np.clip(slope * concept.gaps[c] / output.gaps[c], 0, 1))

    def evidence(self, usual: np.ndarray, counted: np.ndarray, class_name: str, side: str) -> str:
        """Compare the outputs on images of one label that differ in the concept.

        ``usual`` (n,) is True for the rows that are as the class usually is, and ``side`` says so
        in words, such as "with it". Only the rows that are ``counted`` (n,) are compared.
        """
        share, p_value, rarer = _stratified_rank_test(
            self.log_odds[counted], usual[counted], self.y[counted]
        )
        if not rarer:
            return (
                "No two images of one class differ in it, so the outputs cannot show whether the "
                "model uses it."
            )
        images = "1 image" if rarer == 1 else f"{rarer:,} images"
        compared = (
            f"Of two images with the same label, the one {side} gets the higher {class_name} "
            f"output in {share:.0%} of pairs (chance is 50%; the rarer side has {images})."
        )
        if share >= _CLEARLY and p_value < _CHANCE:
            return (
                f"The outputs follow it, which only an experiment could show to be use. {compared}"
            )
        return f"{compared} That settles nothing: outputs on training images can hide what is used."

    @cached_property
    def _variation(self) -> Variation | None:
        own = self.y == self.index
        is_rounded = any(_is_mostly_tied(self.log_odds[rows]) for rows in (own, ~own))
        return None if is_rounded else variation(self.log_odds, self.y)


def class_outputs(logits: np.ndarray, y: np.ndarray) -> list[ClassOutputs]:
    """One for each column of ``logits`` (n, k)."""
    from scipy.special import logsumexp

    logits = logits.astype(np.float64)
    top = np.arange(len(y)), logits.argmax(axis=1)
    total = logsumexp(logits, axis=1, keepdims=True)
    log_odds = logits - total - np.log1p(-np.exp(logits - total).clip(max=0.5))
    # The top class's probability may round to 1, so its rivals are summed on their own.
    highest = logits[top]
    logits[top] = -np.inf
    log_odds[top] = highest - logsumexp(logits, axis=1)
    by_class = np.ascontiguousarray(log_odds.T)
    return [ClassOutputs(c, y, values) for c, values in enumerate(by_class)]


def _is_mostly_tied(values: np.ndarray) -> bool:
    most = np.unique(values.round(6), return_counts=True)[1].max()
    return bool(most > 1 and most > len(values) / 2)


def _stratified_rank_test(
    values: np.ndarray, group: np.ndarray, strata: np.ndarray
) -> tuple[float, float, int]:
    """Van Elteren's test that ``values`` are higher where ``group`` is True, inside ``strata``.

    Returns the share of such pairs (a tie is half), the one-sided p-value, and the number of rows
    on the smaller side of their stratum.
    """
    import pandas as pd
    from scipy.special import ndtr

    sizes = np.bincount(strata)
    inside = np.bincount(strata, group)
    pairs = inside * (sizes - inside)
    if not pairs.any():
        return 0.5, 1.0, 0
    ranks = pd.Series(values.round(6)).groupby(strata).rank().to_numpy()
    centred = ranks / (sizes[strata] + 1) - 0.5
    lead = centred[group].sum()
    variance = (pairs / (sizes * (sizes - 1)).clip(1)) @ np.bincount(strata, centred**2)
    p_value = ndtr(-lead / np.sqrt(max(variance, 1e-12)))
    share = 0.5 + lead / (pairs / (sizes + 1)).sum()
    return float(share), float(p_value), int(np.minimum(inside, sizes - inside).sum())
