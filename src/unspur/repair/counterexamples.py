"""Make the counterexamples that the data lacks: the same subject, with the shortcut changed.

Each picture is split into its subject and the regions that show a marked concept. Those regions
are then blanked, or swapped for another class's. A marked measurement is simply turned up or down.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from unspur.concepts.presence import cut
from unspur.edits.paste import composite

_GREY = Image.new("RGB", (1, 1), (120, 120, 120))
_KEEP = 0.5  # a place is kept as part of the subject from this level up
_ERASE = 0.3  # and is erased with the subject from this one, so that none of it is left
_ROUNDS = 2


def subject_maps(
    patches: np.ndarray, concepts: np.ndarray, subjects: np.ndarray | None
) -> np.ndarray:
    """(n, h, w), near 1 on what the class is about and near 0 where a concept shows.

    ``patches`` is (n, h, w, d); ``concepts`` (s, d) are the marked concepts' vectors and
    ``subjects`` (k, d) the class names', if they have any. One patch's likeness to a phrase is
    noisy. So the smoothed likenesses only label the patches, and a linear classifier fitted to
    those labels over all the pictures draws the maps.
    """
    x = patches.reshape(-1, patches.shape[-1]).astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)
    level = -_standard(_standard(x @ concepts.T).max(axis=1))
    if subjects is not None:
        level += _standard((x @ subjects.T).max(axis=1))
    x -= x.mean(axis=0)
    covariance = x.T @ x / len(x)
    covariance += (np.trace(covariance) / len(covariance) + 1e-9) * np.eye(len(covariance))
    for _ in range(_ROUNDS):
        smooth = _smooth(level.reshape(patches.shape[:3]), 1.0)
        smooth = (smooth - smooth.mean(axis=(1, 2), keepdims=True)).reshape(-1, 1)
        label = (smooth > cut(smooth)).ravel().astype(np.float32)
        direction = np.linalg.solve(covariance, x.T @ (label - label.mean()) / len(x))
        level = x @ direction.astype(np.float32) + label.mean()
    return _smooth(level.reshape(patches.shape[:3]), 0.7)


def without_subject(picture: Image.Image, subject: np.ndarray) -> Image.Image:
    """The picture with its subject painted out in the colours around it."""
    from scipy.ndimage import gaussian_filter

    hole = subject > _ERASE
    small = np.asarray(picture.resize(hole.shape[::-1], Image.Resampling.BOX), np.float32)
    known = ~hole[..., None] + 1e-6
    reach = (len(hole) / 7, len(hole) / 7, 0)
    paint = gaussian_filter(small * known, reach) / gaussian_filter(known, reach)
    return composite(picture, Image.fromarray(paint.round().astype(np.uint8)), hole)


def in_surroundings(
    picture: Image.Image, subject: np.ndarray, surroundings: Image.Image = _GREY
) -> Image.Image:
    """The picture's subject, with ``surroundings`` (default: blank) everywhere else."""
    return composite(picture, surroundings, subject < _KEEP)


def donors(y: np.ndarray, shown: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, one of another class that differs from it in the concepts ``shown`` (n, s)."""
    shown = _standard(shown)
    chosen = np.empty(len(y), int)
    for row in range(len(y)):
        others = np.flatnonzero(y != y[row])
        distance = np.square(shown[others] - shown[row]).sum(axis=1) + 1e-9
        chosen[row] = rng.choice(others, p=distance / distance.sum())
    return chosen


def adjusted(picture: Image.Image, measurements: Sequence[str], amounts: np.ndarray) -> Image.Image:
    """The picture with each of `ADJUSTABLE`'s ``measurements`` moved by an amount in [-1, 1]."""
    for name, amount in zip(measurements, amounts, strict=True):
        picture = ADJUSTABLE[name](picture, float(amount))
    return picture


def _cast(*channels: float) -> Callable[[Image.Image, float], Image.Image]:
    def shift(picture: Image.Image, amount: float) -> Image.Image:
        gains = 1 + 0.25 * amount * np.array(channels)
        return picture.convert("RGB", tuple(np.eye(3, 4).ravel() * gains.repeat(4)))

    return shift


def _blur(picture: Image.Image, amount: float) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(abs(amount) * min(picture.size) / 80))


ADJUSTABLE: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "brightness": lambda picture, amount: ImageEnhance.Brightness(picture).enhance(2**amount),
    "contrast": lambda picture, amount: ImageEnhance.Contrast(picture).enhance(2**amount),
    "saturation": lambda picture, amount: ImageEnhance.Color(picture).enhance(1 + amount),
    "greyscale": lambda picture, _: ImageEnhance.Color(picture).enhance(0),
    "warmth": _cast(1, 0, -1),
    "tint": _cast(-0.5, 1, -0.5),
    "sharpness": _blur,
    "size": _blur,
}


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-9)


def _smooth(maps: np.ndarray, cells: float) -> np.ndarray:
    """``cells`` is the radius on a grid of 14 by 14."""
    from scipy.ndimage import gaussian_filter

    radius = cells * maps.shape[1] / 14
    return gaussian_filter(maps, (0, radius, radius), mode="nearest")
