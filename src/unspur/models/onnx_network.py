"""An ONNX classifier."""

import ast
import copy
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from unspur.cache import digest
from unspur.encode import hardware
from unspur.errors import InputError
from unspur.models import onnx_graphs
from unspur.models.network import Layer, first_line
from unspur.models.preprocessing import (
    EXAMPLE,
    Transform,
    carried_labels,
    from_settings,
    in_words,
    processor_settings,
    read_json,
    resizing_of,
)
from unspur.models.resizing import Pixels

_CUDA = "CUDAExecutionProvider"
_RESIZING_KEYS = {"size", "resize", "interpolation", "channels"}


def open_session(model: onnx.ModelProto, *, gpu: bool = False) -> Any:
    """An ONNX Runtime session with usage reports off. Only its GPU build can honour ``gpu``."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu and _CUDA in onnxruntime.get_available_providers() and hardware.has_gpu():
        providers.insert(0, (_CUDA, {"use_tf32": "0"}))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


def run_in_batches(
    session: Any, outputs: list[str], inputs: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """The named outputs. A graph with a fixed batch size gets its inputs in padded parts."""
    count = len(next(iter(inputs.values())))
    batch_sizes = [value.shape[0] for value in session.get_inputs()]
    step = next((size for size in batch_sizes if isinstance(size, int) and size > 0), count)
    padding = [0] * (-count % step)
    rows = np.array([*range(count), *padding])
    parts = [
        session.run(outputs, {name: array[part] for name, array in inputs.items()})
        for part in rows.reshape(-1, step)
    ]
    tensors = []
    for pieces in zip(*parts, strict=True):
        tensor = np.concatenate(pieces)
        if len(tensor) != len(rows):  # the graph dropped the axis of a batch of one
            tensor = tensor.reshape(len(rows), -1)
        tensors.append(tensor[:count])
    return tensors


class OnnxNetwork:
    """A graph with one image input, channels first or last, and scores among its outputs."""

    format = "onnx"

    def __init__(self, file: Path, transform: Transform | None, settings: dict[str, Any] | None):
        try:
            self.model = onnx.load(file, format="protobuf")
            self._scores = onnx_graphs.score_tensor(self.model.graph)
            self._head = onnx_graphs.find_head(self.model.graph, self._scores)
            self.operations = onnx_graphs.count_operations(self.model)
            taps = [self._scores, self._head.features if self._head else None]
            self._session = open_session(onnx_graphs.with_outputs(self.model, taps), gpu=True)
        except InputError:
            raise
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
        kind = self._input.type.removeprefix("tensor(").removesuffix(")")
        self._dtype = np.dtype("float32" if kind == "float" else kind)
        self._takes_integers = self._dtype.kind in "iu"
        metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        config = file.with_name("config.json")
        beside = read_json(config) if config.is_file() else {}
        self.labels = _labels(metadata) or carried_labels(beside)
        self.settings = settings or None
        if not settings and transform is None:
            self.settings = self._carried(file, metadata, beside)
        if self._dtype == np.uint8 and self.settings and self.settings.keys() <= _RESIZING_KEYS:
            self.settings = self.settings | {"scale": 1, "mean": 0, "std": 1}
        self.transform = transform or from_settings(self.settings or {})
        self.resizing = resizing_of(self.transform)
        self.layer = self._read_layer()
        self.on_gpu = _CUDA in self._session.get_providers()
        self.parameters = sum(math.prod(tensor.dims) for tensor in self.model.graph.initializer)

    def prepare(self, image: Any) -> np.ndarray:
        pixels = self._transformed(image)
        if self._takes_integers and pixels.dtype.kind == "f":
            if isinstance(image, Image.Image):
                black, white = self._black_and_white
                pixels = (pixels - black) / (white - black) * 255
            pixels = self._rounded(pixels)
        return self._laid_out(pixels)

    def _rounded(self, pixels: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self._dtype)
        whole = np.rint(pixels)
        are_whole = np.abs(whole - pixels).mean() <= 0.3
        are_in_range = limits.max >= 255 and whole.min() >= limits.min
        if not (are_whole and are_in_range):
            raise InputError(
                f"The model takes {self._dtype} pixels, and its preprocessing gives others. In "
                f"Python, pass a transform= that returns {self._dtype}."
            )
        return whole.clip(limits.min, limits.max)

    def _transformed(self, image: Any) -> np.ndarray:
        pixels = self.transform(image)
        return np.asarray(pixels["pixel_values"] if isinstance(pixels, Mapping) else pixels)

    @cached_property
    def _black_and_white(self) -> tuple[np.ndarray, np.ndarray]:
        """A graph that takes bytes normalises them itself, so the transform's share is undone."""
        black = self._transformed(Image.new("RGB", (64, 64), "black"))
        white = self._transformed(Image.new("RGB", (64, 64), "white"))
        return black, np.where(white == black, black + 255, white)

    def _laid_out(self, pixels: Any) -> np.ndarray:
        if isinstance(pixels, Pixels) and self._takes_integers:
            pixels = pixels.values.transpose(2, 0, 1)
        pixels = np.asarray(pixels)
        takes_channels_last = self._input.shape[-1] in (1, 3)
        has_channels_last = pixels.shape[-1] in (1, 3)
        if takes_channels_last and not has_channels_last:
            pixels = pixels.transpose(1, 2, 0)
        return pixels.astype(self._dtype)

    def _carried(self, file: Path, metadata: dict[str, str], config: dict[str, Any]) -> Any:
        """The preprocessing that came with the graph."""
        if metadata.get("preprocessing", "").lstrip().startswith("{"):
            return read_json(metadata["preprocessing"])
        if {"imgsz", "names", "task"} <= metadata.keys():  # Ultralytics
            if metadata["task"] != "classify":
                raise InputError(f"{file.name} is a {metadata['task']} model. Give a classifier.")
            height, width = np.broadcast_to(_literal(metadata["imgsz"]), 2).tolist()
            cropping = {"resize": height} if height == width else {}
            return {"size": [height, width], **cropping, "mean": 0, "std": 1}
        settings = processor_settings(file.parent, config) or config.get("pretrained_cfg")
        if settings:
            return settings
        example = '{"size": 224}' if self._dtype == np.uint8 else EXAMPLE
        raise InputError(
            f"{file.name} does not say how to preprocess images. Put its preprocessor_config.json "
            f"beside it, or give what it was evaluated with, in this form: --preprocess '{example}'"
        )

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
        values = self.outputs([prepared], fast=False)
        if self.layer and values.shape[1] != self.layer.weight.shape[1]:
            # It is applied at each place, so it is not a classifier's head.
            self._head = None
            self.layer = None

    def outputs(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        return self._fetch(self._values_tensor, batch)

    def scores(self, batch: Sequence[Any]) -> np.ndarray:
        """(n, k), the graph's own scores."""
        return self._fetch(self._scores, batch)

    def graph_input(self, prepared: Any) -> np.ndarray:
        return self._laid_out(prepared)[None]

    def openvino_graph(self, example: np.ndarray) -> Any:
        from unspur.encode.int8.ops import ov

        tapped = onnx_graphs.with_outputs(self.model, [self._values_tensor])
        return ov.convert_model(io.BytesIO(tapped.SerializeToString()), input=list(example.shape))

    @property
    def _values_tensor(self) -> str:
        return self._head.features if self._head else self._scores

    def _fetch(self, tensor: str, batch: Sequence[Any]) -> np.ndarray:
        pixels = np.stack([self._laid_out(one) for one in batch])
        [values] = run_in_batches(self._session, [tensor], {self._input.name: pixels})
        return values.reshape(len(batch), -1).astype(np.float32)

    def identity(self) -> str:
        return digest(self.model.SerializeToString(), json.dumps(self.settings, sort_keys=True))

    def namespace(self, *, fast: bool) -> str | None:
        return self.identity()

    def save(self, layer: Layer | None, out: Path) -> None:
        """The same graph, which from now on carries its class order and preprocessing."""
        assert self._head is not None
        layer = layer or self.layer
        assert layer is not None
        model = copy.deepcopy(self.model)
        weight = layer.weight.T if self._head.transposed else layer.weight
        arrays = {self._head.weight: weight, self._head.bias: layer.bias}
        for tensor in model.graph.initializer:
            array = arrays.get(tensor.name)
            if array is not None:
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                values = array.reshape(tuple(tensor.dims)).astype(dtype)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        for key, value in {"classes": self.labels, "preprocessing": self.settings}.items():
            if value:
                metadata[key] = json.dumps(value)
        helper.set_model_props(model, metadata)
        onnx.save(model, out, format="protobuf")

    def saved_scores(self, path: Path, images: Sequence[Any]) -> np.ndarray:
        saved = OnnxNetwork(path, None if self.settings else self.transform, None)
        return saved.scores([*map(saved.prepare, images)])

    def usage(self, path: Path) -> list[str]:
        return [
            "Run it with ONNX Runtime, exactly as the original.",
            in_words(self.settings),
            self.input_in_words,
        ]

    @property
    def input_in_words(self) -> str:
        shape = ", ".join(
            str(size) if isinstance(size, int) else "any" for size in self._input.shape
        )
        words = f"Your graph takes {self._dtype} of shape ({shape})."
        if self._takes_integers:
            words += " It normalises pixels itself, so give it their values from 0 to 255."
        return words

    def _read_layer(self) -> Layer | None:
        if self._head is None:
            return None
        stored = {tensor.name: tensor for tensor in self.model.graph.initializer}
        weight = numpy_helper.to_array(stored[self._head.weight]).astype(np.float32)
        if self._head.transposed:
            weight = weight.T
        if self._head.bias is None:
            return Layer(weight, None)
        bias = numpy_helper.to_array(stored[self._head.bias]).astype(np.float32)
        return Layer(weight, bias.ravel())


def _labels(metadata: dict[str, str]) -> list[str] | None:
    for key in ("classes", "labels", "label_names", "id2label", "names"):
        labels = _literal(metadata.get(key, ""))
        if isinstance(labels, list | dict):
            return carried_labels({"label_names": labels})
    return None


def _literal(text: str) -> Any:
    """A value written as JSON or, as Ultralytics does, as a Python literal. None if neither."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return None
