"""Scientific TIFFs: those that Pillow refuses, decodes to the wrong values, or reads a part of."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from unspur.data.deep import Samples, tagged_samples

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def is_unusual(stream: BinaryIO) -> bool:
    """Whether a TIFF is one for `read_tiff`, and not for Pillow."""
    stream.seek(0)
    try:
        with tifffile.TiffFile(stream) as file:
            return _has_several_pictures(file) or not _pillow_can_read(file)
    except (ValueError, IndexError):  # Pillow says what is wrong with it
        return False
    finally:
        stream.seek(0)


def read_tiff(stream: BinaryIO, check_size: Callable[[int, int], None]) -> Samples:
    """One band is grey. Of several, the first three are red, green and blue.

    Bands may be stored together, in planes, or as pages that are marked as channels. Any other
    stack of pages is refused, since no one of them stands for the rest.
    """
    with tifffile.TiffFile(stream) as file:
        first = file.pages.first
        pages = _pages_of_bands(file)
        if first.photometric not in (*_GREY, PHOTOMETRIC.RGB):
            raise ValueError("its colours are neither grey nor RGB; save it as RGB")
        layers = math.ceil(len(pages) * first.samplesperpixel / 4)  # each as large as RGBA
        check_size(first.imagewidth, first.imagelength * layers)
        # A page is (planes, depth, height, width, bands in a plane).
        planes = [plane for page in pages for plane in page.asarray(squeeze=False)[:, 0]]
        tags: dict[int, Any] = {tag.code: tag.value for tag in first.tags}
    bands = np.concatenate(planes, axis=-1)
    alpha = None
    if _has_alpha(first):
        if bands.dtype == np.uint8:
            alpha = Image.fromarray(bands[..., -1])
        bands = bands[..., :-1]
    orientation = int(tags.get(ExifTags.Base.Orientation, 1))
    return tagged_samples(_as_grey_or_rgb(bands), tags, alpha=alpha, orientation=orientation)


def _as_grey_or_rgb(bands: np.ndarray) -> np.ndarray:
    if bands.shape[-1] == 1:
        return bands[..., 0]
    if bands.shape[-1] == 2:
        return np.dstack([bands, np.zeros_like(bands[..., 0])])
    return bands[..., :3]


def _pillow_can_read(file: tifffile.TiffFile) -> bool:
    page = file.pages.first
    kind = page.dtype.str[1:] if page.dtype else "u1"
    if page.samplesperpixel == 1:
        if kind in ("i2", "i4", "u4", "f4"):
            return file.byteorder == "<"
        return kind in ("b1", "u1", "u2")
    if page.photometric in _GREY or kind not in ("u1", "u2"):
        return False
    if page.photometric != PHOTOMETRIC.RGB:  # CMYK, YCbCr and Lab, which Pillow converts
        return kind == "u1" or page.planarconfig == PLANARCONFIG.CONTIG
    is_rgb_or_rgba = page.samplesperpixel == 3 or _has_alpha(page)
    return is_rgb_or_rgba and page.planarconfig == PLANARCONFIG.CONTIG


def _has_alpha(page: tifffile.TiffPage) -> bool:
    """Whether the page is grey or RGB with one more band, which is its opacity."""
    colours = 1 if page.photometric in _GREY else 3
    is_marked = any(meaning in _ALPHA for meaning in page.extrasamples)
    return is_marked and page.samplesperpixel == colours + 1


def _pictures(file: tifffile.TiffFile) -> Iterator[Any]:
    """The first page, and the others that are no thumbnail, level of a pyramid or mask."""
    first = file.pages.first
    yield first
    for page in islice(file.pages, 1, None):
        about: Any = page.keyframe
        is_small = about.imagewidth <= math.ceil(first.imagewidth / 2)
        if not (about.is_reduced or about.is_mask or is_small):
            yield page


def _unpaged_depth(file: tifffile.TiffFile) -> int:
    """The number of pictures, in a volume or a large ImageJ stack, which have only one page."""
    imagej = file.imagej_metadata or {}
    return max(file.pages.first.imagedepth, imagej.get("images", 1))


def _has_several_pictures(file: tifffile.TiffFile) -> bool:
    return _unpaged_depth(file) > 1 or len(list(islice(_pictures(file), 2))) > 1


def _pages_of_bands(file: tifffile.TiffFile) -> list[Any]:
    pages = list(_pictures(file))
    count = max(len(pages), _unpaged_depth(file))
    if count == 1:
        return pages
    series = file.series[0]
    if series.axes == "CYX" and series.shape[0] == len(pages) == count:
        return pages
    raise ValueError(
        f"it is a stack of {count} pictures; save the one to use, or a projection, as its own file"
    )
