"""Finding the scores and the final layer in an ONNX graph, and counting its work."""

import copy
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper

from unspur.errors import InputError

_RESHAPES = {"Identity", "Flatten", "Reshape", "Squeeze"}
_ENDINGS = {"Softmax", "LogSoftmax", "Sigmoid", *_RESHAPES}
_CHOICES = {"ArgMax", "TopK", "ReduceMax", "Greater", "GreaterOrEqual", "Round"}
_LOOKUPS = {"Cast", "Unsqueeze", "Gather", "ArrayFeatureExtractor", "LabelEncoder", *_RESHAPES}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_USUAL_SIDE = 224  # assumed of a graph that takes any size, only to estimate its work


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
    made_by = _producers(graph)

    def chosen_from(name: str) -> str | None:
        node = made_by.get(name)
        if node is None:
            return None
        if node.op_type in _CHOICES:
            return str(node.input[0])
        if node.op_type not in _LOOKUPS:
            return None
        sources = node.input[:1] if node.op_type in _RESHAPES else node.input
        return next(filter(None, map(chosen_from, sources)), None)

    scores = []
    before_labels = []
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


def _shapes_for_one_picture(model: onnx.ModelProto) -> dict[str, list[int]]:
    """The shape of each inner tensor."""
    sized = copy.deepcopy(model)
    stored = {tensor.name for tensor in sized.graph.initializer}
    for value in sized.graph.input:
        if value.name in stored:
            continue
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.dim_value:
                dim.dim_value = 1 if axis == 0 else _USUAL_SIDE
    del sized.graph.value_info[:]
    inferred = onnx.shape_inference.infer_shapes(sized, data_prop=True)
    return {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in inferred.graph.value_info
    }


def count_operations(model: onnx.ModelProto) -> float:
    """Of one picture's pass, or 0 where they cannot be counted."""
    try:
        shapes = _shapes_for_one_picture(model)
    except onnx.shape_inference.InferenceError:  # the runtime may run it all the same
        return 0.0
    graph = model.graph
    stored = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    operations = 0.0
    for node in graph.node:
        weight_shape = stored.get(node.input[1]) if node.op_type in ("Conv", "MatMul") else None
        if not weight_shape:
            continue
        outputs = math.prod(shapes.get(node.output[0], [])[1:])
        products_each = math.prod(weight_shape[1:]) if node.op_type == "Conv" else weight_shape[0]
        operations += 2 * outputs * products_each
    return operations


def find_head(graph: onnx.GraphProto, scores: str) -> Head | None:
    """Walk back from ``scores`` to a Gemm, or a MatMul and Add, with weights of its own."""
    made_by = _producers(graph)
    reads = Counter(name for node in graph.node for name in node.input)
    unshared = {
        tensor.name: tuple(tensor.dims) for tensor in graph.initializer if reads[tensor.name] == 1
    }
    node = made_by.get(scores)
    while node is not None and node.op_type in _ENDINGS:
        node = made_by.get(node.input[0])
    bias = None
    if node is not None and node.op_type == "Add":
        product, bias = sorted(node.input, key=lambda name: name in unshared)
        node = made_by.get(product)
    if node is None or node.op_type not in ("Gemm", "MatMul"):
        return None

    features, weight, *rest = node.input
    if any(rest):  # a Gemm's own bias
        if bias:
            return None
        [bias] = rest
    options = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    shape = unshared.get(weight, ())
    if len(shape) != 2 or options.get("transA") or options.get("alpha", 1) != 1:
        return None
    transposed = not options.get("transB", 0)
    outputs = shape[1] if transposed else shape[0]
    if bias:
        has_one_each = bias in unshared and math.prod(unshared[bias]) == outputs
        if not has_one_each or options.get("beta", 1) != 1:
            return None
    return Head(features, weight, bias, transposed)


def _producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The node that makes each tensor."""
    return {name: node for node in graph.node for name in node.output}
