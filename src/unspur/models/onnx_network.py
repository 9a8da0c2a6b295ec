"""An ONNX classifier."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unspur.cache import digest
from unspur.errors import InputError
from unspur.models.network import Layer, first_line
from unspur.models.preprocessing import EXAMPLE, Transform, carried_labels, from_settings, read_json

_ENDINGS = {"Softmax", "LogSoftmax", "Sigmoid", "Identity", "Flatten", "Reshape", "Squeeze"}


@dataclass(frozen=True)
class _Head:
    """Where the final layer is in the graph. ``weight`` and ``bias`` name initializers."""

    features: str
    weight: str
    bias: str | None
    transposed: bool  # stored as (d, k)


def open_session(model: onnx.ModelProto) -> Any:
    """An ONNX Runtime session on the CPU, with usage reports off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


class OnnxNetwork:
    """A graph with one image input, channels first or last, whose first output is the scores."""

    format = "onnx"

    def __init__(self, file: Path, transform: Transform | None, settings: dict[str, Any] | None):
        try:
            self.model = onnx.load(file)
            self._head = _find_head(self.model.graph)
            self._session = open_session(self._tapped())
        except Exception as error:  # protobuf's and the runtime's errors share no narrower base
            raise InputError(
                f"ONNX Runtime cannot load {file} ({first_line(error)}). Export the model again."
            ) from error
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            raise InputError(
                f"{file} must have one input, a batch of images. Run it yourself and pass its "
                "outputs as --predictions."
            )
        self._input = inputs[0]
        metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        config = file.with_name("config.json")
        beside = read_json(config) if config.is_file() else {}
        self.labels = _labels(metadata) or carried_labels(beside)
        self.settings = settings if transform else _preprocessing(file, metadata, beside)
        self._transform = transform or from_settings(self.settings or {})
        self.layer = self._read_layer()

    def prepare(self, image: Any) -> np.ndarray:
        pixels = self._transform(image)
        pixels = np.asarray(pixels["pixel_values"] if isinstance(pixels, Mapping) else pixels)
        channels_last = self._input.shape[3] in (1, 3) and pixels.shape[2] not in (1, 3)
        pixels = pixels.transpose(1, 2, 0) if channels_last else pixels
        kind = self._input.type.removeprefix("tensor(").removesuffix(")")
        return pixels.astype({"float": "float32"}.get(kind, kind))

    def inspect(self, prepared: Any) -> None:
        wanted = self._input.shape[1:]
        if prepared.ndim != 3 or any(
            isinstance(size, int) and size != given
            for size, given in zip(wanted, prepared.shape, strict=True)
        ):
            raise InputError(
                f"The model takes images of shape {wanted}, but its preprocessing gives "
                f"{list(prepared.shape)}. Correct it with --preprocess."
            )
        if self.layer and self.run([prepared], fast=False).shape[1] != self.layer.weight.shape[1]:
            self._head = self.layer = None  # applied at each place, so not a classifier's head

    def run(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        return self._fetch(self._head.features, batch) if self._head else self.scores(batch)

    def scores(self, batch: Sequence[Any]) -> np.ndarray:
        """(n, k), the graph's own first output."""
        return self._fetch(self.model.graph.output[0].name, batch)

    def _fetch(self, output: str, batch: Sequence[Any]) -> np.ndarray:
        fixed = self._input.shape[0]
        step = fixed if isinstance(fixed, int) and fixed > 0 else len(batch)
        padded = np.stack([*batch, *[batch[0]] * (-len(batch) % step)])
        parts = [
            self._session.run([output], {self._input.name: padded[start : start + step]})[0]
            for start in range(0, len(padded), step)
        ]
        return np.concatenate(parts).reshape(len(padded), -1)[: len(batch)].astype(np.float32)

    def identity(self) -> str:
        return digest(self.model.SerializeToString(), json.dumps(self.settings, sort_keys=True))

    def namespace(self, *, fast: bool) -> str | None:
        return self.identity()

    def save(self, layer: Layer, out: Path) -> None:
        """The same graph, which from now on carries its class order and preprocessing."""
        assert self._head is not None
        model = self._copy()
        weight = layer.weight.T if self._head.transposed else layer.weight
        arrays = {self._head.weight: weight, self._head.bias: layer.bias}
        for tensor in model.graph.initializer:
            if (array := arrays.get(tensor.name)) is not None:
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                values = array.reshape(tuple(tensor.dims)).astype(dtype)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        for key, value in {"classes": self.labels, "preprocessing": self.settings}.items():
            if value:
                metadata[key] = json.dumps(value)
        helper.set_model_props(model, metadata)
        onnx.save(model, out, format="protobuf")

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        return model

    def _tapped(self) -> onnx.ModelProto:
        """The graph with the final layer's input as one more output."""
        model = self._copy()
        if self._head and self._head.features not in [out.name for out in model.graph.output]:
            model.graph.output.append(onnx.ValueInfoProto(name=self._head.features))
        return model

    def _read_layer(self) -> Layer | None:
        if self._head is None:
            return None
        stored = {tensor.name: tensor for tensor in self.model.graph.initializer}
        weight = numpy_helper.to_array(stored[self._head.weight]).astype(np.float32)
        weight = weight.T if self._head.transposed else weight
        if self._head.bias is None:
            return Layer(weight, None)
        return Layer(weight, numpy_helper.to_array(stored[self._head.bias]).astype("f4").ravel())


def _find_head(graph: onnx.GraphProto) -> _Head | None:
    """Walk back from the first output to a Gemm, or a MatMul and Add, with its own weights."""
    made_by = {name: node for node in graph.node for name in node.output}
    reads = [name for node in graph.node for name in node.input]
    own = {t.name: tuple(t.dims) for t in graph.initializer if reads.count(t.name) == 1}
    node = made_by.get(graph.output[0].name)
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
    return _Head(node.input[0], node.input[1], bias, transposed)


def _labels(metadata: dict[str, str]) -> list[str] | None:
    for key in ("classes", "labels", "label_names", "id2label"):
        try:
            labels = json.loads(metadata[key])
        except (KeyError, ValueError):
            continue
        if isinstance(labels, list | dict):
            return carried_labels({"label_names": labels})
    return None


def _preprocessing(file: Path, metadata: dict[str, str], config: dict[str, Any]) -> dict[str, Any]:
    if metadata.get("preprocessing", "").lstrip().startswith("{"):
        return read_json(metadata["preprocessing"])
    if file.with_name("preprocessor_config.json").is_file():
        return read_json(file.with_name("preprocessor_config.json"))
    if "pretrained_cfg" in config:
        return config["pretrained_cfg"]
    raise InputError(
        f"{file.name} does not say how to preprocess images. Put its preprocessor_config.json "
        f"beside it, or give --preprocess '{EXAMPLE}'"
    )
