"""A concept that is measured on the pixels: ``pixels:brightness``, ``pixels:format=PNG``."""

from collections.abc import Sequence

import numpy as np

from unspur.concepts.concept import Concept, FieldConcept
from unspur.data.measure import FORMATS, MEASUREMENTS
from unspur.errors import InputError, some
from unspur.run.rows import Rows

_COLOUR = ("warmth", "tint", "saturation")
_LOW_AND_HIGH = {
    "brightness": ("dark pictures", "bright pictures"),
    "contrast": ("low contrast", "high contrast"),
    "sharpness": ("blurred pictures", "sharp pictures"),
    "warmth": ("bluish pictures", "reddish pictures"),
    "tint": ("greenish pictures", "pinkish pictures"),
    "saturation": ("muted colours", "vivid colours"),
    "greyscale": ("colour pictures", "black-and-white pictures"),
    "size": ("small pictures", "large pictures"),
    "aspect ratio": ("taller pictures", "wider pictures"),
}


class Measurement(FieldConcept):
    PREFIX = "pixels:"

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        rows = self.sources.training_rows() if rows is None else rows
        if rows.measurements is None:
            raise InputError(f"This run was made from embeddings, so it has no {self.name}.")
        name = self.name.removeprefix(self.PREFIX)
        if name == "format":
            found = np.unique(rows.measurements[:, MEASUREMENTS.index(name)])
            return self.with_values([FORMATS[int(index)] for index in found])
        if name not in MEASUREMENTS and name not in [f"format={kind}" for kind in FORMATS]:
            raise InputError(f"Nothing called {name!r} is measured: {some(MEASUREMENTS, 20)} are.")
        return [self]

    def scores(self, rows: Rows) -> np.ndarray:
        name = self.field_name
        if rows.measurements is None:
            raise InputError(f"Measuring {name} needs images. Pass them in place of embeddings.")
        values = rows.measurements[:, MEASUREMENTS.index(name)]
        if self.is_category:
            return values == FORMATS.index(self._format)
        return np.log(values.clip(1e-6)) if name in ("size", "aspect ratio") else values

    def missing(self, rows: Rows) -> np.ndarray:
        """A grey picture has no colour to measure, only the noise of its compression."""
        if rows.measurements is None or self.field_name not in _COLOUR:
            return super().missing(rows)
        return rows.measurements[:, MEASUREMENTS.index("greyscale")] > 0

    def title(self, *, high: bool | None = None) -> str:
        if self.is_category:
            return f"{self._format} files"
        if high is not None and self.field_name in _LOW_AND_HIGH:
            low_end, high_end = _LOW_AND_HIGH[self.field_name]
            return high_end if high else low_end
        return super().title(high=high)

    @property
    def _format(self) -> str:
        return self.name.partition("=")[2]
