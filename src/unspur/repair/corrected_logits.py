"""A black box's logits, less the part that follows the marked concepts."""

from dataclasses import dataclass

import numpy as np

from unspur.repair.linear import LinearRepair, mean_margin
from unspur.repair.training_set import TrainingSet
from unspur.stats.moments import class_gaps, class_means


@dataclass(frozen=True)
class CorrectedLogits:
    repair: LinearRepair
    """Its logits have a mean margin of 1 on the training rows, for equally common classes."""
    trust: float
    """From 0 to 1. It falls with the share of a logit that had to be subtracted, and is 0 where
    no counterexample can show what the model does without the shortcut."""


def correct_logits(data: TrainingSet, logits: np.ndarray) -> CorrectedLogits:
    """``logits`` (n, k) are the black box's on the training rows, on any scale."""
    y = data.y
    k = data.k
    logits = logits - logits.mean(axis=1, keepdims=True)
    pull = data.eraser.pull(logits)
    gaps = np.diag(class_gaps(class_means(logits, y, k))).clip(1e-12)
    share = float(((data.stats.gaps * pull).sum(axis=1) / gaps).max().clip(0))
    pull /= max(share, 1)

    corrected = logits - data.z @ pull.T
    means = class_means(corrected, y, k)
    midway = np.diag(means - class_gaps(means) / 2)
    scale = 1 / max(mean_margin(corrected - midway), 1e-12)

    # A wrongly scored row looks like a counterexample, but its embedding does not.
    as_embedded = data.with_rows(data.z, y, data.z @ data.marked.directions.T)
    confounding = max(data.confounding.max(), as_embedded.confounding.max())
    trust = (1 - min(share, 1)) * (1 - float(confounding))
    return CorrectedLogits(LinearRepair(-scale * pull, -scale * midway, scale), trust)
