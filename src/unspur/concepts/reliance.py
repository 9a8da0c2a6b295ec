"""Whether a model leans on a concept, read from its outputs on labelled rows.

Between classes a concept and the real evidence rise together. Inside a class only the concept
varies, so if the logits follow it there, the model is using it. That slope, carried across the gap
in the concept between classes, is the share of the model's own gap that the concept accounts for.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.moments import class_gaps, class_means

_MEMORISED = (0.92, 0.97)  # accuracy
_MOST_SEPARATION = 3.5  # in deviations; about 96% accuracy on two classes
_MOST_DAMPING = 4.0
_CEILING, _KNEE = 0.6, 0.2


@dataclass(frozen=True)
class Outputs:
    """A model's logits on labelled rows."""

    centred: np.ndarray  # (n, k) each row less its mean
    gaps: np.ndarray  # (k,) how much higher a class's logit is on its own rows than on the others'
    around: np.ndarray  # (n, k) less their class's mean
    separation: np.ndarray  # (k,) the gaps, in deviations inside a class
    memorised: float  # from 0 to 1

    def share(self, gap: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The share of the gap in each of ``classes`` that is owed to what made ``gap`` here.

        Memorised rows all get much the same logits, whatever they show, so they understate it.
        The figure is then scaled by how much cleaner they are than a good model's on new images,
        and bent toward the 0.6 at which models that lean wholly on a shortcut are found.
        """
        share = np.clip(gap / self.gaps[classes], 0, 1)
        damping = np.clip(self.separation / _MOST_SEPARATION, 1, _MOST_DAMPING)
        bent = np.maximum(share, -_CEILING * np.expm1(-share * damping[classes] / _KNEE))
        return share + self.memorised * (bent - share)


def read_outputs(logits: np.ndarray, y: np.ndarray) -> Outputs:
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=np.float32)
    means = class_means(centred, y, logits.shape[1])
    memorised = float(np.interp((logits.argmax(axis=1) == y).mean(), _MEMORISED, (0, 1)))
    gaps, around = np.diag(class_gaps(means)).clip(1e-12), centred - means[y]
    return Outputs(centred, gaps, around, gaps / around.std(axis=0).clip(1e-12), memorised)
