"""The user's classifier, speaking the data's class order, with its outputs cached."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from unspur.data.scale import PixelScale
from unspur.errors import InputError
from unspur.models import saliency
from unspur.models.network import Layer, sample_pictures
from unspur.models.one_label import OneLabel
from unspur.models.output_scale import OutputScale
from unspur.models.runner import VALUES, Runner

if TYPE_CHECKING:
    from unspur.models.module import ModuleNetwork
    from unspur.models.standalone import AsLogits
    from unspur.models.trainable import Trainable

_SAMPLE_SCORES = "probe"  # the key under which runs store a model's scores on the sample pictures


class Model:
    """Made by ``load_model``. ``outputs`` is the data's name for each of the network's outputs.

    ``fast=True`` allows the fastest runtime and precision that agree with the model on this
    machine. That is for fitting and experiments; predictions are made at full precision.

    A model with no final linear layer may give logits or probabilities. Unless ``output_scale`` is
    set, the first call for logits decides which, so that call should be on many images.

    With a ``label``, the two ``classes`` are the rest and that one of the ``outputs``.
    """

    def __init__(
        self,
        runner: Runner,
        *,
        classes: Sequence[str],
        outputs: list[str],
        origin: dict[str, Any],
        label: OneLabel | None = None,
    ):
        self.network = runner.network
        self._runner = runner
        self._origin = origin
        self.classes = list(classes)
        self.outputs = outputs
        self.label = label
        self.columns = [0, 1] if label else [outputs.index(name) for name in self.classes]
        self.output_scale: OutputScale | None = None
        self.network.labels = outputs
        if runner.example is not None:  # refuses a wrong number of outputs
            self._scores(self._values([runner.example]))

    @property
    def format(self) -> str:
        """``transformers``, ``timm``, ``onnx``, ``state dict``, ``module`` or ``function``."""
        return self.network.format

    @property
    def scale(self) -> PixelScale | None:
        """The data set's mapping to grey, for files that are deeper than 8 bits."""
        return self._runner.scale

    @scale.setter
    def scale(self, scale: PixelScale | None) -> None:
        self._runner.scale = scale

    @cached_property
    def record(self) -> dict[str, Any]:
        """What ``reopen_model`` needs, as JSON."""
        record = {
            "format": self.format,
            "classes": self.classes,
            "model_classes": self.outputs,
            "fingerprint": self.network.identity(),
            **self._origin,
        }
        # Python code cannot be hashed, so it is known again by what it does.
        has_python_code = record["source"] is None or record["python_transform"]
        if has_python_code and self._runner.loader is None:
            batch = [self.network.prepare(picture) for picture in sample_pictures()]
            record[_SAMPLE_SCORES] = self._scores(self._values(batch)).tolist()
        return record

    def matches(self, record: dict[str, Any]) -> bool:
        """Whether this is the model, with the preprocessing, that a stored `record` describes."""
        if self.record["fingerprint"] != record["fingerprint"]:
            return False
        if _SAMPLE_SCORES not in record:
            return True
        scores = self.record.get(_SAMPLE_SCORES, np.nan)
        return np.allclose(scores, record[_SAMPLE_SCORES], rtol=1e-2, atol=1e-3)

    @property
    def layer(self) -> Layer | None:
        """The final linear layer, one row per class of the data.

        With a loader it is known only after `find_layers`, or once an image has been run.
        """
        layer = self.network.layer
        if layer is None or (self.label and self.label.softmax):  # those log odds are not linear
            return None
        weight = self._ordered(layer.weight.T).T
        bias = None if layer.bias is None else self._ordered(layer.bias[None])[0]
        return Layer(weight, bias)

    def required_layer(self) -> Layer:
        """`layer`, for work that cannot do without one."""
        layer = self.layer
        if layer is None:
            raise InputError(
                "This model does not end in a linear layer that can be refitted. Repair it with "
                "`--method transfer`, or retrain it with the weights from `export --weights`."
            )
        return layer

    def find_layers(self, files: Sequence[str]) -> None:
        """Run the first of ``files`` that can be read, unless the layers are known already."""
        self._runner.inspect_with(files)

    def native(self, layer: Layer) -> Layer:
        """A layer with one row per class of the data, in the model's own order and form."""
        assert self.network.layer is not None
        if self.label:
            return self.label.replace_row(self.network.layer, layer)
        rows = np.argsort(self.columns)
        weight = layer.weight[rows]
        bias = None if layer.bias is None else layer.bias[rows]
        if len(self.network.layer.weight) == 1:
            return Layer(np.diff(weight, axis=0), None if bias is None else np.diff(bias))
        return Layer(weight, bias)

    def logits(
        self, files: Sequence[str], *, fast: bool = False, ray: str | None = None
    ) -> np.ndarray:
        """(n, k) in the order of ``classes``; a row of NaN for a file that cannot be read.

        ``ray`` is the address of a Ray cluster to do the work, or ``"local"``.
        """
        found = self._runner.files(files, fast=fast, ray=ray)
        logits = np.full((len(found.ok), len(self.classes)), np.nan)
        if found.ok.any():
            logits[found.ok] = self._logits(found.arrays[VALUES][found.ok])
        return logits

    def features(
        self, files: Sequence[str], *, fast: bool = False, ray: str | None = None
    ) -> np.ndarray:
        """(n, d) inputs of the final linear layer; NaN for a file that cannot be read."""
        self.find_layers(files)
        layer = self.required_layer()
        found = self._runner.files(files, fast=fast, ray=ray)
        features = found.array(VALUES, lambda: layer.weight.shape[1:], np.float32)
        features[~found.ok] = np.nan
        return features

    def other_outputs(self, files: Sequence[str]) -> dict[str, np.ndarray]:
        """The probability (n,) of each output but the ``label``; NaN for an unreadable file."""
        if self.label is None:
            return {}
        found = self._runner.files(files, fast=False, ray=None)
        shares = np.full((len(files), self.label.count), np.nan)
        if found.ok.any():
            shares[found.ok] = self._all_probabilities(found.arrays[VALUES][found.ok], self.label)
        others = [index for index in range(self.label.count) if index != self.label.index]
        return {self.outputs[index]: shares[:, index] for index in others}

    def _all_probabilities(self, values: np.ndarray, label: OneLabel) -> np.ndarray:
        from scipy.special import expit, softmax

        if self.network.layer is not None:
            logits = self.network.layer(values)
        else:
            scale = self.output_scale or OutputScale.judge(values)
            if scale.form != "logits":
                return values / scale.unit
            logits = values
        return softmax(logits, axis=1) if label.softmax else expit(logits)

    def picture_logits(self, pictures: Sequence[Image.Image], *, fast: bool = True) -> np.ndarray:
        """(n, k) logits of pictures in memory. Not cached.

        The fast runtime may change between calls, once enough pictures have made a conversion
        worth its cost. Pass pictures that are to be compared in one call.
        """
        if not len(pictures):
            return np.zeros((0, len(self.classes)))
        return self._logits(self._runner.pictures(pictures, fast=fast))

    def picture_features(
        self, pictures: Sequence[Image.Image], *, progress: str | None = None
    ) -> np.ndarray:
        """(n, d) fast features of pictures in memory, cached by their pixels.

        ``progress`` names a bar over those that are not in the cache.
        """
        return self._runner.cached_pictures(pictures, progress=progress)

    def saliency(
        self, picture: Image.Image, class_index: int, *, layer: Layer | None = None
    ) -> np.ndarray:
        """(h, w) from 0 to 1, over the whole picture: where the model finds evidence for a class.

        It is Grad-CAM for a torch model, and otherwise occlusion. It is 0 where the model's
        preprocessing crops the picture. ``layer`` replaces the final layer, as a repair does.
        """

        def logits(pictures: Sequence[Image.Image]) -> np.ndarray:
            values = self._runner.pictures(pictures, fast=False)
            return layer(values) if layer else self._logits(values)

        logits([picture])  # with a loader, this finds the layers
        box = self._runner.box(picture)
        evidence = self._grad_cam(picture, class_index, layer)
        if evidence is None:
            evidence = saliency.occlusion(logits, picture, class_index, box)
        return saliency.over_picture(evidence, box)

    def trainable(self) -> "Trainable":
        """A copy of the model to train. With a loader, call `find_layers` first."""
        network = self._torch_network().copy()
        network.module.requires_grad_(True)
        return self._differentiable(network)

    def with_weights(self, weights: Mapping[str, Any]) -> "Model":
        """The same model with some or all of the state dict of `trainable`'s module replaced.

        ``weights`` are tensors or arrays. The new model has its own entries in the cache.
        """
        runner = self._runner.around(self._torch_network().with_weights(weights))
        model = Model(
            runner,
            classes=self.classes,
            outputs=self.outputs,
            origin=self._origin,
            label=self.label,
        )
        if self.output_scale and self.output_scale.form != "logits":
            model.output_scale = self.output_scale
        return model

    @property
    def has_one_output(self) -> bool:
        """Whether one output stands for two classes."""
        if self.label is not None:
            return False
        if self.network.layer is not None:
            return len(self.network.layer.weight) == 1
        return self._values([self._runner.example]).shape[1] == 1

    @property
    def is_trainable(self) -> bool:
        """Whether this is a torch model, and not a graph or a function."""
        return self.format not in ("onnx", "function")

    def _scale_of(self, outputs: np.ndarray, prepared: Sequence[Any]) -> OutputScale:
        """What the network's own ``outputs`` for some ``prepared`` images are."""
        if self.network.layer is None:
            return self.output_scale or OutputScale.judge(outputs)
        logits = self.network.layer(self._values(prepared))
        return OutputScale.behind_layer(outputs, logits)

    def open(self, file: str, *, at_least: int | None = None) -> Any:
        """An image as the model's transform takes it, or None if it cannot be read.

        ``at_least`` lets a large JPEG be decoded at a fraction of its size: see `open_image`.
        """
        return self._runner.open(file, at_least=at_least)

    def save(self, layer: Layer | None, out: Path) -> None:
        """Write the model in the format that it came in, with ``layer`` as its last if given."""
        self.network.save(None if layer is None else self.native(layer), out)

    def as_logits(self, images: Sequence[Any]) -> "AsLogits":
        """From the outputs of the network, or of a repair of it, to logits in the data's order."""
        from unspur.models.standalone import AsLogits

        prepared = [*map(self.network.prepare, images)]
        network: Any = self.network
        return AsLogits(
            self._scale_of(network.scores(prepared), prepared), self.columns, self.label
        )

    def _torch_network(self) -> "ModuleNetwork":
        if not self.is_trainable:
            origin = "graph was exported from" if self.format == "onnx" else "function calls"
            raise InputError(
                f"Only a PyTorch model can be trained further. Give the one that this {origin}."
            )
        network: Any = self.network
        return network

    def _differentiable(self, network: "ModuleNetwork") -> "Trainable":
        from unspur.models.standalone import AsLogits
        from unspur.models.trainable import Trainable

        scale = OutputScale("logits")
        if network.layer is None:
            batch = [self._runner.example]
            scale = self._scale_of(network.scores(batch), batch)
        to_logits = AsLogits(scale, self.columns, self.label)
        return Trainable(network, self._runner.prepare(fast=True), to_logits)

    def _grad_cam(
        self, picture: Image.Image, class_index: int, layer: Layer | None
    ) -> np.ndarray | None:
        if not self.is_trainable:
            return None
        network = self._torch_network()
        name = network.anatomy.saliency
        if name is None:
            return None
        if layer is not None:
            network = network.with_weights(network.layer_tensors(self.native(layer)))
        model = self._differentiable(network)
        pixels = model.stack([network.prepare(picture)]).float().requires_grad_(True)
        inner = network.module.get_submodule(name)
        return saliency.grad_cam(inner, lambda: model.logits(pixels.clone()), class_index)

    def _values(self, prepared: Sequence[Any]) -> np.ndarray:
        """The inputs of the last layer, or else the model's outputs, at full precision."""
        return self.network.outputs(prepared, fast=False)

    def _scores(self, values: np.ndarray) -> np.ndarray:
        """The last layer's outputs, or else the model's, one column per class of the data."""
        return self._ordered(values if self.network.layer is None else self.network.layer(values))

    def _logits(self, values: np.ndarray) -> np.ndarray:
        if self.network.layer is not None:
            return self._scores(values)
        if self.output_scale is None:
            self.output_scale = OutputScale.judge(values)
        if self.label:
            values = self.label.select(values, are_logits=self.output_scale.form == "logits")
            return self.output_scale.to_logits(values)
        return self._ordered(self.output_scale.to_logits(values))

    def _ordered(self, values: np.ndarray) -> np.ndarray:
        """Columns in the data's order. One output is the second class's logit against the first."""
        if self.label:
            values = self.label.select(values, are_logits=True)
        if values.shape[1] == 1 and len(self.classes) == 2:
            values = np.hstack([np.zeros_like(values), values])
        if values.shape[1] != len(self.classes):
            raise InputError(
                f"The model has {values.shape[1]} outputs, but the data has {len(self.classes)} "
                "classes. Give a model trained on these classes, or leave out --model to audit "
                "the data alone."
            )
        return values[:, self.columns].astype(np.float64)
