"""Put a concept into a picture that lacks it, or take it out of one that has it.

Every edit comes with a control: the same handling, which leaves the concept as it was. Experiments
compare a model's answers on the two. Repairs train on both, so that a seam says nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from unspur.experiments.paste import composite, inpaint, overlay, transplant
from unspur.experiments.whole_picture import ADJUSTMENTS, transfer_look

Pair = tuple[Image.Image, Image.Image]
"""The edited picture, and its control."""

_SUBJECT = 0.5  # a place is kept as part of the subject from this level up
_NEAR_SUBJECT = 0.3  # and is painted out with the subject from this one, so that none of it is left
_GREY = Image.new("RGB", (1, 1), (120, 120, 120))


@dataclass(frozen=True)
class Pictures:
    """The n pictures that may be edited, or lend a part to another."""

    open: Callable[[int], Image.Image]
    """The RGB picture of a row."""
    y: np.ndarray
    shown: np.ndarray
    """(n,) bool: which of them show the concept."""

    def draw(self, rng: np.random.Generator, *wishes: np.ndarray) -> int:
        """A random row that meets as many of the (n,) bool ``wishes`` as it can, in their order."""
        allowed = np.ones(len(self.y), bool)
        for wish in wishes:
            allowed = allowed & wish if (allowed & wish).any() else allowed
        return int(rng.choice(np.flatnonzero(allowed)))


class Editor(Protocol):
    def __call__(self, row: int, rng: np.random.Generator) -> Pair: ...

    def in_words(self, adds: bool) -> tuple[str, str]:
        """The edit, to go before a number of images, and its control."""


@dataclass(frozen=True)
class RegionEditor:
    """For a thing that lies in a part of the picture.

    Repairs train on ``blended`` edits, which take on the colours around them and fill a gap from
    another picture. Experiments paste and paint out in another way, which no repair has seen.
    """

    pictures: Pictures
    masks: np.ndarray
    """(n, h, w) bool"""
    blended: bool
    inverted: bool = False
    """The thing is what the images without the concept have, and ``pictures`` are marked so."""

    def in_words(self, adds: bool) -> tuple[str, str]:
        thing = "what marks the other images" if self.inverted else "it"
        if adds != self.inverted:
            return f"Pasting {thing} into", "another patch pasted in the same place"
        return f"Painting {thing} out of", "an equal patch elsewhere painted out"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        pictures, image = self.pictures, self.pictures.open(row)
        paste = transplant if self.blended else overlay
        if pictures.shown[row]:
            mask, elsewhere = self.masks[row], self._moved(self.masks[row], rng)
            if not self.blended:
                return inpaint(image, mask), inpaint(image, elsewhere)
            filler = pictures.open(self._clear_at(mask, row, rng))
            return paste(image, filler, mask), paste(image, filler, elsewhere)
        donor = pictures.draw(rng, pictures.shown, self.masks.sum(axis=(1, 2)) > 0)
        mask = self.masks[donor]
        filler = pictures.open(self._clear_at(mask, donor, rng))
        return paste(image, pictures.open(donor), mask), paste(image, filler, mask)

    def _clear_at(self, mask: np.ndarray, like: int, rng: np.random.Generator) -> int:
        """A row without the concept under ``mask``, of the same class as ``like`` if there is one.

        Whatever else of that class a pasted region brings, its control then brings too.
        """
        y = self.pictures.y
        is_clear = ~(self.masks & mask).any(axis=(1, 2))
        has_it_elsewhere = self.masks.any(axis=(1, 2))
        return self.pictures.draw(
            rng, is_clear & (has_it_elsewhere | ~self.pictures.shown), y == y[like]
        )

    @staticmethod
    def _moved(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A mask of the same shape that covers as little of this one as can be."""
        turned = [mask[::-1], mask[:, ::-1], mask[::-1, ::-1]]
        shifted = [np.roll(mask, rng.integers(len(mask), size=2), (0, 1)) for _ in range(12)]
        return min(turned + shifted, key=lambda other: (other & mask).sum()) & ~mask


@dataclass(frozen=True)
class LookEditor:
    """For the look of a scanner, a stain or a light: grain, sharpness and colour.

    Colour may also be evidence, so the look comes from the picture's own class wherever it can.
    """

    pictures: Pictures

    def in_words(self, adds: bool) -> tuple[str, str]:
        return "Giving the colours and grain of the other images to", "those of their own kind"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        pictures, image = self.pictures, self.pictures.open(row)
        differs = pictures.shown != pictures.shown[row]
        donor = pictures.draw(rng, differs, pictures.y == pictures.y[row])
        control = pictures.draw(rng, ~differs, pictures.y == pictures.y[donor])
        return transfer_look(image, pictures.open(donor)), transfer_look(
            image, pictures.open(control)
        )


@dataclass(frozen=True)
class MeasurementEditor:
    """Turns one of `ADJUSTMENTS` down where it is high, and up where it is low."""

    pictures: Pictures
    name: str
    amount: float

    def in_words(self, adds: bool) -> tuple[str, str]:
        return f"Turning the {self.name} {'up' if adds else 'down'} in", "no change"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        image, sign = self.pictures.open(row), -1 if self.pictures.shown[row] else 1
        return ADJUSTMENTS[self.name](image, sign * self.amount), image


@dataclass(frozen=True)
class WholeEditor:
    """Applies one ``edit``, such as compression or a zoom, to a whole picture."""

    pictures: Pictures
    action: str
    edit: Callable[[Image.Image], Image.Image]

    def in_words(self, adds: bool) -> tuple[str, str]:
        return self.action, "no change"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        image = self.pictures.open(row)
        return self.edit(image), image


@dataclass(frozen=True)
class SurroundingsEditor:
    """For a place: the picture's subject, in the surroundings of another picture."""

    pictures: Pictures
    subjects: np.ndarray
    """(n, h, w) near 1 on what the class is about, and near 0 where the concept shows."""

    def in_words(self, adds: bool) -> tuple[str, str]:
        side = "with" if adds else "without"
        return f"Putting surroundings {side} it behind the subject of", "others like their own"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        differs = self.pictures.shown != self.pictures.shown[row]
        edit, control = (self.pictures.draw(rng, side) for side in (differs, ~differs))
        return self.moved(row, edit), self.moved(row, control)

    def moved(self, row: int, donor: int | None) -> Image.Image:
        """In the surroundings of ``donor``, whose own subject is painted out, or else in none."""
        place = _GREY
        if donor is not None:
            place = inpaint(self.pictures.open(donor), self.subjects[donor] > _NEAR_SUBJECT)
        return composite(self.pictures.open(row), place, self.subjects[row] < _SUBJECT)
