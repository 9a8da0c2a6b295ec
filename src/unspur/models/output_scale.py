"""Whether a model's outputs are logits or probabilities. A run decides it once, and stores it."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from unspur.data.outputs import EXTREME, clamp_extremes, from_one_column, probability_unit
from unspur.errors import InputError

_LARGEST_ZERO = 0.005  # what rounds to 0.00
_TINY = 1e-37  # its logarithm is finite in single precision


@dataclass(frozen=True)
class OutputScale:
    form: Literal["logits", "probabilities", "sigmoids"]
    """``sigmoids`` have been through a sigmoid each, and become the logits that they were."""
    unit: int = 1
    """100 for percentages."""
    floor: float = _TINY
    """What stands in for a probability of zero, or for a logit of minus infinity or -1e9."""
    ceiling: float = 1e4
    """What stands in for a logit far larger than any other."""

    @property
    def bound(self) -> float:
        """The size from which a logit stands for infinity."""
        return EXTREME * max(-self.floor, self.ceiling)

    @classmethod
    def judge(cls, outputs: np.ndarray) -> Self:
        """From a model's (n, k) outputs on many images. One output is the second class's."""
        if outputs.shape[1] == 1:
            shares = from_one_column(outputs[:, 0])
            unit = 1
        else:
            unit = probability_unit(outputs) or 0
            shares = outputs / unit if unit else None
        if shares is None:
            is_usual = clamp_extremes(outputs.astype(np.float64)) == outputs
            lowest = outputs.min(where=is_usual, initial=0)
            highest = outputs.max(where=is_usual, initial=0)
            return cls("logits", floor=float(lowest) - 1, ceiling=float(highest) + 1)
        smallest = shares.min(where=shares > 0, initial=2 * _LARGEST_ZERO)
        return cls("probabilities", int(unit), max(float(smallest) / 2, _TINY))

    @classmethod
    def behind_layer(cls, outputs: np.ndarray, logits: np.ndarray) -> Self:
        """From a model's (n, k) outputs and the (n, k) ``logits`` of its last layer."""
        from scipy.special import expit, softmax

        if np.allclose(outputs, expit(logits), atol=1e-4):
            return cls("sigmoids")
        if np.allclose(outputs, softmax(logits, axis=1), atol=1e-4):
            return cls("probabilities")
        return cls("logits", floor=-1e4)

    def to_logits(self, outputs: np.ndarray) -> np.ndarray:
        """(n, k) logits; (n, 2) from one output. `standalone.AsLogits` does the same in PyTorch."""
        values = outputs.astype(np.float64)
        is_single = outputs.shape[1] == 1
        if self.form == "logits":
            values = np.where(values < -self.bound, self.floor, values)
            values = np.where(values > self.bound, self.ceiling, values)
            return np.hstack([np.zeros_like(values), values]) if is_single else values
        values /= self.unit
        if values.size and (values.min() < -1e-4 or values.max() > 1 + 1e-4):
            raise InputError(
                "The model gave probabilities for the training images, but here its outputs run "
                f"from {outputs.min():g} to {outputs.max():g}. Make it return probabilities for "
                "every image, and run `unspur find` again."
            )
        if is_single:
            values = np.hstack([1 - values, values])
        values = np.where(values > 0, values, self.floor)
        return np.log(values / values.sum(axis=1, keepdims=True))
