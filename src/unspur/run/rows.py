"""Rows of data as a run sees them. Nothing is encoded or run until it is asked for."""

from __future__ import annotations

import hashlib
import os
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from PIL import Image

from unspur.cache import content_keys
from unspur.data.images import UnreadableImage, reader_key
from unspur.data.measure import MEASUREMENTS
from unspur.data.range_check import check_range
from unspur.errors import InputError, some
from unspur.run.context import Context
from unspur.run.records import StoredRows

if TYPE_CHECKING:
    from unspur.data.dataset import Data
    from unspur.encode.encoder import Encoded

T = TypeVar("T")

_CHUNK = 16_384
_EDITED_SIDE = 512
_FILES_LOOKED_FOR = 100


class per_row(cached_property[T]):
    """An array with an entry for each row, or None. It is computed once, and `take` keeps it."""


class Rows:
    """``known`` gives any of the `per_row` attributes in advance, as the run folder does."""

    is_edited = False
    """Whether the pictures are not those of the files."""

    def __init__(
        self, context: Context, data: Data, *, predictions: Any = None, **known: Any
    ) -> None:
        self.context = context
        self.data = data
        self.predictions = predictions
        self.memo: dict[Any, Any] = {}
        """What was worked out from exactly these rows, and is worth keeping while they are."""
        vars(self).update(known)

    @classmethod
    def read(cls, context: Context, data: Any, *, predictions: Any = None, **reading: Any) -> Rows:
        """Read other data (by default its test split) as the training data was read."""
        if predictions is not None and not context.has_table:
            raise InputError("This run was not made with --predictions. Leave it out here too.")
        read = _read_alike(context, data, reading)
        if context.scale is not None and read.embeddings is None:
            check_range(read.files, context.scale, cache(partial(_darkest, context)))
        return cls(context, read, predictions=predictions)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def files(self) -> list[str]:
        """Absolute paths; ``""`` where only an embedding was given."""
        return self.data.files

    @property
    def is_encoded(self) -> bool:
        """Whether the encoder has been asked about these rows."""
        return "ok" in vars(self) or "embeddings" in vars(self)

    @property
    def has_units(self) -> bool:
        """Whether the run has a ``--unit`` column, and these rows have it too."""
        return self.context.settings.unit in self.data.columns

    @per_row
    def training_index(self) -> np.ndarray | None:
        """(n,) each row's place in `TrainingData.rows`; None for other data."""
        return None

    @per_row
    def y(self) -> np.ndarray:
        """(n,) indices into the run's classes."""
        index = {name: i for i, name in enumerate(self.context.classes)}
        labels = self.data.labels or []
        if unknown := sorted(set(labels) - set(index)):
            raise InputError(
                f"The run has no class {some(unknown)}. Its classes are {some(index)}: "
                "rename those labels or leave their rows out."
            )
        return np.array([index[label] for label in labels], np.int64)

    @per_row
    def keys(self) -> np.ndarray:
        """(n,) hashes of each file's content, or of the embedding where there is no file."""
        keys = content_keys(self.files) if any(self.files) else [""] * len(self)
        if self.data.embeddings is not None:
            keys = [
                key or hashlib.sha256(vector).hexdigest()[:32]
                for key, vector in zip(keys, self.embeddings, strict=True)
            ]
        return np.array(keys, "S32")

    @property
    def cache_keys(self) -> list[str]:
        """(n,) keys for what is computed from each image's pixels, which the scale decides too."""
        scale = self.context.scale
        pairs = zip(self.keys, self.files, strict=True)
        return [key.decode() + reader_key(file, scale) for key, file in pairs]

    @per_row
    def units(self) -> np.ndarray:
        """(n,) integers, equal for rows of one unit (a patient) and for copies of one image.

        They follow from content alone, so folds made from them do not depend on row order.
        """
        names = self.keys.copy()
        if self.has_units:
            for row, value in enumerate(self.data.columns[self.context.settings.unit]):
                if value:
                    names[row] = hashlib.sha256(value.encode()).hexdigest()
        return np.unique_inverse(names).inverse_indices

    @per_row
    def embeddings(self) -> np.ndarray:
        """(n, d) float16 unit vectors; zeros where not ``ok``."""
        given = self.data.embeddings
        if given is None:
            return self._encoded.vectors
        width = len(self.context.text.centre)
        if given.shape[1] != width:
            raise InputError(
                f"The embeddings have {given.shape[1]} dimensions and "
                f"{self.context.encoder.spec.name} has {width}. Name the image-text model that "
                "made them with --encoder."
            )
        unit = np.empty(given.shape, np.float16)
        for start in range(0, len(given), _CHUNK):
            x = given[start : start + _CHUNK].astype(np.float32)
            unit[start : start + _CHUNK] = x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
        return unit

    @per_row
    def ok(self) -> np.ndarray:
        """(n,) bool: which rows the encoder could read."""
        return self._encoded.ok if self.data.embeddings is None else np.ones(len(self), bool)

    @per_row
    def measurements(self) -> np.ndarray | None:
        """(n, len(MEASUREMENTS)), or None where embeddings were given."""
        return self._encoded.measurements if self.data.embeddings is None else None

    @per_row
    def tiles(self) -> np.ndarray | None:
        """(n, t, d) vectors of each picture's parts, in a run that scores tiles."""
        if self.data.embeddings is not None or not self.context.settings.tiles:
            return None
        return self.context.encoder.images(self.files, tiles=True, ray=self.context.ray).tiles

    @per_row
    def logits(self) -> np.ndarray | None:
        """(n, k) from the user's model or table, NaN where unreadable; None if the run has none."""
        if self.context.has_model:
            return self.context.model.logits(self.files, ray=self.context.ray)
        if not self.context.has_table:
            return None
        if self.predictions is None:
            raise InputError(
                "This run repairs a table of your model's outputs. Pass its outputs for these "
                "images with --predictions."
            )
        from unspur.data.predictions import read_predictions

        return read_predictions(
            self.predictions, self.data, self.context.classes, self.context.layout
        )

    def patch_features(self, keep: bool = True) -> np.ndarray:
        """(n, h, w, d) `Encoder.patch_features`. They are large, so they are not held here."""
        if self.data.embeddings is not None and not all(self.files):
            raise InputError("Patterns are found in pixels. Pass images in place of embeddings.")
        patches = self.context.encoder.patch_features(self.files, keep=keep, ray=self.context.ray)
        blank = self.ok & ~patches[:, 0, 0].any(axis=1)
        if blank.any():
            raise self._moved(int(blank.argmax()))
        return patches

    @cached_property
    def can_be_edited(self) -> bool:
        """Not without images, nor where the user's loader gives the model arrays."""
        first = self.files[:_FILES_LOOKED_FOR]
        if not all(first) or not any(map(os.path.isfile, first)):
            return False
        if not self.context.has_python_loader:
            return True
        picture = self.context.model.open(self.files[0])
        return isinstance(picture, Image.Image) and picture.mode in ("RGB", "L")

    def picture(self, row: int) -> Image.Image:
        """A row's RGB picture for editing, as the model's loader opens it, reduced if large."""
        if self.context.has_python_loader:
            picture = self.context.model.open(self.files[row])
            if picture is None:
                raise self._moved(row)
        else:
            try:
                picture = self.context.open_image(self.files[row], at_least=_EDITED_SIDE)
            except UnreadableImage:
                raise self._moved(row) from None
        scale = _EDITED_SIDE / min(picture.size)
        if scale < 1:
            size = round(scale * picture.width), round(scale * picture.height)
            picture = picture.resize(size, reducing_gap=2)
        return picture.convert("RGB")

    def _moved(self, row: int) -> InputError:
        advice = self.context.store.how_to_remake
        return InputError(f"{self.data.paths[row]} can no longer be read. {advice}")

    def other_outputs(self) -> dict[str, np.ndarray]:
        """In a run with a target, the probability (n,) that the model gives each other label."""
        from unspur.data.predictions import other_outputs

        if not self.context.layout.target:
            return {}
        if self.context.has_table:
            return other_outputs(self.predictions, self.data, self.context.layout)
        return self.context.model.other_outputs(self.files) if self.context.has_model else {}

    @cached_property
    def failures(self) -> dict[str, str]:
        """Why, for each file that the encoder could not read."""
        return self._encoded.failures if self.data.embeddings is None else {}

    def take(self, rows: np.ndarray) -> Rows:
        """Some of the rows, by number or mask, with whatever is already known about them."""
        known = {
            name: None if value is None else value[rows]
            for name, value in vars(self).items()
            if isinstance(getattr(Rows, name, None), per_row)
        }
        return Rows(self.context, self.data.take(rows), predictions=self.predictions, **known)

    @cached_property
    def _encoded(self) -> Encoded:
        return self.context.encoder.images(self.files, ray=self.context.ray)


def _darkest(context: Context) -> float:
    """The mean brightness of the darkest training image; 0 if none was measured."""
    measurements = context.store.read(StoredRows).measurements
    if measurements is None:
        return 0.0
    return float(measurements[:, MEASUREMENTS.index("brightness")].min())


def _read_alike(context: Context, source: Any, options: dict[str, Any]) -> Data:
    from unspur.data.dataset import read_data
    from unspur.data.locate import AmbiguousIds

    location = context.settings.data
    root = (context.store.path / location.root_from_run).resolve()  # the project may have moved
    if not all(map(os.path.isdir, location.reading(root).images)):
        root = Path(location.root)
    reading = location.reading(root)
    options = {"split": "test", "classes": context.classes, **options}
    table = root / Path(location.source or "").name
    is_same = isinstance(source, str | os.PathLike) and Path(source).resolve() == table.resolve()
    first_choice = reading if is_same else reading.for_other_data()
    try:
        return read_data(source, reading=first_choice, **options)
    except AmbiguousIds:
        if not reading.images or options.get("images"):
            raise
        # The folders named for training settle it, unless these ids name training images there.
        data = read_data(source, reading=reading, **options)
        keys = np.array(content_keys(data.files), "S32")
        in_training = np.isin(keys, context.store.read(StoredRows).hashes)
        if in_training.mean() < 0.5:
            return data
        raise
