"""Rows whose pictures were edited in memory, so that any concept can score the result."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from unspur.data.images import Decoded
from unspur.data.measure import measure
from unspur.run.rows import Rows, per_row


class EditedRows(Rows):
    """``pictures`` stand in for the files of ``source``, row by row. Nothing is cached."""

    is_edited = True

    def __init__(self, source: Rows, pictures: Sequence[Image.Image]) -> None:
        known = {"y": source.y, "ok": np.ones(len(source), bool), "tiles": None}
        super().__init__(source.context, source.data, **known)
        self._pictures = pictures

    @per_row
    def embeddings(self) -> np.ndarray:
        return self._encoded_pictures[0]

    @per_row
    def measurements(self) -> np.ndarray:
        return np.array([measure(Decoded(one, one.size, "PNG")) for one in self._pictures])

    def patch_features(self, keep: bool = True) -> np.ndarray:
        return self._encoded_pictures[1]

    @cached_property
    def _encoded_pictures(self) -> tuple[np.ndarray, np.ndarray]:
        return self.context.encoder.pictures_with_patch_features(self._pictures)
