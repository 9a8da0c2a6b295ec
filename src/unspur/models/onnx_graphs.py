"""Finding the scores, the final layer and the feature maps in an ONNX graph."""

import copy
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from unspur.errors import InputError
from unspur.models.network import MAP_CELLS

_RESHAPES = {"Identity", "Flatten", "Reshape", "Squeeze"}
_ENDINGS = {"Softmax", "LogSoftmax", "Sigmoid", *_RESHAPES}
_CHOICES = {"ArgMax", "TopK", "ReduceMax", "Greater", "GreaterOrEqual", "Round"}
_LOOKUPS = {"Cast", "Unsqueeze", "Gather", "ArrayFeatureExtractor", "LabelEncoder", *_RESHAPES}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_USUAL_SIDE = 224  # assumed of a graph that takes any size, only to choose among its layers


@dataclass(frozen=True)
class Head:
    """Where the final layer is in the graph. ``weight`` and ``bias`` name initializers."""

    features: str
    weight: str
    bias: str | None
    transposed: bool  # stored as (d, k)


def score_tensor(graph: onnx.GraphProto) -> str:
    """The name of the tensor with a score for each class.

    It is the first output that is neither the chosen label nor, by its name, an embedding. Where
    there is only the label, it is what the label was chosen from.
    """
    made_by = {name: node for node in graph.node for name in node.output}

    def chosen_from(name: str) -> str | None:
        if (node := made_by.get(name)) is None:
            return None
        if node.op_type in _CHOICES:
            return str(node.input[0])
        sources = node.input if node.op_type in _LOOKUPS else []
        sources = sources[:1] if node.op_type in _RESHAPES else sources
        return next(filter(None, map(chosen_from, sources)), None)

    scores, before_labels = [], []
    for output in graph.output:
        node = made_by.get(output.name)
        if node is not None and node.op_type == "ZipMap":
            scores.append(node.input[0])
        elif source := chosen_from(output.name):
            before_labels.append(source)
        elif output.type.tensor_type.elem_type in _FLOATS:
            scores.append(output.name)
    ranked = sorted(scores + before_labels, key=lambda name: bool(re.match("feat|embed", name)))
    if not ranked:
        raise InputError("The graph gives no scores. Export it with its logits as an output.")
    return str(ranked[0])


def with_outputs(model: onnx.ModelProto, names: Iterable[str | None]) -> onnx.ModelProto:
    """A copy whose outputs are these tensors."""
    known = {output.name: output for output in model.graph.output}
    tapped = copy.deepcopy(model)
    del tapped.graph.output[:]
    for name in dict.fromkeys(filter(None, names)):
        tapped.graph.output.append(known.get(name) or onnx.ValueInfoProto(name=name))
    return tapped


def find_map(model: onnx.ModelProto) -> tuple[str | None, float]:
    """A CNN's (n, c, h, w) tensor at the end of its last fine stage, and a picture's operations."""
    sized = copy.deepcopy(model)
    stored = {tensor.name: tuple(tensor.dims) for tensor in sized.graph.initializer}
    for value in sized.graph.input:
        for axis, dim in enumerate(
            [] if value.name in stored else value.type.tensor_type.shape.dim
        ):
            dim.dim_value = dim.dim_value or (_USUAL_SIDE if axis else 1)
    del sized.graph.value_info[:]
    try:
        inferred = onnx.shape_inference.infer_shapes(sized, data_prop=True).graph.value_info
    except onnx.shape_inference.InferenceError:  # the runtime may run it all the same
        return None, 0.0
    shapes = {v.name: [dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in inferred}
    operations, stages = 0.0, {}
    for node in sized.graph.node:
        shape = shapes.get(node.output[0], [])
        weight = stored.get(node.input[1], ()) if len(node.input) > 1 else ()
        if node.op_type in ("Conv", "MatMul") and weight:
            products = math.prod(weight[1:]) if node.op_type == "Conv" else weight[0]
            operations += 2 * math.prod(shape[1:]) * products
        source = shapes.get(node.input[0], []) if node.input else []
        # A stage ends with what the next one shrinks; its shortcut reads that last.
        if node.op_type in ("Conv", "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean"):
            shrinks = shape[2:] != source[2:] and (
                node.op_type == "Conv" or shape[1:2] == source[1:2]
            )
            if len(source) == 4 and source[1] > 3 and shrinks:
                stages[min(source[2:])] = node.input[0]
    sides = [side for side in stages if side > 1]
    if not sides:  # as in a transformer, whose tokens are not laid out as a map
        return None, operations
    return stages[min((s for s in sides if s >= MAP_CELLS), default=max(sides))], operations


def find_head(graph: onnx.GraphProto, scores: str) -> Head | None:
    """Walk back from ``scores`` to a Gemm, or a MatMul and Add, with its own weights."""
    made_by = {name: node for node in graph.node for name in node.output}
    reads = [name for node in graph.node for name in node.input]
    own = {t.name: tuple(t.dims) for t in graph.initializer if reads.count(t.name) == 1}
    node = made_by.get(scores)
    while node is not None and node.op_type in _ENDINGS:
        node = made_by.get(node.input[0])
    bias = None
    if node is not None and node.op_type == "Add":
        other, bias = sorted(node.input, key=lambda name: name in own)
        node = made_by.get(other)
    if node is None or node.op_type not in ("Gemm", "MatMul"):
        return None
    options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if len(node.input) > 2 and node.input[2]:
        if bias:
            return None
        bias = node.input[2]
    shape, transposed = own.get(node.input[1], ()), not options.get("transB", 0)
    if len(shape) != 2 or options.get("transA") or options.get("alpha", 1) != 1:
        return None
    outputs = shape[1] if transposed else shape[0]
    if bias and (bias not in own or np.prod(own[bias]) != outputs or options.get("beta", 1) != 1):
        return None
    return Head(node.input[0], node.input[1], bias, transposed)
