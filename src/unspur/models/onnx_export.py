"""Writing a `Portable` as one ONNX graph."""

import contextlib
import copy
import io
import json
import logging
import warnings

import numpy as np
import onnx
import torch
from onnx import compose, version_converter
from torch import Tensor, nn

from unspur.errors import InputError
from unspur.models.network import first_line
from unspur.models.onnx_graphs import score_tensor, with_outputs
from unspur.models.onnx_network import open_session
from unspur.models.portable import Portable

_OPSET = 18
_FLOAT = onnx.TensorProto.FLOAT


def as_graph(portable: Portable) -> onnx.ModelProto:
    """The graph, with the portable's metadata as JSON values."""
    graph = _from_module(portable.module, portable.examples)
    if portable.user_graph is not None:
        graph = _fed_by(graph, "model_scores", portable.user_graph)
    known = {key: value for key, value in portable.metadata.items() if value is not None}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in known.items()})
    return graph


def _from_module(module: nn.Module, examples: dict[str, Tensor]) -> onnx.ModelProto:
    """One graph from the named inputs to ``logits``, checked on ``examples``; any batch size."""
    inputs = tuple(examples.values())
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            torch.no_grad(),  # attention with a learned bias cannot be exported with gradients
        ):
            program = torch.onnx.export(
                module.eval(),
                inputs,
                input_names=list(examples),
                output_names=["logits"],
                dynamic_shapes=shapes.dynamic_shapes(module, inputs),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise InputError(
            f"PyTorch cannot write this model as ONNX ({first_line(cause)}). In Python, "
            "run.module() gives it as an nn.Module."
        ) from error
    finally:
        chatter.setLevel(level)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "n"
    del model.graph.value_info[:]
    with torch.no_grad():
        expected = module(*inputs).numpy()
    feed = {name: tensor.numpy() for name, tensor in examples.items()}
    [found] = open_session(model).run(["logits"], feed)
    if not np.allclose(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise InputError(
            "The ONNX graph disagrees with the model, so it was not written. In Python, "
            "run.module() gives the model as an nn.Module."
        )
    return model


def _fed_by(graph: onnx.ModelProto, name: str, own: onnx.ModelProto) -> onnx.ModelProto:
    """``graph``, with its input ``name`` computed by ``own`` from an input ``model_pixels``."""
    own = _giving_scores(own)
    newest = max(_opset(graph), _opset(own))
    try:
        graph = _in_opset(graph, newest)
        own = compose.add_prefix(_in_opset(own, newest), "model/")
        graph.ir_version = own.ir_version = max(graph.ir_version, own.ir_version)
        del own.metadata_props[:]
        merged = compose.merge_models(own, graph, [(own.graph.output[0].name, name)])
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"Your graph cannot be joined to the repair ({first_line(error)}). Export it again "
            f"with opset {_OPSET}, or use `--method last-layer`."
        ) from error
    constants = {tensor.name for tensor in own.graph.initializer}
    image = next(value.name for value in own.graph.input if value.name not in constants)
    for node in merged.graph.node:
        node.input[:] = ["model_pixels" if read == image else read for read in node.input]
    inputs = {value.name: copy.deepcopy(value) for value in merged.graph.input}
    inputs[image].name = "model_pixels"
    del merged.graph.output[:-1]
    del merged.graph.input[:]
    merged.graph.input.extend([inputs["pixels"], inputs[image]])
    return merged


def _giving_scores(own: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose one output is its scores, as float32."""
    scores = score_tensor(own.graph)
    output = f"{scores} as float32"
    own = with_outputs(own, [])
    own.graph.node.append(onnx.helper.make_node("Cast", [scores], [output], to=_FLOAT))
    own.graph.output.append(onnx.helper.make_tensor_value_info(output, _FLOAT, [None, None]))
    return own


def _opset(model: onnx.ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain == "")


def _in_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    return model if _opset(model) == opset else version_converter.convert_version(model, opset)
