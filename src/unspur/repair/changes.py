"""Put a marked concept into any picture, or take it out. They need no encoder, and they pickle.

Experiments make their edits in other ways, so a repair has not trained on what tests it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from unspur.experiments.paste import transplant
from unspur.experiments.whole_picture import ADJUSTMENTS, look_of, with_look
from unspur.repair.cut_outs import CutOut, Spotter, cut_out
from unspur.stats.moments import class_means

EVERYWHERE = np.ones((1, 1), bool)
"""The place of a look."""

_STRENGTHS = (0.5, 1.5)


class Change(Protocol):
    def put_in(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image: ...

    def taken_out(
        self, picture: Image.Image, place: np.ndarray | None, rng: np.random.Generator
    ) -> Image.Image:
        """``place`` is (h, w) bool: where the picture has it. None for a picture without it."""


@dataclass(frozen=True, eq=False)
class ThingChange:
    cut_outs: list[CutOut]
    places: np.ndarray
    """(m, h, w) bool: where some pictures have it."""
    fillers: list[Image.Image]
    """Pictures without it."""
    spotter: Spotter

    @classmethod
    def of(
        cls, pictures: Sequence[Image.Image], places: np.ndarray, without: Sequence[Image.Image]
    ) -> "ThingChange":
        """From m ``pictures`` that have it at their ``places``, and m ``without`` it."""
        cut_outs = cut_out(pictures, places, without)
        return cls(cut_outs, places, list(without), Spotter.of(pictures, places, without))

    def put_in(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        return self.cut_outs[rng.integers(len(self.cut_outs))].pasted_into(picture, rng)

    def taken_out(
        self, picture: Image.Image, place: np.ndarray | None, rng: np.random.Generator
    ) -> Image.Image:
        """A picture without it gets a patch too, so that a patch tells nothing."""
        if place is None:
            place = self.places[rng.integers(len(self.places))]
        return transplant(picture, self.fillers[rng.integers(len(self.fillers))], place)

    def spotted_and_taken_out(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        """`taken_out`, where it is not known whether the picture has it."""
        spotted = self.spotter(picture)
        usual = self.places[rng.integers(len(self.places))]
        is_too_little = 2 * spotted.sum() < usual.sum()
        return self.taken_out(picture, spotted | usual if is_too_little else spotted, rng)


@dataclass(frozen=True)
class LookChange:
    difference: np.ndarray
    """In `look_of`: pictures with it, less pictures of the same classes without it."""

    @classmethod
    def of(cls, pictures: Sequence[Image.Image], shown: np.ndarray, y: np.ndarray) -> "LookChange":
        """Where no class has both sorts, the classes' own difference is part of it."""
        looks = np.array([look_of(picture) for picture in pictures])
        contrast = shown - class_means(shown[:, None].astype(float), y, y.max() + 1)[y, 0]
        if not contrast.any():
            contrast = shown - shown.mean()
        return cls(contrast @ looks / (contrast @ contrast))

    def put_in(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        return with_look(picture, rng.uniform(*_STRENGTHS) * self.difference)

    def taken_out(
        self, picture: Image.Image, place: np.ndarray | None, rng: np.random.Generator
    ) -> Image.Image:
        return picture if place is None else with_look(picture, -self.difference)


@dataclass(frozen=True)
class MeasurementChange:
    name: str
    """One of `ADJUSTMENTS`."""
    amount: float

    def put_in(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        amount = np.clip(rng.uniform(*_STRENGTHS) * self.amount, -1, 1)
        return ADJUSTMENTS[self.name](picture, float(amount))

    def taken_out(
        self, picture: Image.Image, place: np.ndarray | None, rng: np.random.Generator
    ) -> Image.Image:
        return picture if place is None else ADJUSTMENTS[self.name](picture, -self.amount)
