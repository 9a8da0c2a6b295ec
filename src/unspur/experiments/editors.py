"""Put a concept into a picture that lacks it, or take it out of one that has it.

Every edit comes with a control: the same handling, which leaves the concept as it was. Experiments
compare a model's answers on the two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from PIL import Image

from unspur.experiments.paste import composite, inpaint
from unspur.experiments.whole_picture import ADJUSTMENTS, transfer_look

Pair = tuple[Image.Image, Image.Image]
"""The edited picture, and its control."""

_SUBJECT = 0.5  # a place is kept as part of the subject from this level up
_NEAR_SUBJECT = 0.3  # and is painted out with the subject from this one, so that none of it is left
_COMPACT = 0.25  # of the picture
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
    """For a thing that lies in a part of the picture."""

    pictures: Pictures
    masks: np.ndarray
    """(n, h, w) bool"""
    inverted: bool = False
    """The thing is what the images without the concept have, and ``pictures`` are marked so."""
    others: np.ndarray | None = None
    """(n, h, w) bool: other marked or flagged things, which a control must not cover or bring."""

    def in_words(self, adds: bool) -> tuple[str, str]:
        thing = "what marks the other images" if self.inverted else "it"
        if adds != self.inverted:
            return f"Pasting {thing} into", "another patch pasted in the same place"
        return f"Painting {thing} out of", "an equal patch elsewhere painted out"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        return self._removed(row, rng) if self.pictures.shown[row] else self._pasted(row, rng)

    def has_room(self, row: int) -> bool:
        """Whether the row can be edited without covering another thing."""
        if self.pictures.shown[row]:
            return not (self.masks[row] & self._others[row]).any()
        return bool(self._donors_for(row).any())

    @property
    def is_compact(self) -> bool:
        return is_compact(self.masks[self.pictures.shown])

    def same_place_without_it(
        self, row: int, rng: np.random.Generator
    ) -> tuple[int, Image.Image] | None:
        """Another row of the class, painted out where ``row`` has the thing; None if all have it.

        Painting a thing out also hides what lies around it, which may be the class's evidence.
        """
        pictures = self.pictures
        without = np.flatnonzero(~pictures.shown & (pictures.y == pictures.y[row]))
        if not len(without):
            return None
        other = int(rng.choice(without))
        return other, inpaint(pictures.open(other), self.masks[row] & ~self._others[other])

    def _removed(self, row: int, rng: np.random.Generator) -> Pair:
        image = self.pictures.open(row)
        mask = self.masks[row]
        elsewhere = _moved(mask, mask | self._others[row], rng)
        return inpaint(image, mask), inpaint(image, elsewhere)

    def _pasted(self, row: int, rng: np.random.Generator) -> Pair:
        pictures = self.pictures
        brings_no_other = ~_overlap(self.masks, self._others)
        donor = pictures.draw(
            rng, pictures.shown, self.donors, self._donors_for(row), brings_no_other
        )
        mask = self.masks[donor]
        filler = self._clear_at(mask, donor, rng)
        image = pictures.open(row)
        edited = composite(image, pictures.open(donor), mask)
        return edited, composite(image, pictures.open(filler), mask)

    def _donors_for(self, row: int) -> np.ndarray:
        """(n,) bool: the rows whose thing would cover no other in ``row``."""
        return self.donors & ~_overlap(self.masks, self._others[row])

    @cached_property
    def donors(self) -> np.ndarray:
        """(n,) bool. A mask that is larger than most may bring some of the class along."""
        areas = self.masks.mean(axis=(1, 2))
        return (
            self.pictures.shown
            & (areas > 0)
            & (areas <= _usual_area(self.masks[self.pictures.shown]))
        )

    def _clear_at(self, mask: np.ndarray, like: int, rng: np.random.Generator) -> int:
        """A row without the concept under ``mask``, of the same class as ``like`` if there is one.

        Whatever else of that class a pasted region brings, its control then brings too.
        """
        y = self.pictures.y
        has_it_elsewhere = self.masks.any(axis=(1, 2))
        is_clear = ~_overlap(self.masks, mask) & (has_it_elsewhere | ~self.pictures.shown)
        return self.pictures.draw(rng, is_clear, ~_overlap(self._others, mask), y == y[like])

    @cached_property
    def _others(self) -> np.ndarray:
        return np.zeros_like(self.masks) if self.others is None else self.others


def is_compact(masks: np.ndarray) -> bool:
    """Whether (n, h, w) masks hold a whole thing. One that fills them goes on beyond them."""
    return _usual_area(masks) <= _COMPACT


def _usual_area(masks: np.ndarray) -> float:
    areas = masks.mean(axis=(1, 2))
    return float(np.median(areas[areas > 0])) if areas.any() else 0.0


def _overlap(masks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n,) bool"""
    return np.asarray((masks & others).any(axis=(1, 2)))


def _moved(mask: np.ndarray, taken: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of the same shape, as far as there is room for one beside the cells ``taken``."""
    turned = [mask[::-1], mask[:, ::-1], mask[::-1, ::-1]]
    shifted = [np.roll(mask, rng.integers(len(mask), size=2), (0, 1)) for _ in range(12)]
    return min(turned + shifted, key=lambda other: (other & taken).sum()) & ~taken


@dataclass(frozen=True)
class LookEditor:
    """For the look of a scanner, a stain or a light: grain, sharpness and colour.

    Colour may also be evidence, so the look comes from the picture's own class wherever it can.
    """

    pictures: Pictures

    def in_words(self, adds: bool) -> tuple[str, str]:
        return "Giving the colours and grain of the other images to", "those of their own kind"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        pictures = self.pictures
        differs = pictures.shown != pictures.shown[row]
        donor = pictures.draw(rng, differs, pictures.y == pictures.y[row])
        control = pictures.draw(rng, ~differs, pictures.y == pictures.y[donor])
        image = pictures.open(row)
        edited = transfer_look(image, pictures.open(donor))
        return edited, transfer_look(image, pictures.open(control))


@dataclass(frozen=True)
class MeasurementEditor:
    """Turns one of `ADJUSTMENTS` down where it is high, and up where it is low."""

    pictures: Pictures
    name: str
    amount: float

    def in_words(self, adds: bool) -> tuple[str, str]:
        return f"Turning the {self.name} {'up' if adds else 'down'} in", "no change"

    def __call__(self, row: int, rng: np.random.Generator) -> Pair:
        image = self.pictures.open(row)
        sign = -1 if self.pictures.shown[row] else 1
        return ADJUSTMENTS[self.name](image, sign * self.amount), image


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
        edit = self.pictures.draw(rng, differs)
        control = self.pictures.draw(rng, ~differs)
        return self.moved(row, edit), self.moved(row, control)

    def moved(self, row: int, donor: int | None) -> Image.Image:
        """In the surroundings of ``donor``, whose own subject is painted out, or else in none."""
        place = _GREY
        if donor is not None:
            place = inpaint(self.pictures.open(donor), self.subjects[donor] > _NEAR_SUBJECT)
        return composite(self.pictures.open(row), place, self.subjects[row] < _SUBJECT)
