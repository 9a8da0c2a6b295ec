"""The user's classifier as it came: a table of its outputs, or the model itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from unspur.errors import InputError
from unspur.models.network import sample_pictures
from unspur.run.classifier import Classifier
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData

if TYPE_CHECKING:
    from unspur.models.user_model import Model


class OutputTable(Classifier):
    """A model that is known only by its outputs, which the rows carry."""

    def logits(self, rows: Rows) -> np.ndarray:
        assert rows.logits is not None
        is_readable = (rows.keys != b"") & rows.ok
        return np.where(is_readable[:, None], rows.logits, np.nan)

    @property
    def runs_on_pictures(self) -> bool:
        return False

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        raise InputError(
            "This run has only a table of your model's outputs, so it cannot run the model on "
            "other pictures. Run `unspur find` with --model."
        )


class UserModel(Classifier):
    """The model that the user gave, unrepaired."""

    def logits(self, rows: Rows) -> np.ndarray:
        assert rows.logits is not None
        return rows.logits

    @property
    def runs_on_pictures(self) -> bool:
        """Not where the user's loader gives the model something else, such as arrays."""
        return isinstance(self.sample_images()[0], Image.Image)

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        return self.context.model.picture_logits([*map(self.as_input, pictures)])

    def as_input(self, picture: Image.Image) -> Image.Image:
        return picture if picture.mode == self._mode else picture.convert(self._mode)

    @cached_property
    def _mode(self) -> str:
        return getattr(self.sample_images()[0], "mode", "RGB")

    def saliency(self, picture: Image.Image, class_index: int) -> np.ndarray | None:
        return self._model_saliency(picture, class_index) if self.runs_on_pictures else None

    def _model_saliency(self, picture: Image.Image, class_index: int) -> np.ndarray:
        return self.context.model.saliency(picture, class_index)

    def sample_images(self) -> list[Any]:
        """Two images as the user's transform takes them."""
        if not self.context.model.record["python_loader"]:
            return sample_pictures()
        model = self.inspected_model()
        return [model.open(file) for file in self.training.rows.files[:2]]


class NewVersion(UserModel):
    """Another model for the run's classes. The run holds none of its outputs."""

    def __init__(self, training: TrainingData, model: Model) -> None:
        super().__init__(training)
        self.model = model

    def logits(self, rows: Rows) -> np.ndarray:
        is_experiment = rows.training_index is not None
        return self.model.logits(rows.files, fast=is_experiment, ray=self.context.ray)

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        return self.model.picture_logits([*map(self.as_input, pictures)])

    def _model_saliency(self, picture: Image.Image, class_index: int) -> np.ndarray:
        return self.model.saliency(picture, class_index)

    def sample_images(self) -> list[Any]:
        if not self.model.record["python_loader"]:
            return sample_pictures()
        return [self.model.open(file) for file in self.training.rows.files[:2]]
