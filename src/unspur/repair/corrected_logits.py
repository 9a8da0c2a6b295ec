"""What can be kept of a black box: its logits, less the part that follows the marked concepts."""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.reliance import read_outputs
from unspur.repair.linear import LinearRepair, mean_margin
from unspur.repair.training_set import TrainingSet

_MARGIN = 6.0  # the top logit's mean lead in a calibrated model that is 96% accurate
_CORRECTION_VARIANCE = (
    4.4  # (0.6 * 3.5)^2: a correction is off by about 60% of itself, in a gap of 3.5 deviations
)
_MOST_STRETCH = 12.0


@dataclass(frozen=True)
class CorrectedLogits:
    own: LinearRepair
    """The black box alone, weighted by ``trust``, for equally common classes."""
    correction: LinearRepair
    """To add to ``own``: it cancels the pull of the marked concepts."""
    reliance: np.ndarray
    """(k,) the share of each class's logit that the marked concepts account for."""

    @property
    def margin(self) -> float:
        """The mean margin that the corrected logits are presumed to deserve on new images."""
        return _MARGIN * float(1 - self.reliance.mean())


def correct_logits(data: TrainingSet, logits: np.ndarray) -> CorrectedLogits:
    """``logits`` (n, k) are the black box's on the training rows, on any scale.

    Its skill cannot be measured on rows that it has memorised, so it is presumed to be a good
    model. A class's logit counts for less, the more of it has to be corrected.
    """
    y, stats = data.y, data.stats
    outputs = read_outputs(logits, y)
    pull = data.eraser.pull(outputs.centred)
    seen = (stats.gaps * pull).sum(axis=1)
    reliance = outputs.share(seen, np.arange(data.k))
    pull *= np.clip(reliance * outputs.gaps / seen.clip(1e-12), 1, _MOST_STRETCH)[:, None]

    trust = (1 - reliance.clip(max=0.99)) / (1 + _CORRECTION_VARIANCE * reliance**2)
    scale = 1 / max(mean_margin(outputs.centred), 1e-12)
    if outputs.memorised < 1:
        scale *= data.temperature(scale * outputs.centred, _MARGIN)
    else:
        scale *= _MARGIN
    prior = np.log(data.counts / data.counts.mean())
    own = LinearRepair(np.zeros_like(pull), -trust * (prior - prior.mean()), trust * scale)
    midway = ((stats.means - stats.gaps / 2) * pull).sum(axis=1)
    return CorrectedLogits(
        own, LinearRepair(-own.kept(pull.T).T, own.kept(midway[None])[0]), reliance
    )
