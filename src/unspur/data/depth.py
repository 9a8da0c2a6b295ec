"""Samples deeper than 8 bits, brought into range without stretching each image on its own."""

import numpy as np


def full_scale(samples: np.ndarray) -> float:
    """The value that stands for white: the top of 8, 12, 16, ... bits, whichever first fits.

    Files rarely say how many of their 16 bits are used. The steps are a factor of 16 apart, so
    dark and bright pictures from one device share a step and keep their difference in exposure.
    """
    peak = float(samples.max())
    if samples.dtype.kind == "f" and peak < 2:  # 0 to 1, with room for a filter's overshoot
        return 1.0
    return next((2.0**bits - 1 for bits in range(8, 32, 4) if peak < 2**bits), 2.0**32 - 1)


def to_bytes(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map ``black``..``white`` onto 0..255 as uint8, clipping what lies outside."""
    scaled = samples.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
