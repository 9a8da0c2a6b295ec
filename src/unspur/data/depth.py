"""Samples deeper than 8 bits, brought into range without stretching each image on its own."""

from collections.abc import Mapping

import numpy as np

from unspur.errors import some
from unspur.progress import log


def full_scale(samples: np.ndarray) -> float:
    """The value that stands for white: the top of 8, 12, 16, ... bits, whichever first fits.

    Files rarely say how many of their 16 bits are used. The steps are a factor of 16 apart, so
    dark and bright pictures from one device share a step and keep their difference in exposure.
    """
    peak = float(samples.max())
    if samples.dtype.kind == "f" and peak < 2:  # 0 to 1, with room for a filter's overshoot
        return 1.0
    if _is_widened(samples, peak):
        return 2.0**16 - 1
    return next((2.0**bits - 1 for bits in range(8, 32, 4) if peak < 2**bits), 2.0**32 - 1)


def warn_if_mixed(whites: Mapping[str, float]) -> None:
    """Warn if `full_scale` differed between files: a dark one may then look too bright.

    One file cannot tell a dark 16-bit picture from a bright 12-bit one, and its result may not
    depend on other files, because it is cached by content.
    """
    top = max(whites.values(), default=0)
    if lower := [file for file, white in whites.items() if white < top]:
        log.warning(
            "%d of %d deep images have such low values that they were read as having fewer bits: "
            "%s. If they are only dark, they now look too bright: convert the set to 8 bits with "
            "one scale.",
            *(len(lower), len(whites), some(lower, 2)),
        )


def to_bytes(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map ``black``..``white`` onto 0..255 as uint8, clipping what lies outside."""
    scaled = samples.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _is_widened(samples: np.ndarray, peak: float) -> bool:
    """Whether these are 8-bit values times 257, and so span 16 bits however dark they are."""
    if peak >= 2**12 or peak % 257 or (samples % 257).any():
        return False
    return len(np.unique(samples)) > 2  # a flat 12-bit picture may be a multiple by chance
