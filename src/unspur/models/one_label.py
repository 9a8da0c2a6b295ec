"""One of a model's outputs as a classifier of its own: that label against the rest."""

from dataclasses import dataclass

import numpy as np

from unspur.errors import InputError
from unspur.models.network import Layer


@dataclass(frozen=True)
class OneLabel:
    """Output ``index`` of ``count``, which are a sigmoid's logits each or one ``softmax``'s."""

    index: int
    count: int
    softmax: bool

    def select(self, outputs: np.ndarray, *, are_logits: bool) -> np.ndarray:
        """(n, 1) the label's probability or its log odds, from all (n, count) outputs."""
        from scipy.special import logsumexp

        if outputs.shape[1] != self.count:
            raise InputError(
                f"The model has {outputs.shape[1]} outputs and {self.count} names for them. Name "
                "each, in the model's order, with --model-classes."
            )
        own = outputs[:, [self.index]]
        if self.softmax and are_logits:
            others = np.delete(outputs, self.index, axis=1)
            return own - logsumexp(others, axis=1, keepdims=True)
        return own

    def replace_row(self, whole: Layer, two_classes: Layer) -> Layer:
        """``whole``, with the label's row taken from a layer for the rest and the label."""
        weight = whole.weight.copy()
        rest_row, label_row = two_classes.weight
        weight[self.index] = label_row - rest_row
        bias = None if whole.bias is None else whole.bias.copy()
        if bias is not None and two_classes.bias is not None:
            rest_bias, label_bias = two_classes.bias
            bias[self.index] = label_bias - rest_bias
        return Layer(weight, bias)
