"""One mapping from stored values to grey for a data set whose images are deeper than 8 bits.

A file rarely says which of its values stand for black and white. Guessing for each file would
make a dark 16-bit picture look brighter than a well-lit one, which is a shortcut of the reader's
own making. So the range is measured once, over many files, and stored with the run.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from unspur.errors import InputError, some
from unspur.progress import log

# Values of one kind are comparable between files. CT is in Hounsfield units.
Kind = Literal["integer", "float", "ct"]
KINDS: tuple[Kind, ...] = ("integer", "float", "ct")

_AIR = -1024.0  # in Hounsfield units; anything lower is outside the scanner's field of view
_OUTLYING_PIXELS = 0.001  # hot and dead pixels
_OUTLYING_FILES = 0.02


@dataclass(frozen=True)
class Window:
    """The values shown as black and as white. A sigmoid window only approaches them."""

    black: float
    white: float
    sigmoid: bool = False

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Grey levels as uint8. NaN is black."""
        scaled = values.astype(np.float32)
        with np.errstate(over="ignore"):
            scaled -= self.black
            scaled *= 255 / (self.white - self.black)
        if self.sigmoid:
            scaled = 127.5 * (1 + np.tanh(scaled / 127.5 - 1))
        np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False)
        return np.rint(scaled, out=scaled).astype(np.uint8)


CT_WINDOW = Window(_AIR, 1023.0)  # air to dense bone, where no scan was there to be measured


@dataclass(frozen=True)
class Extent:
    """What one file says about the range of its data set."""

    kind: Kind
    low: float
    high: float
    window: Window | None = None  # the file's own


@dataclass(frozen=True)
class PixelScale:
    """The window for each kind of value in a data set; empty if all its images are 8-bit."""

    windows: Mapping[Kind, Window] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def is_given(self) -> bool:
        """Whether it is the user's own range, which alone serves every kind of value."""
        return len(self.windows) == len(KINDS) and len(set(self.windows.values())) == 1

    @cached_property
    def digest(self) -> str:
        """Equal for equal scales, in any process."""
        numbers = [
            (kind, float(window.black), float(window.white), window.sigmoid)
            for kind, window in self.windows.items()
        ]
        return hashlib.sha256(repr(sorted(numbers)).encode()).hexdigest()[:8]

    @classmethod
    def fit(cls, extents: Iterable[Extent]) -> "PixelScale":
        """The windows that hold the values of nearly all of these files."""
        by_kind: defaultdict[Kind, list[Extent]] = defaultdict(list)
        for extent in extents:
            by_kind[extent.kind].append(extent)
        if "integer" in by_kind and any(extent.high >= 2 for extent in by_kind.get("float", ())):
            # Floats that are not fractions of 1 are the same counts in another container.
            by_kind["integer"] += by_kind["float"]
            by_kind["float"] = by_kind["integer"]
        return cls({kind: _fit(by_kind[kind]) for kind in KINDS if kind in by_kind})

    @classmethod
    def from_range(cls, given: str | Sequence[float]) -> "PixelScale":
        """The user's own ``BLACK,WHITE``, for every kind of value."""
        try:
            black, white = map(float, given.split(",") if isinstance(given, str) else given)
        except (TypeError, ValueError):
            black = white = math.nan
        if not -math.inf < black < white < math.inf:
            raise InputError(
                f"--pixel-range {given!r} is not the value for black, then a larger one for "
                "white. Write it as 0,4095."
            )
        return cls(dict.fromkeys(KINDS, Window(black, white)))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PixelScale":
        return cls({kind: Window(**stored[kind]) for kind in KINDS if kind in stored})

    def to_json(self) -> dict[str, Any]:
        return {kind: asdict(window) for kind, window in self.windows.items()}


def measure_extent(kind: Kind, values: np.ndarray) -> Extent | None:
    """The range of one picture's values, without NaN and stray pixels; None if it has none."""
    step = max(1, math.isqrt(values.shape[0] * values.shape[1]) // 512)
    known = values[::step, ::step].ravel()
    known = known[np.isfinite(known)]
    if not known.size:
        return None
    if kind == "integer" and (_is_widened(known, 257) or _is_widened(known, 256)):
        return Extent(kind, 0, 2.0**16 - 1)
    low, high = _bounds(known, known, _OUTLYING_PIXELS)
    if kind == "ct":
        low = max(low, _AIR)
    return Extent(kind, low, high)


def guess_white(samples: np.ndarray) -> float:
    """White for a file with no data set to go by: the top of the first of 8, 12, 16, ... bits."""
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    peak = float(samples.max())
    if samples.dtype.kind == "f" and peak < 2:  # 0 to 1, with room for a filter's overshoot
        return 1.0
    if peak < 2**12 and _is_widened(samples, 257):
        return 2.0**16 - 1
    bits = next((bits for bits in range(8, 32, 4) if peak < 2**bits), 32)
    return 2.0**bits - 1


def warn_if_mixed(whites: Mapping[str, float]) -> None:
    """Warn if `guess_white` differed between files: a dark one may then look too bright."""
    top = max(whites.values(), default=0)
    if lower := [file for file, white in whites.items() if white < top]:
        log.warning(
            "This run has no range for deep images, and %d of %d have such low values that they "
            "were read as having fewer bits: %s. If they are only dark, they now look too bright: "
            "run find again with --pixel-range.",
            len(lower),
            len(whites),
            some(lower, 2),
        )


def _fit(extents: list[Extent]) -> Window:
    if windows := [extent.window for extent in extents if extent.window]:
        blacks = [window.black for window in windows]
        whites = [window.white for window in windows]
        black, white = _bounds(blacks, whites, _OUTLYING_FILES)
        return Window(black, white, sigmoid=all(window.sigmoid for window in windows))
    lows = [extent.low for extent in extents]
    highs = [extent.high for extent in extents]
    low, high = _bounds(lows, highs, _OUTLYING_FILES)
    span = high - low
    if 0 < span < max(low, -high) / 3:  # far from zero, as kelvins are
        return Window(low - span / 4, high + span / 4)

    # Powers of two are what sensors give, and do not move when a few files are added.
    black = 0.0 if low >= -abs(high) / 50 else -_power_above(-low)  # noise dips below zero
    if high <= 0 and black < 0:
        return Window(black, 0.0)
    if all(extent.kind == "float" for extent in extents) and high < 128:
        is_fraction = high <= 0 or 1 / 16 <= high <= 1.1
        return Window(black, 1.0 if is_fraction else _power_above(high))
    return Window(black, _power_above(max(high, 255) + 1) - 1)


def _bounds(lows: Any, highs: Any, outlying: float) -> tuple[float, float]:
    low = np.quantile(lows, outlying, method="lower")
    high = np.quantile(highs, 1 - outlying, method="higher")
    return float(low), float(high)


def _power_above(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value))


def _is_widened(samples: np.ndarray, factor: int) -> bool:
    """Whether these are 8-bit values times ``factor``, and so span 16 bits however dark."""
    if samples.min() < 0 or samples.max() >= 2**16 or (samples % np.int32(factor)).any():
        return False
    return len(np.unique(samples)) > 2  # a flat picture may be a multiple by chance
