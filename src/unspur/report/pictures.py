"""Show where a concept is: a box or a heat map, drawn on a thumbnail."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from unspur.data.boxes import Box
from unspur.data.images import thumbnail
from unspur.data.scale import PixelScale

_OUTSIDE = 0.75  # how much of its brightness the picture keeps outside a box
_CLOSE_ZOOM = 4
_GROUND = (235, 225, 200)
_HEAT_STOPS = (0.0, 0.35, 0.65, 1.0)
# Brightness rises with the heat, so the map reads without colour vision.
_HEAT_RGBA = np.array(
    [(12, 16, 36, 190), (12, 16, 36, 150), (255, 150, 20, 25), (255, 200, 20, 80)]
)
_HEAT_BLUR = 1.0  # in cells; single patches are too noisy to read


def drawn(file: str, size: int, box: Box | None, close: bool, scale: PixelScale | None) -> bytes:
    """A JPEG with no metadata, at most ``size`` pixels a side. ``close`` shows the box alone."""
    if box is None:
        return thumbnail(file, size, scale=scale)
    if close:
        return close_up(thumbnail(file, _CLOSE_ZOOM * size, scale=scale), box, size)
    picture = Image.open(BytesIO(thumbnail(file, size, scale=scale)))
    enlarged = ImageOps.contain(picture, (size, size))  # or the frame would hide a small picture
    return with_box(as_jpeg(enlarged), box)


def close_up(jpeg: bytes, box: Box, size: int) -> bytes:
    """The box, widened to at most two to one, and enlarged to ``size`` pixels."""
    image = Image.open(BytesIO(jpeg)).convert("RGB")
    corners = _in_pixels(box, image).reshape(2, 2)
    sides = np.ptp(corners, axis=0)
    sides = np.clip(np.maximum(sides, sides.max() / 2), 1, image.size)
    left, top = np.clip(corners.mean(axis=0) - sides / 2, 0, image.size - sides)
    part = left, top, left + sides[0], top + sides[1]
    width, height = np.rint(size * sides / sides.max()).astype(int).clip(1).tolist()
    return as_jpeg(image.resize((width, height), Image.Resampling.BICUBIC, part))


def with_box(jpeg: bytes, box: Box) -> bytes:
    """Frame the box in white and black, and dim the rest, so that it shows on any colour."""
    plain = Image.open(BytesIO(jpeg)).convert("RGB")
    left, top, right, bottom = np.rint(_in_pixels(box, plain)).astype(int).tolist()
    right = max(left + 1, right)
    bottom = max(top + 1, bottom)
    image = ImageEnhance.Brightness(plain).enhance(_OUTSIDE)
    line = max(2, round(max(plain.size) / 90))
    for colour, out in (("black", line + 1), ("white", line)):
        corners = (left - out, top - out, right - 1 + out, bottom - 1 + out)
        ImageDraw.Draw(image).rectangle(corners, fill=colour)
    image.paste(plain.crop((left, top, right, bottom)), (left, top))
    return as_jpeg(image)


def with_heat(jpeg: bytes, scores: np.ndarray) -> bytes:
    """Light the image where ``scores`` (rows, columns) are high for this image; dim the rest."""
    from scipy.ndimage import gaussian_filter

    heat = gaussian_filter(scores.astype(np.float32), _HEAT_BLUR)
    low, high = np.quantile(heat, (0.1, 0.97))
    return with_map(jpeg, (heat - low) / max(high - low, 1e-9))


def with_map(jpeg: bytes, heat: np.ndarray) -> bytes:
    """Light the image by a map (rows, columns) that runs from 0 to 1 already."""
    image = Image.open(BytesIO(jpeg)).convert("RGBA")
    smooth = Image.fromarray(heat.astype(np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    channels = [np.interp(np.asarray(smooth), _HEAT_STOPS, stops) for stops in _HEAT_RGBA.T]
    image.alpha_composite(Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8)))
    return as_jpeg(image.convert("RGB"))


def blank(size: int) -> bytes:
    """A plain ground for a map that belongs to no one image."""
    return as_jpeg(Image.new("RGB", (size, size), _GROUND))


def as_jpeg(image: Image.Image) -> bytes:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()


def _in_pixels(box: Box, image: Image.Image) -> np.ndarray:
    return np.multiply(box, (image.width, image.height, image.width, image.height))
