"""What a phrase cannot name but a model can still use: exposure, blur, colour cast, file type.

These values are cached with the embeddings. Changing a definition needs a new cache format.
"""

import numpy as np
from PIL import Image

from unspur.data.images import FORMATS, Decoded, decode
from unspur.data.scale import PixelScale
from unspur.files import StrPath

__all__ = ["FORMATS", "MEASUREMENTS", "measure", "open_and_measure"]

MEASUREMENTS = (
    "brightness",  # mean luma, 0 to 1
    "contrast",  # standard deviation of luma
    "sharpness",  # RMS Laplacian of luma over contrast, so exposure does not move it
    "warmth",  # red minus blue, over brightness; negative is a blue cast
    "tint",  # magenta minus green, over brightness; negative is a green cast
    "saturation",  # chroma over the brightest channel, 0 to 1
    "greyscale",  # 1 if the picture has next to no colour, else 0
    "size",  # side in pixels of a square with the original's area
    "aspect ratio",  # the original's width over its height
    "format",  # an index into FORMATS: a category, not a quantity
)

_SIDE = 128
_FLOOR = 0.01  # keeps the ratios finite for black or flat pictures


def open_and_measure(
    file: StrPath, *, at_least: int | None = None, scale: PixelScale | None = None
) -> tuple[Decoded, np.ndarray]:
    """The picture as `decode` gives it, and its `MEASUREMENTS` as float32 (m,)."""
    if at_least:
        at_least = max(at_least, _SIDE)
    decoded = decode(file, at_least=at_least, scale=scale)
    return decoded, measure(decoded)


def measure(decoded: Decoded) -> np.ndarray:
    """`MEASUREMENTS` as float32 (m,). Pixels are measured on a copy of fixed size."""
    small = decoded.image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    red, green, blue = (np.asarray(band, np.float32) / 255 for band in small.split())
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    brightness = luma.mean()
    contrast = luma.std()
    laplacian = (
        luma[:-2, 1:-1] + luma[2:, 1:-1] + luma[1:-1, :-2] + luma[1:-1, 2:] - 4 * luma[1:-1, 1:-1]
    )
    value = np.maximum(np.maximum(red, green), blue).mean()
    chroma = value - np.minimum(np.minimum(red, green), blue).mean()
    saturation = chroma / (value + _FLOOR)
    magenta = (red.mean() + blue.mean()) / 2
    width, height = decoded.size
    values = {
        "brightness": brightness,
        "contrast": contrast,
        "sharpness": np.sqrt(np.square(laplacian).mean()) / (contrast + _FLOOR),
        "warmth": (red.mean() - blue.mean()) / (brightness + _FLOOR),
        "tint": (magenta - green.mean()) / (brightness + _FLOOR),
        "saturation": saturation,
        "greyscale": saturation < 0.015,
        "size": np.sqrt(width * height),
        "aspect ratio": width / height,
        "format": FORMATS.index(decoded.format),
    }
    return np.array([values[name] for name in MEASUREMENTS], np.float32)
