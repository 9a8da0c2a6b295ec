"""Cut a thing out of the pictures that show it, so that it can be pasted into any other.

The encoder says only which cells of a grid it lies in. Its outline is then drawn pixel by pixel:
a pixel belongs to it if pixels like it are far commoner in those cells than anywhere else.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter

from unspur.concepts.regions import masks_from
from unspur.data.boxes import Box
from unspur.experiments.paste import enlarged, in_pixels

_COLOUR_LEVELS = 8
_CONTRASTS = (-40, -12, 12, 40)  # grey levels above a pixel's surroundings
_SORTS_OF_PIXEL = _COLOUR_LEVELS**3 * (len(_CONTRASTS) + 1)
_FAR_COMMONER = 3.0
_CELL = 8  # pixels, for spotting
_JITTER = 0.15  # of a cut-out's size


@dataclass(frozen=True)
class CutOut:
    pixels: Image.Image
    """RGBA"""
    box: Box
    """Where it lay in its picture."""

    @classmethod
    def of(cls, picture: Image.Image, mask: np.ndarray) -> "CutOut":
        """``mask`` is (h, w) bool, at any resolution, and not empty."""
        alpha = enlarged(mask, picture.size)
        left, top, right, bottom = alpha.getbbox() or (0, 0, 1, 1)
        pixels = picture.convert("RGBA")
        pixels.putalpha(alpha)
        width, height = picture.size
        box = (left / width, top / height, right / width, bottom / height)
        return cls(pixels.crop((left, top, right, bottom)), box)

    def pasted_into(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        """At its own place and size, or near them. ``picture`` is left as it is."""
        jitter = rng.choice([0, _JITTER])
        start = np.array(self.box[:2])
        size = np.array(self.box[2:]) - start
        start = start + size * rng.uniform(-jitter, jitter, 2)
        size = size * rng.uniform(1 - jitter, 1 + jitter)
        start = start.clip(0, (1 - size).clip(0))
        left, top, right, bottom = in_pixels((*start, *(start + size)), picture.size)
        pixels = self.pixels.resize((right - left, bottom - top), Image.Resampling.BICUBIC)
        pasted = picture.copy()
        pasted.paste(pixels, (left, top), pixels)
        return pasted


@dataclass(frozen=True)
class Spotter:
    """Finds a thing without the encoder: by its sorts of pixel, in the cells where it has lain."""

    is_its_sort: np.ndarray
    """(sorts,) bool"""
    has_lain: np.ndarray
    """(h, w) bool"""
    clutter: float = 0.0
    """The most that any cell of a typical picture without it has of such pixels."""

    @classmethod
    def of(
        cls, pictures: Sequence[Image.Image], masks: np.ndarray, others: Sequence[Image.Image]
    ) -> "Spotter":
        """The arguments are those of `cut_out`."""
        has_lain = np.asarray(masks.any(axis=0))
        pictures = [_reduced(picture, has_lain) for picture in pictures]
        others = [_reduced(other, has_lain) for other in others]
        inside = _shares_under(pictures, masks).mean(axis=0)
        usual = _shares_under(others, masks).mean(axis=0) + 1 / _SORTS_OF_PIXEL
        spotter = cls(inside > _FAR_COMMONER * usual, has_lain)
        clutter = np.median([spotter._shares(other).max() for other in others])
        return replace(spotter, clutter=float(clutter))

    def __call__(self, picture: Image.Image) -> np.ndarray:
        """(h, w) bool. It would rather take in too much than leave some of the thing."""
        return masks_from(self._shares(picture)[None] - self.clutter)[0]

    def _shares(self, picture: Image.Image) -> np.ndarray:
        """(h, w) the share of each cell's pixels that are of its sorts."""
        height, width = self.has_lain.shape
        is_like_it = self.is_its_sort[_sorts_of_pixel(_reduced(picture, self.has_lain), height)]
        return self.has_lain * is_like_it.reshape(height, _CELL, width, _CELL).mean(axis=(1, 3))


def cut_out(
    pictures: Sequence[Image.Image], masks: np.ndarray, others: Sequence[Image.Image]
) -> list[CutOut]:
    """From each picture, the cells of its one of ``masks`` (n, h, w), and the outline in them.

    An outline may miss a part of the thing, and the cells bring their surroundings along, so both
    are of use. ``others`` are n pictures without the thing.
    """
    by_cells = [CutOut.of(picture, mask) for picture, mask in zip(pictures, masks, strict=True)]
    found = zip(pictures, outlines(pictures, masks, others), strict=True)
    return by_cells + [CutOut.of(picture, outline) for picture, outline in found if outline.any()]


def outlines(
    pictures: Sequence[Image.Image], masks: np.ndarray, others: Sequence[Image.Image]
) -> list[np.ndarray]:
    """For each picture, (height, width) bool: the pixels of the thing."""
    from scipy import ndimage

    cells = masks.shape[1]
    sorts = [_sorts_of_pixel(picture, cells) for picture in pictures]
    insides = [_covered(mask, one.size) for one, mask in zip(pictures, masks, strict=True)]
    inside = np.array([_shares(one[at]) for one, at in zip(sorts, insides, strict=True)])
    outside = np.array([_shares(one[~at]) for one, at in zip(sorts, insides, strict=True)])
    usual = np.maximum(outside.mean(axis=0), _shares_under(others, masks).mean(axis=0))

    found = []
    for row, (sort, is_inside) in enumerate(zip(sorts, insides, strict=True)):
        # What only this picture has is not the thing, and nor is what it has all over.
        in_the_others = (inside.sum(axis=0) - inside[row]) / max(len(inside) - 1, 1)
        elsewhere = np.maximum(usual, outside[row]) + 1 / _SORTS_OF_PIXEL
        outline = is_inside & (in_the_others > _FAR_COMMONER * elsewhere)[sort]
        outline = ndimage.binary_dilation(outline, iterations=max(len(sort) // 128, 1))
        found.append(ndimage.binary_fill_holes(outline))
    return found


def _sorts_of_pixel(picture: Image.Image, cells: int) -> np.ndarray:
    """(height, width) integers, by each pixel's colour and by its contrast with its cell."""
    grey = picture.convert("L")
    around = grey.filter(ImageFilter.BoxBlur(max(picture.height // cells, 1)))
    sort = np.digitize(np.asarray(grey, int) - np.asarray(around, int), _CONTRASTS)
    for band in np.asarray(picture, int).transpose(2, 0, 1):
        sort = sort * _COLOUR_LEVELS + band * _COLOUR_LEVELS // 256
    return sort


def _shares(sorts: np.ndarray) -> np.ndarray:
    return np.bincount(sorts, minlength=_SORTS_OF_PIXEL) / max(len(sorts), 1)


def _shares_under(pictures: Sequence[Image.Image], masks: np.ndarray) -> np.ndarray:
    """(n, sorts) for the pixels of each picture under its mask."""
    pairs = zip(pictures, masks, strict=True)
    return np.array(
        [_shares(_sorts_of_pixel(one, len(mask))[_covered(mask, one.size)]) for one, mask in pairs]
    )


def _reduced(picture: Image.Image, grid: np.ndarray) -> Image.Image:
    height, width = grid.shape
    return picture.resize((_CELL * width, _CELL * height), Image.Resampling.BOX)


def _covered(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(enlarged(mask, size)) > 127
