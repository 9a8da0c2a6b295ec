"""Draw the demo's pictures: a leaf on a table, perhaps diseased, perhaps beside a ruler."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

SIZE = 256
CANVAS = 2 * SIZE  # drawn large and reduced, for smooth edges

_WOODS = ((176, 132, 92), (128, 90, 62), (204, 174, 134))
_CLOTHS = ((226, 222, 210), (150, 170, 186), (84, 92, 102), (206, 192, 182), (188, 196, 190))
_GREENS = ((62, 132, 52), (84, 148, 56), (46, 112, 60), (104, 152, 58))
_RULERS = ((246, 206, 70), (250, 218, 110), (240, 190, 60))

Locate = Callable[[np.ndarray, np.ndarray | float], np.ndarray]
"""Gives the pixels of places on a blade, from how far along and across it they are."""
Disease = Callable[[Image.Image, Locate, np.random.Generator], None]
"""Paints itself on a blade."""


@dataclass(frozen=True)
class Ruler:
    centimetres: int = 10
    """At most 10, which spans the picture."""
    edges: int = 4
    """How many edges of the picture it may lie along, counting from the bottom one."""


def draw_leaf(
    *, disease: Disease | None, ruler: Ruler | None, seed: int, wooden: bool | None = None
) -> Image.Image:
    """One ``SIZE`` x ``SIZE`` picture. The seed alone decides the table, the leaf and the light.

    ``wooden`` overrules its choice between wood and cloth.
    """
    scene, course, tool = np.random.default_rng(seed).spawn(3)
    wooden_by_chance = scene.random() < 0.4
    picture = _table(scene, wooden_by_chance if wooden is None else wooden)
    if ruler is not None:
        lay_ruler(picture, ruler, tool)
    leaf = _leaf(scene, disease, course)
    shift = tuple(scene.uniform(-22, 22, 2))
    leaf = leaf.rotate(scene.uniform(0, 360), Image.Resampling.BILINEAR, translate=shift)
    _lay(picture, leaf, shadow=9)
    return photograph(picture, scene)


def photograph(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Reduce a ``CANVAS`` x ``CANVAS`` picture to ``SIZE``, under uneven light."""
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    across, down = rng.uniform(-0.07, 0.07, 2)
    light = rng.uniform(0.96, 1.08) + across * x + down * y - 0.05 * (x**2 + y**2)
    return as_image(np.asarray(picture.reduce(CANVAS // SIZE)) * light[..., None])


def _table(rng: np.random.Generator, wooden: bool) -> Image.Image:
    if wooden:
        colour = rng.choice(_WOODS)
        shade = 0.05 * noise(rng, 40, 3) + 0.035 * noise(rng, 220, 10)
        shade[rng.integers(160) :: 170] -= 0.45  # the gaps between planks
    else:
        colour = rng.choice(_CLOTHS)
        shade = 0.015 * (noise(rng, 6, 6) + noise(rng, 256, 40) + noise(rng, 40, 256))
    return as_image(colour * (1 + np.rot90(shade, int(rng.integers(2)))[..., None]))


def _leaf(
    rng: np.random.Generator, disease: Disease | None, course: np.random.Generator
) -> Image.Image:
    """The disease takes its chances from ``course``, so that it changes nothing else."""
    length = rng.uniform(290, 350)
    width = rng.uniform(78, 112)
    bend = rng.uniform(-60, 60)
    taper = rng.uniform(0.62, 0.85)
    teeth = rng.choice([0, 0.05, 0.08])

    def point(along: np.ndarray, across: np.ndarray | float) -> np.ndarray:
        """Pixels for places on the blade: 0 to 1 from stalk to tip, -1 to 1 from edge to edge."""
        half = width * np.sin(np.pi * np.clip(along, 0, 1) ** taper) * (1 - 0.25 * along**3)
        x = CANVAS / 2 + (along - 0.45) * length
        return np.stack([x, CANVAS / 2 + bend * (along - 0.5) ** 2 + across * half], axis=-1)

    def path(along: np.ndarray, across: np.ndarray | float) -> list[float]:
        return point(along, across).ravel().tolist()

    along = np.linspace(0, 1, 400)
    edge = 1 + teeth * (along * 22 % 1)
    green = rng.choice(_GREENS) * rng.uniform(0.92, 1.08, 3)
    mottle = 1 + 0.06 * noise(rng, 7, 7) + 0.025 * noise(rng, 150, 150)
    blade = as_image(green * mottle[..., None])
    pen = ImageDraw.Draw(blade, "RGBA")
    pen.polygon(path(along, 1.2) + path(along[::-1], 0), fill=(0, 30, 10, 38))
    step = np.linspace(0, 1, 12)
    for start in np.linspace(0.05, 0.76, rng.integers(6, 9)):
        for side in (-1, 1):
            vein = path(start + 0.015 * side + 0.17 * step**1.4, 0.94 * side * step)
            pen.line(vein, fill=(205, 228, 150, 105), width=2)
    if disease is not None:
        disease(blade, point, course)
    _soil(pen, point(rng.uniform(0.1, 0.85, 16), rng.uniform(-0.7, 0.7, 16)), rng)
    midrib = np.linspace(-0.16, 0.96, 24)
    outline = Image.new("L", blade.size)
    cutter = ImageDraw.Draw(outline)
    cutter.polygon(path(along, edge) + path(along[::-1], -edge[::-1]), fill=255)
    cutter.line(path(midrib[:8], 0), fill=255, width=8)
    for end, thickness in ((24, 2), (16, 4), (8, 5)):
        pen.line(path(midrib[:end], 0), fill=(178, 204, 118), width=thickness)
    blade.putalpha(outline)
    return blade


def _soil(pen: ImageDraw.ImageDraw, places: np.ndarray, rng: np.random.Generator) -> None:
    """Put water drops and crumbs of earth, which any leaf may have, at some of 16 ``places``."""
    for x, y in places[: rng.integers(5)]:
        radius = rng.uniform(3, 8)
        pen.circle((x + 1, y + 2), radius, fill=(10, 40, 16, 110))
        pen.circle((x, y), radius, fill=(190, 226, 170, 90))
        pen.circle((x - radius / 3, y - radius / 3), radius / 3, fill=(255, 255, 255, 210))
    for place in places[4 : rng.choice([4, 4, 7, 11, 16])]:
        for x, y in place + rng.normal(0, 2, (3, 2)):
            pen.circle((x, y), rng.uniform(1, 3), fill=(70, 56, 44, 230))


def lay_ruler(picture: Image.Image, ruler: Ruler, rng: np.random.Generator) -> None:
    """Put a ruler along one edge of a ``CANVAS`` x ``CANVAS`` picture."""
    layer = Image.new("RGBA", (CANVAS, CANVAS))
    pen = ImageDraw.Draw(layer)
    font = ImageFont.load_default(24)
    ink = (40, 32, 24)
    top = int(rng.integers(408, 424))
    ticks = 5 * (ruler.centimetres + 1)
    left = (CANVAS - 8 * ticks - 24) // 2
    pen.rounded_rectangle((left, top, CANVAS - left, top + 72), 6, fill=tuple(rng.choice(_RULERS)))
    for tick in range(ticks):
        x = left + 16 + 8 * tick
        pen.line((x, top, x, top + (14 if tick % 5 else 28)), fill=ink, width=2)
        if tick % 5 == 0:
            pen.text((x, top + 48), str(tick // 5), fill=ink, font=font, anchor="mm")
    angle = 90 * rng.integers(ruler.edges) + rng.uniform(-5, 5)
    slide = (left - 24) * rng.uniform(-1, 1)
    layer = ImageChops.offset(layer, round(slide), 0)
    _lay(picture, layer.rotate(angle, Image.Resampling.BILINEAR), shadow=4)


def _lay(picture: Image.Image, layer: Image.Image, *, shadow: int) -> None:
    """Put a cut-out on the picture, over its shadow."""
    shade = layer.getchannel("A").filter(ImageFilter.GaussianBlur(shadow)).point(lambda a: a // 2)
    picture.paste((20, 16, 12), (shadow // 2, shadow), shade)
    picture.paste(layer, mask=layer)


def noise(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Smooth noise over the canvas, with about that many bumps down and across."""
    coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
    return np.array(coarse.resize((CANVAS, CANVAS), Image.Resampling.BICUBIC))


def as_image(values: np.ndarray) -> Image.Image:
    """Clip an array to a picture's 0 to 255."""
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))
