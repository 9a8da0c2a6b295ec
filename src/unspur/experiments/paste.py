"""Put what one picture shows into another: CutMix, compositing through a mask, and mixup.

Places are fractions of a picture's width and height, so pictures of any size can be combined.
Every function returns a new picture with the size of ``image``.
"""

import numpy as np
from PIL import Image

from unspur.data.boxes import Box


def in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """``box`` in a picture of ``size`` (width, height): inside it, and at least one pixel."""
    width, height = size
    left, top, right, bottom = box
    left = min(max(round(left * width), 0), width - 1)
    top = min(max(round(top * height), 0), height - 1)
    right = min(max(round(right * width), left + 1), width)
    bottom = min(max(round(bottom * height), top + 1), height)
    return left, top, right, bottom


def crop(image: Image.Image, box: Box) -> Image.Image:
    """The part of ``image`` inside ``box``."""
    return image.crop(in_pixels(box, image.size))


def paste(image: Image.Image, donor: Image.Image, box: Box, *, at: Box) -> Image.Image:
    """CutMix: ``donor``'s ``box``, stretched to cover ``at`` in ``image``."""
    left, top, right, bottom = in_pixels(at, image.size)
    pasted = image.copy()
    pasted.paste(crop(donor, box).resize((right - left, bottom - top)), (left, top))
    return pasted


def enlarged(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """A mask (h, w), boolean or between 0 and 1, as a smooth grey picture of ``size``."""
    levels = np.round(np.clip(mask, 0.0, 1.0) * 255).astype(np.uint8)
    return Image.fromarray(levels).resize(size, Image.Resampling.BILINEAR)


def composite(image: Image.Image, donor: Image.Image, mask: np.ndarray) -> Image.Image:
    """Show ``donor`` where ``mask`` is 1 and ``image`` where it is 0.

    ``mask`` is (h, w), boolean or between 0 and 1, at any resolution. It is enlarged smoothly,
    so that the seam is no cue.
    """
    return Image.composite(donor.resize(image.size), image, enlarged(mask, image.size))


def mixup(image: Image.Image, donor: Image.Image, *, share: float = 0.25) -> Image.Image:
    """Blend the two pictures; ``share`` is the donor's part."""
    return Image.blend(image, donor.resize(image.size), share)


def transplant(image: Image.Image, donor: Image.Image, mask: np.ndarray) -> Image.Image:
    """`composite`, with the donor's colours shifted to match ``image`` around the mask."""
    smooth = enlarged(mask, image.size)
    box = smooth.getbbox()
    pasted = image.copy()
    if box is None:
        return pasted
    shift = _surroundings(_cells(image, mask) - _cells(donor, mask), mask)
    bands = [_part(Image.fromarray(band), box, image.size) for band in shift.transpose(2, 0, 1)]
    matched = _part(donor, box, image.size) + np.stack(bands, axis=2)
    pasted.paste(Image.fromarray(matched.clip(0, 255).astype(np.uint8)), box, smooth.crop(box))
    return pasted


def inpaint(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The picture with ``mask`` (h, w) painted out in the colours around it."""
    paint = _surroundings(_cells(image, mask), mask).round().astype(np.uint8)
    return composite(image, Image.fromarray(paint), mask)


def with_gains(image: Image.Image, gains: np.ndarray) -> Image.Image:
    """The RGB picture with each channel multiplied by its one of ``gains`` (3,)."""
    matrix = np.eye(3, 4) * gains[:, None]
    return image.convert("RGB", tuple(matrix.ravel()))


def _part(image: Image.Image, box: tuple[int, int, int, int], size: tuple[int, int]) -> np.ndarray:
    """The pixels in ``box``, were the picture resized to ``size``."""
    left, top, right, bottom = box
    source = np.array(box) * np.tile(image.size, 2) / np.tile(size, 2)
    return np.asarray(image.resize((right - left, bottom - top), box=tuple(source)))


def _cells(image: Image.Image, mask: np.ndarray) -> np.ndarray:
    """(h, w, 3) the mean colour of each of the mask's cells."""
    return np.asarray(image.resize(mask.shape[::-1], Image.Resampling.BOX), np.float32)


def _surroundings(cells: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(h, w, 3) for each cell, the mean of the nearby ``cells`` that are outside the mask."""
    from scipy.ndimage import gaussian_filter

    outside = (mask[..., None] == 0).astype(np.float32) + np.float32(1e-6)
    reach = (len(mask) / 10, len(mask) / 10, 0)
    return gaussian_filter(cells * outside, reach) / gaussian_filter(outside, reach)
