"""Rows whose pictures were edited in memory, so that any concept can score the result."""

from collections.abc import Generator, Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from unspur.cache import Computed, Missing, compute_missing, digest
from unspur.data.images import Decoded
from unspur.data.measure import measure
from unspur.run.rows import Rows, per_row


class EditedRows(Rows):
    """``pictures`` stand in for the files of ``source``, row by row.

    Their encoding is cached by their pixels, so the same edits need no encoder a second time.
    """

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
        encoder = self.context.encoder

        def encode(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            rows = [one.row for one in missing]
            pictures = [self._pictures[row] for row in rows]
            vectors, patches = encoder.pictures_with_patch_features(pictures)
            yield Computed.each(rows, {"vectors": vectors, "patches": patches})

        namespaces = {name: f"edited {name} {encoder.spec}" for name in ("vectors", "patches")}
        keys = [digest(np.asarray(picture)) for picture in self._pictures]
        found = compute_missing(namespaces, keys, encode)
        return found.arrays["vectors"], found.arrays["patches"]
