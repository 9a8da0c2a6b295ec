"""Scientific TIFFs that Pillow refuses, or decodes to the wrong values."""

import math
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import tifffile

from unspur.data.deep import Samples, tagged_samples


def is_unusual(stream: BinaryIO) -> bool:
    """Whether a TIFF's first page holds values of a type or in a layout that Pillow gets wrong."""
    stream.seek(0)
    try:
        with tifffile.TiffFile(stream) as file:
            page = file.pages.first
            is_little = file.byteorder == "<"
    except (ValueError, IndexError):  # Pillow says what is wrong with it
        return False
    finally:
        stream.seek(0)
    kind = page.dtype.str[1:] if page.dtype else "u1"
    is_grey = page.samplesperpixel == 1
    if kind == "u2":
        is_colour = page.samplesperpixel > 2 and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK
        return not (is_grey or (is_colour and page.planarconfig == tifffile.PLANARCONFIG.CONTIG))
    if kind in ("i2", "i4", "u4", "f4"):
        return not (is_grey and is_little)
    return kind not in ("b1", "u1")


def read_tiff(stream: BinaryIO, check_size: Callable[[int, int], None]) -> Samples:
    """The first page. Of several channels, the first three are red, green and blue."""
    with tifffile.TiffFile(stream) as file:
        page = file.pages.first
        layers = page.imagedepth * math.ceil(page.samplesperpixel / 4)  # each as large as RGBA
        check_size(page.imagewidth, page.imagelength * layers)
        planes = page.asarray(squeeze=False)[:, 0]  # (planes, height, width, samples in a plane)
        tags: dict[int, Any] = {tag.code: tag.value for tag in page.tags}
    values = np.concatenate(list(planes), axis=-1)
    return tagged_samples(values[..., :3] if values.shape[-1] > 2 else values[..., 0], tags)
