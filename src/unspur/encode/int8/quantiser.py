"""Rounding weights and activations to 8 bits, for the encoder and for the user's model."""

from dataclasses import dataclass

import numpy as np

from unspur.encode import hardware
from unspur.encode.int8.ops import Node, constant, op, reshape

_GELU_FLOOR = 0.17  # no kind of GELU goes below minus this


@dataclass(frozen=True)
class RoundedWeight:
    """A convolution's weight as ``levels * step``, with one step for each output channel."""

    levels: np.ndarray  # (out, in, h, w), whole numbers from -127 to 127
    step: np.ndarray  # (out, 1, 1, 1)

    def node(self) -> Node:
        """The form in which OpenVINO knows a weight to be 8 bits wide."""
        stored = op.constant(self.levels.astype(np.int8))
        return op.convert(stored, np.float32) * constant(self.step)


@dataclass(frozen=True)
class RoundedTokens:
    """Tokens ``(1, n, width)`` as ``(levels - zero) * step``, with one step for each token."""

    levels: Node  # whole numbers from 0 to 255
    step: Node
    zero: Node


def round_weight(weight: np.ndarray) -> RoundedWeight:
    """``weight`` is ``(out, in, h, w)``."""
    largest = np.abs(weight).max((1, 2, 3), keepdims=True)
    if not hardware.has_vnni() and weight.shape[1] > 1:
        # The products of two neighbouring inputs must fit into 16 bits together.
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        largest = np.maximum(largest, np.abs(pairs).max((1, 2, 3), keepdims=True))
    step = largest.clip(1e-12) / 127
    return RoundedWeight(np.rint(weight / step), step)


def round_activation(x: Node, lowest: float, highest: float) -> Node:
    """``x`` at the nearest of 256 even levels from ``lowest`` to ``highest``."""
    low = constant(lowest)
    high = constant(highest)
    return op.fake_quantize(x, low, high, low, high, 256)


def round_tokens(x: Node, *, after_gelu: bool = False) -> RoundedTokens:
    """Each token's range is taken as it passes, so an unfamiliar picture is never clipped.

    Zero is a whole number, because most of what a GELU gives is zero and errors there add up.
    """
    if after_gelu:
        span = op.reduce_max(x, [2], True) + constant(_GELU_FLOOR + 1e-3)
        step = span * constant(1 / 254)
        zero = op.ceiling(constant(_GELU_FLOOR) / step)
    else:
        largest = op.reduce_max(op.absolute(x), [2], True) + constant(1e-6)
        step = largest * constant(1 / 127)
        zero = constant(128)
    return RoundedTokens(round_activation(x / step + zero, 0, 255), step, zero)


def rounded_linear(tokens: RoundedTokens, weight: np.ndarray, bias: np.ndarray) -> Node:
    """A linear layer in 8 bits, as a 1 x 1 convolution, which is twice as fast on AVX2 alone."""
    count = tokens.levels.shape[1]
    rounded = round_weight(weight[..., None, None])
    channels_first = op.transpose(reshape(tokens.levels, 1, count, 1, -1), [0, 3, 1, 2])
    product = op.convolution(channels_first, rounded.node(), [1, 1], [0, 0], [0, 0], [1, 1])
    product = reshape(op.transpose(product, [0, 2, 3, 1]), 1, count, -1)
    row_sums = rounded.levels.sum((1, 2, 3)) * rounded.step.ravel()
    return (product - tokens.zero * constant(row_sums)) * tokens.step + constant(bias)
