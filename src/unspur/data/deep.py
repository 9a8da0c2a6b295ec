"""The stored values of PNG, TIFF and other pictures that have more than 8 bits a sample."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from unspur.data.scale import Kind, PixelScale, Window, guess_white

_GDAL_NODATA = 42113
_UNSIGNED = 1  # a TIFF's sample format
_WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation
_SIXTEEN_BITS = Window(0, 2**16 - 1)


@dataclass(frozen=True)
class Samples:
    """``values`` is (height, width) or (height, width, 3), with NaN where there is no data."""

    values: np.ndarray
    kind: Kind | None
    """None for 8-bit values, which need no range."""
    alpha: Image.Image | None = None
    white_is_zero: bool = False
    orientation: int = 1
    """The EXIF orientation that is still to be applied."""


def is_deep(opened: ImageFile.ImageFile) -> bool:
    """Whether a picture that has not been loaded yet has more than 8 bits a sample."""
    if opened.mode in ("RGB", "RGBA"):  # BMP's 16 bits, "BGR;16", are for the whole pixel
        return any(_raw_mode(tile).endswith((";16B", ";16L", ";16N")) for tile in opened.tile)
    return opened.mode in ("I", "F") or opened.mode.startswith("I;16")


def read_samples(opened: ImageFile.ImageFile, stream: BinaryIO) -> Samples:
    """Load a picture that `is_deep`."""
    if opened.mode in ("RGB", "RGBA"):
        low = _low_bytes(stream)
        high = np.asarray(opened)[..., :3].astype(np.uint16)
        alpha = opened.getchannel("A") if opened.mode == "RGBA" else None
        return Samples(high << 8 | low, "integer", alpha)
    values = np.asarray(opened)
    tags = getattr(opened, "tag_v2", {})
    is_unsigned = tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0] == _UNSIGNED
    if tags and opened.mode == "I" and is_unsigned:
        values = values.view(np.uint32)  # Pillow has no unsigned 32-bit mode
    return tagged_samples(values, tags)


def tagged_samples(
    values: np.ndarray,
    tags: Mapping[int, Any],
    *,
    alpha: Image.Image | None = None,
    orientation: int = 1,
) -> Samples:
    """``values`` as a TIFF's ``tags`` describe them."""
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    if values.dtype == np.uint8:
        return Samples(values, None, alpha, white_is_zero, orientation)
    kind: Kind = "float" if values.dtype.kind == "f" else "integer"
    if kind == "float":
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        values = np.where(np.abs(values) < 1e38, values, np.nan)  # the usual marks for no data
    with suppress(KeyError, ValueError):
        values = np.where(values == float(tags[_GDAL_NODATA]), np.nan, values)
    return Samples(values, kind, alpha, white_is_zero, orientation)


def to_eight_bits(
    opened: ImageFile.ImageFile, stream: BinaryIO, scale: PixelScale | None
) -> tuple[Image.Image, float]:
    """A picture that `is_deep` as Pillow shows pictures, and the guess at white, or 0 if none."""
    samples = read_samples(opened, stream)
    if scale is None or samples.kind not in scale.windows:
        if opened.format == "PPM" and samples.kind == "integer":
            scale = PixelScale({"integer": _SIXTEEN_BITS})  # Pillow applied the stated maximum
        elif samples.values.ndim == 3 and samples.values.max() >= 2**12:
            return opened, _SIXTEEN_BITS.white  # Pillow has kept the high bytes
    return shown(samples, scale)


def shown(samples: Samples, scale: PixelScale | None) -> tuple[Image.Image, float]:
    """`to_eight_bits`, for values that have been read."""
    guess = 0.0
    if samples.kind is None:
        levels = samples.values
    elif scale and samples.kind in scale.windows:
        levels = scale.windows[samples.kind].apply(samples.values)
    else:
        guess = guess_white(samples.values)
        levels = Window(0, guess).apply(samples.values)
    image = Image.fromarray(255 - levels if samples.white_is_zero else levels)
    if samples.alpha:
        image.putalpha(samples.alpha)
    return image, guess


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _low_bytes(stream: BinaryIO) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. The opposite byte order yields the other."""

    def swapped(tile: Any) -> Any:
        mode = _raw_mode(tile)
        if mode == "LA;16B":
            mode = "RGBA"
        else:
            other_order = "L" if mode.endswith("B") else "B"
            mode = mode[:-1] + other_order
        args = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
        return tile._replace(args=args)

    stream.seek(0)
    again = Image.open(stream, formats=("PNG", "TIFF"))
    is_grey = _raw_mode(again.tile[0]) == "LA;16B"  # its four bytes are read as four channels
    again.tile = [swapped(tile) for tile in again.tile]
    channels = np.asarray(again)
    return channels[..., 1:2] if is_grey else channels[..., :3]
