"""What a run computes with: its settings, its encoder and the user's model."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.data.images import open_image
from unspur.data.outputs import OutputLayout
from unspur.data.scale import PixelScale
from unspur.encode.encoder import Encoder
from unspur.encode.spec import EncoderSpec
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.models.output_scale import OutputScale
from unspur.run.records import ReferenceVectors, RunKind, Settings, StoredRows
from unspur.run.store import RunStore

if TYPE_CHECKING:
    from PIL import Image

    from unspur.models.user_model import Model

_ROWS_TO_JUDGE_OUTPUTS = 200


class Context:
    """The encoder and the model are opened on first use.

    ``model``, ``transform`` and ``loader`` are the Python objects that the run was made with, which
    it cannot store. ``ray`` is the address of a cluster that does the encoding.
    """

    def __init__(
        self,
        store: RunStore,
        *,
        model: Any = None,
        transform: Any = None,
        loader: Any = None,
        ray: str | None = None,
    ) -> None:
        self.store = store
        self.ray = ray
        self._given_model = model
        self._given_transform = transform
        self._given_loader = loader
        self._opened = store.settings

    @property
    def settings(self) -> Settings:
        now = self.store.settings
        if now.encoder != self._opened.encoder or now.model != self._opened.model:
            raise InputError(f"{self.store.path} was made again with another model. Open it again.")
        return now

    @property
    def classes(self) -> list[str]:
        return self.settings.classes

    @property
    def has_model(self) -> bool:
        """Whether the user gave a model that can be run."""
        return self.settings.model is not None

    @property
    def has_table(self) -> bool:
        """Whether the user's model is known only by a table of its outputs."""
        return self.settings.kind == RunKind.TABLE

    @property
    def has_python_loader(self) -> bool:
        """Whether the user's own function opens the images for their model."""
        model = self.settings.model
        return bool(model and model.get("python_loader"))

    @property
    def text(self) -> ReferenceVectors:
        return self.store.read(ReferenceVectors)

    @property
    def class_vectors(self) -> np.ndarray | None:
        """(k, d) text vectors of the classes' names; None unless every class has words."""
        vectors = self.text.classes
        return vectors if len(vectors) else None

    @property
    def scale(self) -> PixelScale | None:
        """The data set's one mapping from deep pixels to grey."""
        stored = self.settings.pixel_scale
        return None if stored is None else PixelScale.from_json(stored)

    @property
    def layout(self) -> OutputLayout:
        return OutputLayout(**self.settings.output_layout)

    def open_image(self, file: StrPath, *, at_least: int | None = None) -> Image.Image:
        """A picture as this run sees it: see `unspur.data.images.open_image`."""
        return open_image(file, at_least=at_least, scale=self.scale)

    @cached_property
    def encoder(self) -> Encoder:
        encoder = Encoder(EncoderSpec(**self.settings.encoder))
        encoder.scale = self.scale
        return encoder

    @cached_property
    def model(self) -> Model:
        from unspur.models.loading import reopen_model

        settings = self.settings
        assert settings.model is not None
        model = reopen_model(
            settings.model,
            self._given_model,
            transform=self._given_transform,
            loader=self._given_loader,
        )
        model.scale = self.scale
        if settings.output_scale:
            model.output_scale = OutputScale(**settings.output_scale)
            return model
        rows = self.store.optional(StoredRows) if model.layer is None else None
        if rows:
            # The run stores no scale, so its training images decide it, as they do in `find`.
            first = np.argsort(rows.hashes)[:_ROWS_TO_JUDGE_OUTPUTS]
            files = [os.fsdecode(file) for file in rows.table["file"].iloc[first]]
            model.logits(files, fast=True)
        return model
