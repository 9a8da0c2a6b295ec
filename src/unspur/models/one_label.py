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
            return own - logsumexp(np.delete(outputs, self.index, 1), axis=1, keepdims=True)
        return own

    def replace_row(self, whole: Layer, two_classes: Layer) -> Layer:
        """``whole``, with the label's row taken from a layer for the rest and the label."""
        weight, bias = whole.weight.copy(), None if whole.bias is None else whole.bias.copy()
        weight[self.index] = two_classes.weight[1] - two_classes.weight[0]
        if bias is not None and two_classes.bias is not None:
            bias[self.index] = two_classes.bias[1] - two_classes.bias[0]
        return Layer(weight, bias)
