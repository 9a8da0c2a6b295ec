"""8-bit convolutions for an OpenVINO graph of a ResNet or its like.

Each activation gets one scale, from its range on some pictures, and each output channel of a
weight gets its own. First, channels are brought to similar ranges by scales that fold into the
convolutions on both sides (Nagel et al. 2019). The mean error of rounding a weight goes into its
bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unspur.encode.int8.ops import Node, constant, core, op, ov
from unspur.encode.int8.quantiser import round_activation, round_weight
from unspur.encode.int8.queue import Queue, cpu_settings

_SCALE_PASSES = ("Relu", "MaxPool", "Add")  # f(s * x) == s * f(x) for a positive s
_HEADROOM = 1.3  # over the largest value seen, for pictures that were not
_LEAST_SHARE = 0.01  # of the largest channel: a quieter one is not amplified further


class Range(NamedTuple):
    """The values that each of an activation's channels took, as ``(c,)`` arrays."""

    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray

    @property
    def peak(self) -> np.ndarray:
        return np.maximum(np.abs(self.lowest), np.abs(self.highest))

    def divided(self, scale: np.ndarray) -> "Range":
        return Range(self.lowest / scale, self.highest / scale, self.mean / scale)


@dataclass
class _Convolution:
    node: Node
    adds_bias: Node
    weight: np.ndarray  # (out, in, h, w)
    bias: np.ndarray  # (out,)

    @property
    def source(self) -> str:
        """The name of the activation that it reads."""
        return _name(self.node.input_value(0).get_node())


def suits(graph: ov.Model) -> bool:
    """Whether the work is in plain convolutions. Depthwise ones gain little and lose much."""
    kinds = [node.get_type_name() for node in graph.get_ops()]
    return "GroupConvolution" not in kinds and len(_convolutions(graph)) > kinds.count("MatMul") + 4


def ranges(graph: ov.Model, inputs: Sequence[np.ndarray]) -> dict[str, Range]:
    """The range on ``inputs`` of each activation that enters a convolution, first to last."""
    graph = graph.clone()
    sources = {one.source: one.node.input_value(0) for one in _convolutions(graph).values()}
    outputs = []
    for x in sources.values():
        summaries = [op.reduce_min(x, [2, 3]), op.reduce_max(x, [2, 3]), op.reduce_mean(x, [2, 3])]
        outputs.append(op.unsqueeze(op.concat(summaries, 0), 0))
    watched = ov.Model(outputs, graph.get_parameters())
    run = Queue(core.compile_model(watched, "CPU", cpu_settings()))
    seen = {}
    for name, by_picture in zip(sources, run(inputs, outputs=None), strict=True):
        lowest, highest, mean = by_picture.swapaxes(0, 1)
        seen[name] = Range(lowest.min(0), highest.max(0), mean.mean(0))
    return seen


def quantised(graph: ov.Model, seen: dict[str, Range], *, unrounded: int) -> ov.Model:
    """A copy in 8 bits, but for the convolutions that read the first ``unrounded`` activations.

    Those hold faint detail on top of large offsets, most of all in grey, flat pictures.
    """
    graph = graph.clone()
    convolutions = _convolutions(graph)
    seen = _equalise(graph, convolutions, seen)
    for source in list(seen)[unrounded:]:
        readers = [one for one in convolutions.values() if one.source == source]
        _round_in_place(readers[0].node.input_value(0), seen[source])
        for one in readers:
            rounded = round_weight(one.weight)
            error = one.weight - rounded.levels * rounded.step
            one.bias = one.bias + error.sum((2, 3)) @ seen[source].mean
            _set_operand(one.node, rounded.node())
    for one in convolutions.values():
        if _operand(one.node).get_type_name() == "Constant":  # it was not rounded
            _set_operand(one.node, constant(one.weight))
        _set_operand(one.adds_bias, constant(one.bias[None, :, None, None]))
    graph.validate_nodes_and_infer_types()
    return graph


def _convolutions(graph: ov.Model) -> dict[str, _Convolution]:
    """Those with stored weights and a stored bias, into which batch normalisation has folded."""
    found = {}
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "Convolution":
            continue
        readers = [reader.get_node() for reader in node.output(0).get_target_inputs()]
        if [reader.get_type_name() for reader in readers] != ["Add"]:
            continue
        [adds_bias] = readers
        if any(_operand(one).get_type_name() != "Constant" for one in (node, adds_bias)):
            continue
        weight = np.array(_operand(node).get_data(), np.float32)
        bias = np.array(_operand(adds_bias).get_data(), np.float32)
        if weight.ndim == 4 and bias.shape == (1, len(weight), 1, 1):
            found[_name(node)] = _Convolution(node, adds_bias, weight, bias.ravel())
    return found


def _equalise(
    graph: ov.Model, convolutions: dict[str, _Convolution], seen: dict[str, Range]
) -> dict[str, Range]:
    """Share each channel's range equally between the activations and the weights that read it.

    Changes ``graph`` and ``convolutions``, and returns the activations' new ranges.
    """
    seen = dict(seen)
    nodes = {_name(node): node for node in graph.get_ordered_ops()}
    for group in _scaled_together(nodes, convolutions):
        writers = [convolutions[name] for name in group if name in convolutions]
        readers = [one for one in convolutions.values() if one.source in group]
        passing = [name for name in group if nodes[name].get_type_name() in _SCALE_PASSES]
        if not writers or not readers or len(writers) + len(passing) < len(group):
            continue
        sources = sorted({one.source for one in readers})
        scale = _balancing_scale([seen[name] for name in sources], readers)
        for one in writers:
            one.weight = one.weight / scale[:, None, None, None]
            one.bias = one.bias / scale
        for one in readers:
            one.weight = one.weight * scale[:, None, None]
        for name in sources:
            seen[name] = seen[name].divided(scale)

        # Any other reader, such as the pooling before the head, gets the values that it had.
        inside = {*group, *(_name(one.node) for one in readers)}
        for name in group:
            for reader in nodes[name].output(0).get_target_inputs():
                if _name(reader.get_node()) not in inside:
                    restored = nodes[name] * constant(scale[None, :, None, None])
                    reader.replace_source_output(restored.output(0))
    return seen


def _scaled_together(
    nodes: dict[str, Node], convolutions: dict[str, _Convolution]
) -> list[list[str]]:
    """Groups of values that need the same scales, as those added up along a ResNet's stage do."""
    biases = {_name(one.adds_bias) for one in convolutions.values()}
    group_of: dict[str, list[str]] = {}
    for name, node in nodes.items():
        group_of[name] = [name]
        if node.get_type_name() not in _SCALE_PASSES:
            continue
        inputs = node.input_values()[:1] if name in biases else node.input_values()
        for value in inputs:
            joined = sorted({*group_of[name], *group_of[_name(value.get_node())]})
            group_of |= dict.fromkeys(joined, joined)
    distinct = {tuple(group): group for group in group_of.values()}
    return list(distinct.values())


def _balancing_scale(activations: list[Range], readers: list[_Convolution]) -> np.ndarray:
    """``(c,)``: what to divide each channel of the activations by."""
    peaks = np.max([_shares(activation.peak) for activation in activations], axis=0)
    powers = [np.square(one.weight).mean((0, 2, 3)) for one in readers]
    mean_power = np.mean([power / (power.mean() + 1e-30) for power in powers], axis=0)
    scale = np.sqrt(peaks / _shares(np.sqrt(mean_power)))
    return scale / scale.max()


def _round_in_place(activation: Any, seen: Range) -> None:
    """Make every reader of ``activation`` read it in 8 bits."""
    readers = list(activation.get_target_inputs())
    lowest = seen.lowest.min()
    top = max(seen.highest.max(), -lowest, 1e-6) * _HEADROOM
    bottom = 0 if lowest >= 0 else -top * 128 / 127
    rounded = round_activation(activation, bottom, top)
    for reader in readers:
        reader.replace_source_output(rounded.output(0))


def _shares(values: np.ndarray) -> np.ndarray:
    return np.maximum(values / (values.max() + 1e-30), _LEAST_SHARE)


def _name(node: Node) -> str:
    return str(node.get_friendly_name())


def _operand(node: Node) -> Node:
    """A convolution's weight, or the bias that an addition adds."""
    return node.input_value(1).get_node()


def _set_operand(node: Node, operand: Node) -> None:
    node.input(1).replace_source_output(operand.output(0))
