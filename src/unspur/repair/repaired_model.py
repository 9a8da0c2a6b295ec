"""The user's own model with new weights, which is exported in the format that it came in."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from unspur.errors import InputError
from unspur.models.network import Layer
from unspur.models.portable import Portable
from unspur.models.preprocessing import in_words
from unspur.run.black_box import UserModel
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData

if TYPE_CHECKING:
    from torch import nn

    from unspur.models.user_model import Model


class RepairedModel(UserModel):
    @property
    def native_format(self) -> str:
        return self.context.model.format

    @abstractmethod
    def module(self) -> nn.Module:
        """A copy of the user's module with the new weights, and the threshold built in."""

    @abstractmethod
    def _model_saliency(self, picture: Image.Image, class_index: int) -> np.ndarray:
        """`Model.saliency` with the new weights."""

    def portable(self, *, for_onnx: bool) -> Portable:
        from unspur.models.standalone import with_inputs

        model = self.context.model
        network: Any = model.network
        images = self.sample_images()
        plain = with_inputs(self.module(), network.prepare, images)
        if plain is None:
            raise InputError("This model has several inputs. Export it to a folder, not as ONNX.")
        metadata = {"classes": model.outputs, "preprocessing": network.settings}
        notes = [f"Input `pixels`, float32 with channels first. {in_words(network.settings)}"]
        examples = {"pixels": plain.inputs}
        return Portable(plain.module, examples, metadata, notes, as_logits=model.as_logits(images))

    def _with_threshold(self, layer: Layer | None) -> Layer | None:
        """The last ``layer`` with the threshold in its bias; None if there is no threshold."""
        shift = self.threshold_shift
        if shift is None:
            return None
        if layer is None or layer.bias is None:
            raise InputError(
                "The model's last layer has no bias to hold a threshold. Run `unspur fix` without "
                "--threshold, and apply it to the exported model's probabilities."
            )
        return Layer(layer.weight, layer.bias + shift)


class NewLastLayer(RepairedModel):
    """``layer`` has one row for each class of the data."""

    def __init__(self, training: TrainingData, layer: Layer) -> None:
        super().__init__(training)
        self.layer = layer

    def logits(self, rows: Rows) -> np.ndarray:
        is_cached = rows.training_index is not None  # `find` ran the fast pass on training rows
        features = self.context.model.features(rows.files, fast=is_cached, ray=self.context.ray)
        return self.layer(features)

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        return self.layer(self.context.model.picture_features([*map(self.as_input, pictures)]))

    def _model_saliency(self, picture: Image.Image, class_index: int) -> np.ndarray:
        return self.context.model.saliency(picture, class_index, layer=self.layer)

    def save(self, out: Path) -> list[str]:
        model = self.inspected_model()
        model.save(self._exported_layer(), out)
        old = model.layer
        is_same = old is not None and np.array_equal(old.weight, self.layer.weight)
        return ["The weights are the original's." if is_same else "Only the last layer differs."]

    def module(self) -> nn.Module:
        from unspur.models.module import ModuleNetwork

        model = self.inspected_model()
        if not isinstance(model.network, ModuleNetwork):
            raise InputError(
                "This run's model is an ONNX graph. Use export to get it back repaired."
            )
        return model.network.with_layer(model.native(self._exported_layer()))

    def _exported_layer(self) -> Layer:
        return self._with_threshold(self.layer) or self.layer


class FineTuned(RepairedModel):
    """``weights`` replace some entries of the model's state dict."""

    def __init__(self, training: TrainingData, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(training)
        self._weights = weights

    @cached_property
    def model(self) -> Model:
        original = self.inspected_model()
        return original.with_weights(self._weights) if self._weights else original

    def logits(self, rows: Rows) -> np.ndarray:
        return self.model.logits(rows.files, fast=rows.training_index is not None)

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        return self.model.picture_logits([*map(self.as_input, pictures)])

    def _model_saliency(self, picture: Image.Image, class_index: int) -> np.ndarray:
        return self.model.saliency(picture, class_index)

    def save(self, out: Path) -> list[str]:
        self.model.save(self._with_threshold(self.model.layer), out)
        changed = "The architecture is the original's. The weights of its later layers differ."
        return [changed if self._weights else "The weights are the original's."]

    def module(self) -> nn.Module:
        network: Any = self.model.network
        layer = self._with_threshold(self.model.layer)
        return network.with_layer(None if layer is None else self.model.native(layer))
