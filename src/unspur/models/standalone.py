"""Repairs as PyTorch modules and ONNX graphs that run without unspur."""

import contextlib
import copy
import io
import json
import logging
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from unspur.errors import InputError
from unspur.models.module import scores_of
from unspur.models.network import first_line
from unspur.models.one_label import OneLabel
from unspur.models.onnx_graphs import score_tensor, with_outputs
from unspur.models.onnx_network import open_session
from unspur.models.output_scale import OutputScale

_OPSET = 18


class WithEncoder(nn.Module):
    """``encoder(pixels) @ weight.T + bias + own(second) @ kept``, as logits.

    ``own`` gives the logits of the user's model from the second input, and ``kept`` (k, k) is
    their part in the repair. Both are None where the repair has no use for them.
    """

    def __init__(
        self, encoder: nn.Module, weight: np.ndarray, bias: np.ndarray, kept: np.ndarray | None
    ):
        super().__init__()
        self.encoder = encoder
        self.own: nn.Module | None = None
        self.weight, self.bias = _parameter(weight), _parameter(bias)
        self.kept = None if kept is None else _parameter(kept)

    def forward(self, pixels: Tensor, second: Tensor | None = None) -> Tensor:
        logits = nn.functional.linear(self.encoder(pixels), self.weight, self.bias)
        if self.own is None:
            return logits
        if second is None:
            raise TypeError("This repair adds to your model: pass its input or logits second.")
        return logits + self.own(second) @ self.kept


class WithHead(nn.Module):
    """``head(concepts(pixels))``: a bottleneck, from pixels to logits."""

    def __init__(self, concepts: nn.Module, head: Callable[[Tensor], Tensor]):
        super().__init__()
        self.concepts, self.head = concepts, head

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.concepts(pixels))


class Scores(nn.Module):
    """A classifier as a plain function from one tensor, passed as ``keyword``, to its scores."""

    def __init__(self, module: nn.Module, keyword: str | None):
        super().__init__()
        self.module, self.keyword = module, keyword

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.module(**{self.keyword: pixels}) if self.keyword else self.module(pixels)
        return scores_of(output).reshape(pixels.shape[0], -1)


class AsLogits(nn.Module):
    """A model's scores as logits in the data's order, as `OutputScale.to_logits` gives them."""

    def __init__(self, scale: OutputScale, columns: list[int], label: OneLabel | None = None):
        super().__init__()
        self.scale, self.columns, self.label = scale, columns, label

    def forward(self, scores: Tensor) -> Tensor:
        if label := self.label:
            scores = scores[:, label.index : label.index + 1] - _rivals(scores, label, self.scale)
        form, floor, single = self.scale.form, self.scale.floor, scores.shape[1] == 1
        if form == "logits":
            scores = torch.where(scores < -self.scale.bound, floor, scores)
            scores = torch.where(scores > self.scale.bound, self.scale.ceiling, scores)
        elif form == "sigmoids":
            scores = scores.clamp(min=floor).log() - (1 - scores).clamp(min=2**-25).log()
        if form == "probabilities":
            scores = scores / self.scale.unit
            scores = torch.cat([1 - scores, scores], dim=1) if single else scores
            scores = torch.where(scores > 0, scores, floor).log()
        elif single:
            scores = torch.cat([0 * scores, scores], dim=1)
        return scores[:, self.columns]


class AmongOutputs(nn.Module):
    """A model's scores, with one label's replaced by the answer of a two-class ``repair``.

    ``scores`` gives them from the second input. ``repair`` takes the pixels and those scores.
    """

    def __init__(self, repair: nn.Module, scores: nn.Module, label: OneLabel, scale: OutputScale):
        super().__init__()
        self.repair, self.scores, self.label, self.scale = repair, scores, label, scale

    def forward(self, pixels: Tensor, second: Tensor) -> Tensor:
        scores, at = self.scores(second), self.label.index
        pair = self.repair(pixels, scores)
        new = pair[:, 1:] - pair[:, :1] + _rivals(scores, self.label, self.scale)
        if self.scale.form != "logits":
            new = new.sigmoid() * self.scale.unit
        return torch.cat([scores[:, :at], new, scores[:, at + 1 :]], dim=1)


def _rivals(scores: Tensor, label: OneLabel, scale: OutputScale) -> Tensor | float:
    """What a label's logit exceeds its log odds by: under a softmax, the log-sum of the others."""
    if not label.softmax or scale.form != "logits":
        return 0.0
    others = torch.cat([scores[:, : label.index], scores[:, label.index + 1 :]], dim=1)
    return others.logsumexp(dim=1, keepdim=True)


class Decided(nn.Module):
    """Logits moved by ``shift`` (k,), so that the largest is the prediction at a threshold."""

    def __init__(self, module: nn.Module, shift: np.ndarray):
        super().__init__()
        self.module = module
        self.shift = _parameter(shift).requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.module(*inputs) + self.shift


def with_inputs(
    module: nn.Module, prepare: Callable[[Any], Any], pictures: list[Any]
) -> tuple[nn.Module, Tensor] | None:
    """The user's module as a function of one tensor, and that tensor for ``pictures``."""
    prepared = [prepare(picture) for picture in pictures]
    keyword = None
    if isinstance(prepared[0], Mapping):
        if len(prepared[0]) > 1:
            return None
        (keyword,) = prepared[0]
        prepared = [one[keyword] for one in prepared]
    batch = torch.stack([torch.as_tensor(one) for one in prepared])
    return Scores(copy.deepcopy(module).cpu(), keyword), batch


def to_graph(module: nn.Module, examples: dict[str, Tensor]) -> onnx.ModelProto:
    """One graph from the named inputs to ``logits``, checked on ``examples``; any batch size."""
    inputs = tuple(examples.values())
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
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
        raise InputError(
            f"PyTorch cannot write this model as ONNX ({first_line(error)}). In Python, "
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
    found = open_session(model).run(None, {k: v.numpy() for k, v in examples.items()})[0]
    if not np.allclose(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise InputError(
            "The ONNX graph disagrees with the model, so it was not written. In Python, "
            "run.module() gives the model as an nn.Module."
        )
    return model


def fed_by(graph: onnx.ModelProto, name: str, own: onnx.ModelProto) -> onnx.ModelProto:
    """``graph``, with its input ``name`` computed by ``own`` from an input ``model_pixels``."""
    from onnx import compose, version_converter

    def version(model: onnx.ModelProto) -> int:
        return next(entry.version for entry in model.opset_import if entry.domain == "")

    scores = score_tensor(own.graph)
    own = with_outputs(own, [scores])
    if not own.graph.output[0].HasField("type"):
        own.graph.output[0].CopyFrom(
            onnx.helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, [None, None])
        )
    newest = max(version(graph), version(own))
    try:
        graph, own = (
            model if version(model) == newest else version_converter.convert_version(model, newest)
            for model in (graph, own)
        )
        own = compose.add_prefix(own, "model/")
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
    del merged.graph.input[:], merged.graph.output[:-1]
    merged.graph.input.extend([inputs["pixels"], inputs[image]])
    return merged


def describe(graph: onnx.ModelProto, **about: Any) -> None:
    """Store JSON values in the graph's metadata."""
    known = {key: json.dumps(value) for key, value in about.items() if value is not None}
    onnx.helper.set_model_props(graph, known)


def _parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, dtype=torch.float32))
