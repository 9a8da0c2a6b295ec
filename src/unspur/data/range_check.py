"""Whether other images can be shown through the range that a run took from its training images.

Values from 0 to 60,000 in a run made on 0 to 4,095 may have more bits or more light. The files do
not say which, so they are refused, and neither clipped nor stretched.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress

from unspur.data.images import UnreadableImage, decode, file_extent
from unspur.data.scale import Extent, PixelScale
from unspur.errors import InputError, some
from unspur.progress import log

_FILES_CHECKED = 64
_MOST_MISFITS = 0.1  # as a share; the training images have a few outliers too
_OVERSHOOT = 0.5  # how far past its range a picture may reach, as a share of that range
_NEARLY_BLACK = 1 / 16  # of the range, which is four bits too few
_WHITE_OF_16_BITS = 2.0**16 - 1


def check_range(files: Sequence[str], scale: PixelScale, darkest: Callable[[], float]) -> None:
    """Refuse images of which a sample would be clipped, black, or scaled by a guess.

    ``darkest`` gives the mean brightness of the darkest training image, from 0 to 1.
    """
    ordered = sorted(set(files) - {""})
    sample = random.Random(0).sample(ordered, min(len(ordered), _FILES_CHECKED))
    misfits = {}
    for file in sample:
        extent = file_extent(file)
        if extent and not _fits(file, extent, scale, darkest):
            misfits[file] = extent
    if not misfits:
        return
    problem = _described(misfits, len(sample), scale)
    if len(misfits) > _MOST_MISFITS * len(sample):
        raise InputError(problem)
    log.warning("%s", problem)


def _fits(file: str, extent: Extent, scale: PixelScale, darkest: Callable[[], float]) -> bool:
    if extent.kind == "ct":  # Hounsfield units mean the same in every scan
        return True
    window = scale.windows.get(extent.kind)
    if window is None:
        return _range_is_evident(file, extent, scale)
    low = (extent.low - window.black) / (window.white - window.black)
    high = (extent.high - window.black) / (window.white - window.black)
    if high < _NEARLY_BLACK and high < darkest():
        return False
    if scale.is_given:  # it may clip on purpose, but not a whole picture
        return low < 1
    return low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT


def _range_is_evident(file: str, extent: Extent, scale: PixelScale) -> bool:
    """For values of a kind that the run has no range for: whether the file alone settles it."""
    white = 0.0
    with suppress(UnreadableImage):  # it is reported when it is used
        white = decode(file, scale=scale).guessed_white
    if not white:  # the file states it
        return True
    if extent.low < -white / 50:
        return False
    if white == 1:  # floats from 0 to 1
        return True
    fills_16_bits = white == _WHITE_OF_16_BITS and extent.high > white / 4
    is_8_bit_run = not scale.windows
    return is_8_bit_run and (white == 255 or fills_16_bits)


def _described(misfits: dict[str, Extent], checked: int, scale: PixelScale) -> str:
    low = min(extent.low for extent in misfits.values())
    high = max(extent.high for extent in misfits.values())
    kind = next(iter(misfits.values())).kind
    if window := scale.windows.get(kind):
        expected = f"shows {window.black:g} as black and {window.white:g} as white"
    elif scale.windows:
        expected = f"was made on images with no {kind} values"
    else:
        expected = "was made on 8-bit images"
    return (
        f"{len(misfits)} of the {checked} images checked have values from {low:g} to {high:g} "
        f"({some(misfits, 2)}), but this run {expected}. Convert them to the range of the "
        "training images or to 8 bits, or run `unspur find` again with a --pixel-range for both."
    )
