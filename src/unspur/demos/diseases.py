"""Paint diseases on a leaf. Each ranges from faint to plain, so some leaves are hard to call."""

import numpy as np
from PIL import Image

from unspur.demos.drawing import CANVAS, Locate, as_image, noise


def spots(blade: Image.Image, locate: Locate, rng: np.random.Generator) -> None:
    """Brown spots with yellow haloes."""
    count = rng.integers(2, 8)
    centres = locate(rng.uniform(0.12, 0.8, count), rng.uniform(-0.75, 0.75, count))
    distance = _distance(centres, radii=rng.uniform(4, 11, count))
    distance *= 1 + 0.13 * noise(rng, 56, 56)
    for colour, reach, softness, opacity in (
        ((208, 190, 62), 2.3, 1.2, 0.8),
        ((78, 46, 26), 1.1, 0.25, 1.0),
        ((150, 104, 58), 0.7, 0.4, 0.9),
    ):
        _paint(blade, colour, (reach - distance) / softness, opacity)


def mildew(blade: Image.Image, locate: Locate, rng: np.random.Generator) -> None:
    """Patches of white powder."""
    count = rng.integers(3, 9)
    centres = locate(rng.uniform(0.12, 0.8, count), rng.uniform(-0.75, 0.75, count))
    distance = _distance(centres, radii=rng.uniform(22, 46, count))
    powder = 0.15 * noise(rng, 30, 30) + 0.2 * noise(rng, 200, 200)
    _paint(blade, (236, 240, 234), 1.3 - distance + powder, rng.uniform(0.2, 0.6))


def scorch(blade: Image.Image, locate: Locate, rng: np.random.Generator) -> None:
    """A tip that has dried to a reddish brown."""
    tip = locate(np.ones(1), 0)
    distance = _distance(tip, radii=rng.uniform(70, 190, 1))
    distance *= 1 + 0.08 * noise(rng, 24, 24)
    _paint(blade, (150, 78, 40), (1 - distance) / 0.25, rng.uniform(0.7, 0.95))


def _distance(centres: np.ndarray, *, radii: np.ndarray) -> np.ndarray:
    """From each pixel to the nearest of the (n, 2) ``centres``, in units of its radius."""
    y, x = np.ogrid[:CANVAS, :CANVAS]
    squares = [
        ((x - a) ** 2 + (y - b) ** 2) / r**2 for (a, b), r in zip(centres, radii, strict=True)
    ]
    return np.sqrt(np.min(squares, axis=0))


def _paint(
    blade: Image.Image, colour: tuple[int, int, int], depth: np.ndarray, opacity: float
) -> None:
    """Paint nothing where ``depth`` is under 0, and at the full ``opacity`` where it is over 1."""
    cover = opacity * np.clip(depth, 0, 1)
    blade.paste(colour, mask=as_image(255 * cover))
