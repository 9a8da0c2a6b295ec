"""Edits of a whole RGB picture: its look, its measurements, and its framing."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from unspur.data.boxes import Box
from unspur.experiments.paste import crop, in_pixels, with_gains

Edit = Callable[[Image.Image], Image.Image]
Adjustment = Callable[[Image.Image, float], Image.Image]
"""Turns a measurement down or up, by an amount from -1 to 1."""

_CENTRE = (0.2, 0.2, 0.8, 0.8)
_COARSEST_DETAIL = 12  # in cycles across the picture
_OCTAVES = 5


def look_of(image: Image.Image) -> np.ndarray:
    """Logarithms: of each channel's median, and then of the strength of each octave of detail."""
    from scipy import fft

    pixels = np.asarray(image, np.float32)
    spectrum = fft.rfft2(pixels, axes=(0, 1))
    squares = (np.abs(spectrum) ** 2).sum(axis=2)
    power = np.bincount(_octaves(image).ravel(), squares.ravel(), _OCTAVES) + 1
    colour = np.median(pixels[::3, ::3], axis=(0, 1)) + 10
    return np.log(np.r_[colour, np.sqrt(power) / (image.width * image.height)])


def with_look(image: Image.Image, difference: np.ndarray) -> Image.Image:
    """``image`` with its own shapes, and with a ``difference`` added to its `look_of`."""
    from scipy import fft

    colour, gain = np.split(np.exp(difference).astype(np.float32), [3])
    gain = gain.clip(1 / 3, 3)
    gain[0] = 1  # the coarsest octave holds the shapes
    spectrum = fft.rfft2(np.asarray(image, np.float32), axes=(0, 1))
    shaped = fft.irfft2(spectrum * gain[_octaves(image)][..., None], image.size[::-1], axes=(0, 1))
    return Image.fromarray((shaped * colour).clip(0, 255).round().astype(np.uint8))


def transfer_look(image: Image.Image, donor: Image.Image) -> Image.Image:
    """``image`` with the donor's grain, sharpness and overall colour, and its own shapes."""
    return with_look(image, look_of(donor.resize(image.size)) - look_of(image))


def _octaves(image: Image.Image) -> np.ndarray:
    """The octave of each entry of the picture's spectrum."""
    across = np.fft.rfftfreq(image.width)
    down = np.fft.fftfreq(image.height)[:, None]
    cycles = min(image.size) * np.hypot(down, across)
    return np.log2(1 + cycles // _COARSEST_DETAIL).clip(0, _OCTAVES - 1).astype(int)


def unfamiliar_view(image: Image.Image, variant: int) -> Image.Image:
    """The picture mirrored, turned a little and enlarged a little.

    A model that has memorised a training image answers for this much as it does for a new one.
    """
    angle = 12 if variant % 2 else -12
    turned = ImageOps.mirror(image).rotate(angle, Image.Resampling.BILINEAR)
    return zoomed(turned, 0.85)


def zoomed(image: Image.Image, share: float) -> Image.Image:
    """The middle ``share`` of the width and height, at the picture's own size."""
    margin = (1 - share) / 2
    return crop(image, (margin, margin, 1 - margin, 1 - margin)).resize(image.size)


def compressed(image: Image.Image, quality: int) -> Image.Image:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality)
    return Image.open(stream).convert("RGB")


def _blanked(image: Image.Image, box: Box, *, inside: bool) -> Image.Image:
    plain = image.resize((1, 1), Image.Resampling.BOX).resize(image.size)
    kept = image.copy() if inside else plain
    laid_over = plain if inside else image
    place = in_pixels(box, image.size)
    kept.paste(laid_over.crop(place), place)
    return kept


def _colour_cast(*channels: float) -> Adjustment:
    def shift(image: Image.Image, amount: float) -> Image.Image:
        return with_gains(image, 1 + 0.25 * amount * np.array(channels))

    return shift


def _sharpness(image: Image.Image, amount: float) -> Image.Image:
    radius = min(image.size) / 100
    if amount > 0:
        return image.filter(ImageFilter.UnsharpMask(radius / 2, round(200 * amount), 0))
    return image.filter(ImageFilter.GaussianBlur(-amount * radius))


def _size(image: Image.Image, amount: float) -> Image.Image:
    width, height = (max(1, round(side * 3**amount)) for side in image.size)
    return image.resize((width, height))


def _aspect_ratio(image: Image.Image, amount: float) -> Image.Image:
    """Crops, as a camera with another frame would."""
    margin = (1 - 2 ** -abs(amount)) / 2
    across = margin if amount < 0 else 0.0
    down = margin if amount > 0 else 0.0
    return crop(image, (across, down, 1 - across, 1 - down))


ADJUSTMENTS: dict[str, Adjustment] = {
    "brightness": lambda image, amount: ImageEnhance.Brightness(image).enhance(2**amount),
    "contrast": lambda image, amount: ImageEnhance.Contrast(image).enhance(2**amount),
    "saturation": lambda image, amount: ImageEnhance.Color(image).enhance(1 + amount),
    "greyscale": lambda image, amount: ImageEnhance.Color(image).enhance(0 if amount > 0 else 1),
    "warmth": _colour_cast(1, 0, -1),
    "tint": _colour_cast(0.5, -1, 0.5),
    "sharpness": _sharpness,
    "size": _size,
    "aspect ratio": _aspect_ratio,
}

STANDARD_EDITS: dict[str, tuple[str, Edit]] = {
    "centre blanked": ("Blanking the centre", lambda p: _blanked(p, _CENTRE, inside=True)),
    "border blanked": ("Blanking the border", lambda p: _blanked(p, _CENTRE, inside=False)),
    "crop": ("Cropping a tenth from each side", lambda p: zoomed(p, 0.8)),
    "tint": ("Adding a warm tint", lambda p: ADJUSTMENTS["warmth"](p, 0.4)),
    "blur": ("Blurring slightly", lambda p: _sharpness(p, -0.7)),
    "JPEG": ("Saving as a JPEG of quality 30", lambda p: compressed(p, 30)),
}
"""What ``unspur probe`` tries when no concept is named: how to say it, and the edit."""
