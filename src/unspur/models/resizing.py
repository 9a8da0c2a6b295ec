"""The usual preprocessing (resize, centre crop, normalise), with no library but Pillow.

A reading process can do this without importing torch, and pass on a quarter of the bytes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from unspur.data.boxes import Box
from unspur.data.images import open_image
from unspur.data.scale import PixelScale

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Pixels:
    """A prepared picture that is still to be normalised, as ``values * gain + offset``."""

    values: np.ndarray  # (h, w, c) uint8
    gain: tuple[float, ...]
    offset: tuple[float, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """(c, h, w) float32."""
        gain = np.array(self.gain, np.float32)[:, None, None]
        offset = np.array(self.offset, np.float32)[:, None, None]
        return np.ascontiguousarray(self.values.transpose(2, 0, 1)) * gain + offset


@dataclass(frozen=True)
class Resizing:
    """Resize to a height and width, or the short side to one number, then crop to ``size``."""

    size: tuple[int, int]
    resize: tuple[int, int] | int
    resample: int
    gain: tuple[float, ...]
    offset: tuple[float, ...]
    channels: str = "RGB"
    rounding: Callable[[float], int] = round  # of the crop's corner, in which libraries differ
    by_pillow: bool = True  # whether the transform resizes with Pillow too, and so rounds alike

    @classmethod
    def of(cls, *, mean: Any, std: Any, scale: float = 1 / 255, **fields: Any) -> "Resizing":
        """With the normalisation ``(value * scale - mean) / std``."""
        channels = len(fields.get("channels", "RGB"))
        mean = np.broadcast_to(np.array(mean, float), channels)
        std = np.broadcast_to(np.array(std, float), channels)
        return cls(gain=tuple(float(scale) / std), offset=tuple(-mean / std), **fields)

    def __call__(self, picture: Image.Image) -> Pixels:
        resized, crop = self._layout(picture.size)
        picture = picture.convert("L" if self.channels == "L" else "RGB")
        values = np.atleast_3d(np.asarray(picture.resize(resized, self.resample).crop(crop)))
        if self.channels == "BGR":
            values = values[..., ::-1]
        return Pixels(values, self.gain, self.offset)

    def read_file(
        self, file: str, _names: object, *, reduced: bool, scale: PixelScale | None
    ) -> Pixels:
        """A file's pixels. If ``reduced``, a large JPEG is not decoded in full."""
        at_least = 2 * int(np.max(self.resize)) if reduced else None
        picture = open_image(file, at_least=at_least, scale=scale)
        return self(picture)

    def box(self, size: tuple[int, int]) -> Box:
        """The part that is kept of a picture with this width and height."""
        resized, crop = self._layout(size)
        width, height = resized
        left, top, right, bottom = crop
        return left / width, top / height, right / width, bottom / height

    def difference(self, transform: Callable[[Image.Image], Any]) -> float:
        """How far this is from ``transform`` on pictures of noise: a mean, in grey levels."""
        rng = np.random.default_rng(0)
        worst = 0.0
        for shape in [(301, 453), (451, 300), (333, 500), (410, 307)]:
            picture = Image.fromarray(rng.integers(0, 256, (*shape, 3), dtype=np.uint8))
            ours = np.asarray(self(picture))
            theirs = as_array(transform(picture))
            if theirs is None or theirs.shape != ours.shape:
                return np.inf
            levels_by_channel = np.abs(ours - theirs).mean((1, 2)) / self.gain
            worst = max(worst, float(levels_by_channel.mean()))
        return worst

    def _layout(self, size: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """The width and height to resize a picture of ``size`` to, and the box to crop then."""
        if isinstance(self.resize, int):
            width, height = (int(side * self.resize / min(size)) for side in size)
        else:
            height, width = self.resize
        kept_height, kept_width = self.size
        left = self.rounding((width - kept_width) / 2)
        top = self.rounding((height - kept_height) / 2)
        return (width, height), (left, top, left + kept_width, top + kept_height)


def as_array(prepared: Any) -> np.ndarray | None:
    """What a transform gave as one array, or None if it gave several."""
    if isinstance(prepared, Mapping):
        if len(prepared) != 1:
            return None
        [prepared] = prepared.values()
    return np.asarray(prepared.cpu() if hasattr(prepared, "cpu") else prepared)


def measured_box(transform: Callable[[Image.Image], Any], size: tuple[int, int]) -> Box:
    """The part of a picture that any transform keeps, read from what it makes of grey ramps."""
    width, height = size

    def through(levels: Any) -> np.ndarray:
        grey = np.broadcast_to(np.rint(255 * levels).astype(np.uint8), (height, width))
        array = as_array(transform(Image.fromarray(grey.copy()).convert("RGB")))
        if array is None or array.ndim != 3:
            return np.full((4, 4), np.nan)
        channel_axis = int(np.argmin(array.shape))
        return array.mean(channel_axis, dtype=float)

    def edges(line: np.ndarray) -> tuple[float, float]:
        """The ramp's values at both ends, from its middle half, which no padding reaches."""
        quarter = len(line) // 4
        middle = slice(quarter, -quarter)
        slope, start = np.polyfit(_ramp(len(line))[middle], line[middle], 1)
        return float(start), float(start + slope)

    black = through(np.zeros(1))
    white = through(np.ones(1))
    with np.errstate(all="ignore"):
        across = (through(_ramp(width)) - black) / (white - black)
        down = (through(_ramp(height)[:, None]) - black) / (white - black)
    row = across[len(across) // 2]
    column = down[:, down.shape[1] // 2]
    if min(len(row), len(column)) < 4 or not np.isfinite([*row, *column]).all():
        return WHOLE  # such as a transform that normalises each picture by itself
    left, right = edges(row)
    top, bottom = edges(column)
    return (left, top, right, bottom) if left < right and top < bottom else WHOLE


def _ramp(length: int) -> np.ndarray:
    """The centres of so many pixels, from 0 to 1."""
    return (np.arange(length) + 0.5) / length
