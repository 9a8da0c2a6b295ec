"""8-bit convolutions for an OpenVINO graph of a ResNet or its like.

Each activation gets one scale, from its range on some pictures, and each output channel of a
weight gets its own. First, channels are brought to similar ranges by scales that fold into the
convolutions on both sides (Nagel et al. 2019). The mean error of rounding a weight goes into its
bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unspur.encode.int8.graph import op, ov
from unspur.encode.int8.queue import Queue, cpu_settings

_SCALE_PASSES = ("Relu", "MaxPool", "Add")  # f(s * x) == s * f(x) for a positive s
_HEADROOM = 1.3  # over the largest value seen, for pictures that were not
_LEAST_SHARE = 0.01  # of the largest channel: a quieter one is not amplified further


@dataclass
class _Convolution:
    node: Any
    adds_bias: Any
    weight: np.ndarray  # (out, in, h, w)
    bias: np.ndarray  # (out,)

    @property
    def source(self) -> str:
        return str(self.node.input_value(0).get_node().get_friendly_name())


def suits(graph: ov.Model) -> bool:
    """Whether the work is in plain convolutions. Depthwise ones gain little and lose much."""
    kinds = [node.get_type_name() for node in graph.get_ops()]
    return "GroupConvolution" not in kinds and len(_convolutions(graph)) > kinds.count("MatMul") + 4


def ranges(graph: ov.Model, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The (3, c) least, greatest and mean value of each channel that enters a convolution."""
    graph = graph.clone()
    sources = {one.source: one.node.input_value(0) for one in _convolutions(graph).values()}
    reductions = (op.reduce_min, op.reduce_max, op.reduce_mean)
    outputs = [
        op.unsqueeze(op.concat([reduce(x, [2, 3]) for reduce in reductions], 0), 0)
        for x in sources.values()
    ]
    watched = ov.Model(outputs, graph.get_parameters())
    found = Queue(ov.Core().compile_model(watched, "CPU", cpu_settings()))(inputs, outputs=None)
    return {
        name: np.stack([values[:, 0].min(0), values[:, 1].max(0), values[:, 2].mean(0)])
        for name, values in zip(sources, found, strict=True)
    }


def quantised(graph: ov.Model, seen: dict[str, np.ndarray], *, unrounded: int) -> ov.Model:
    """A copy in 8 bits, but for the convolutions that read the first ``unrounded`` activations.

    Those hold faint detail on top of large offsets, most of all in grey, flat pictures.
    """
    graph, seen = graph.clone(), dict(seen)
    convolutions = _convolutions(graph)
    _equalise(graph, convolutions, seen)
    for source in list(seen)[unrounded:]:
        readers = [one for one in convolutions.values() if one.source == source]
        lowest, highest, mean = seen[source]
        _round_activation(readers[0].node.input_value(0), lowest.min(), highest.max())
        for one in readers:
            step = np.abs(one.weight).max((1, 2, 3), keepdims=True).clip(1e-12) / 127
            levels = np.rint(one.weight / step)
            one.bias = one.bias + (one.weight - levels * step).sum((2, 3)) @ mean
            stored = op.convert(op.constant(levels.astype(np.int8)), np.float32) * _f32(step)
            one.node.input(1).replace_source_output(stored.output(0))
    for one in convolutions.values():
        if one.node.input_value(1).get_node().get_type_name() == "Constant":
            one.node.input(1).replace_source_output(_f32(one.weight).output(0))
        one.adds_bias.input(1).replace_source_output(_f32(one.bias[None, :, None, None]).output(0))
    graph.validate_nodes_and_infer_types()
    return graph


def _convolutions(graph: ov.Model) -> dict[str, _Convolution]:
    """Those with stored weights and a stored bias, into which batch normalisation has folded."""
    found = {}
    for node in graph.get_ordered_ops():
        readers = [reader.get_node() for reader in node.output(0).get_target_inputs()]
        if node.get_type_name() != "Convolution" or [r.get_type_name() for r in readers] != ["Add"]:
            continue
        weight, bias = (one.input_value(1).get_node() for one in (node, readers[0]))
        if weight.get_type_name() == bias.get_type_name() == "Constant":
            weight, bias = (np.array(one.get_data(), np.float32) for one in (weight, bias))
            if weight.ndim == 4 and bias.shape == (1, len(weight), 1, 1):
                name = node.get_friendly_name()
                found[name] = _Convolution(node, readers[0], weight, bias.ravel())
    return found


def _equalise(
    graph: ov.Model, convolutions: dict[str, _Convolution], seen: dict[str, np.ndarray]
) -> None:
    """Share each channel's range equally between the activations and the weights that read it."""
    nodes = {node.get_friendly_name(): node for node in graph.get_ordered_ops()}
    biases = {one.adds_bias.get_friendly_name() for one in convolutions.values()}
    # Values that are added up, as along a ResNet's stage, must have the same scales.
    groups: dict[str, list[str]] = {}
    for name, node in nodes.items():
        groups[name] = [name]
        if node.get_type_name() in _SCALE_PASSES:
            for value in node.input_values()[: 1 if name in biases else None]:
                joined = sorted({*groups[name], *groups[value.get_node().get_friendly_name()]})
                groups |= dict.fromkeys(joined, joined)
    for group in {group[0]: group for group in groups.values()}.values():
        writers = [convolutions[name] for name in group if name in convolutions]
        readers = [one for one in convolutions.values() if one.source in group]
        passing = [name for name in group if nodes[name].get_type_name() in _SCALE_PASSES]
        if not writers or not readers or len(writers) + len(passing) < len(group):
            continue
        sources = sorted({one.source for one in readers})
        peaks = np.max([_shares(np.abs(seen[name][:2]).max(0)) for name in sources], axis=0)
        powers = [np.square(one.weight).mean((0, 2, 3)) for one in readers]
        weights = _shares(np.sqrt(np.mean([p / (p.mean() + 1e-30) for p in powers], axis=0)))
        scale = np.sqrt(peaks / weights)
        scale /= scale.max()
        for one in writers:
            one.weight, one.bias = one.weight / scale[:, None, None, None], one.bias / scale
        for one in readers:
            one.weight = one.weight * scale[:, None, None]
        seen |= {name: seen[name] / scale for name in sources}
        inside = {*group, *(one.node.get_friendly_name() for one in readers)}
        for name in group:
            for reader in nodes[name].output(0).get_target_inputs():
                if reader.get_node().get_friendly_name() not in inside:
                    restored = nodes[name] * _f32(scale[None, :, None, None])
                    reader.replace_source_output(restored.output(0))


def _round_activation(value: Any, lowest: float, highest: float) -> None:
    readers = list(value.get_target_inputs())
    top = max(highest, -lowest, 1e-6) * _HEADROOM
    limits = _f32(0 if lowest >= 0 else -top * 128 / 127), _f32(top)
    rounded = op.fake_quantize(value, *limits, *limits, 256)
    for reader in readers:
        reader.replace_source_output(rounded.output(0))


def _shares(values: np.ndarray) -> np.ndarray:
    return np.maximum(values / (values.max() + 1e-30), _LEAST_SHARE)


def _f32(values: Any) -> Any:
    return op.constant(np.asarray(values, np.float32))
