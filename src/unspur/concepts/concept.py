"""What every sort of concept offers. `unspur.concepts.catalog` lists the sorts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

import numpy as np

from unspur.concepts.directions import project
from unspur.data.boxes import Box
from unspur.run.context import Context
from unspur.run.marks_file import Mark
from unspur.run.rows import Rows
from unspur.stats.two_groups import level_between


class PrototypeModel(Protocol):
    """A trained model whose concepts are numbered."""

    def index(self, name: str) -> int:
        """The number of the concept. Refuses a name that the model does not have."""

    def title(self, index: int) -> str: ...

    def activations(self, rows: Rows, indices: Sequence[int]) -> np.ndarray:
        """(n, s) how much each row shows those concepts."""


@dataclass(frozen=True)
class Sources:
    """What a concept may be defined by. The functions are called only when they are needed."""

    context: Context
    """The run's store, its encoder and the user's model."""
    training_rows: Callable[[], Rows]
    listed_rows: Callable[[], Rows]
    """Every training row, read or not."""
    prototypes: Callable[[], PrototypeModel | None]


@dataclass(frozen=True)
class Concept(ABC):
    """A name, and a score for each image."""

    name: str
    """As ``findings.csv`` and ``marks.json`` spell it."""
    sources: Sources = field(repr=False, compare=False)

    @classmethod
    @abstractmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        """The concept of this sort that ``name`` stands for, or None if it names another sort."""

    @abstractmethod
    def scores(self, rows: Rows) -> np.ndarray:
        """(n,) for a concept that `expand` gave. Higher means more of the concept."""

    @classmethod
    def score_together(cls, concepts: Sequence[Self], rows: Rows) -> np.ndarray:
        """(n, s) `scores` of several concepts of this sort, for a sort that gains by a batch."""
        return np.stack([concept.scores(rows) for concept in concepts], axis=1)

    def missing(self, rows: Rows) -> np.ndarray:
        """(n,) bool: the rows whose score is only a stand-in, which findings do not count."""
        return np.zeros(len(rows), bool)

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        """This as concepts that each have a single score: a category gives one for each value.

        Refuses a concept that ``rows`` (default: the training rows) cannot give.
        """
        return [self]

    def is_covered_by(self, mark: Mark) -> bool:
        """Whether the mark is about this concept, for whichever class."""
        return mark.concept.casefold() == self.name.casefold()

    def title(self, *, high: bool | None = None) -> str:
        """For a reader. ``high`` names one end of a quantity: "dark pictures" for brightness."""
        return self.name

    @property
    def is_quantity(self) -> bool:
        """Whether both ends of its score mean something, unlike a thing that is there or not."""
        return False

    @property
    def is_category(self) -> bool:
        """Whether its score is exactly 0 or 1."""
        return False

    @property
    def own_level(self) -> float | None:
        """The score above which an image shows it, where the sort of concept decides that.

        Ask `presence.level_of`, which has an answer for every concept.
        """
        return 0.5 if self.is_category else None

    def level_among(self, rows: Rows) -> float:
        """For a concept with no `own_level`: the one that divides these training rows."""
        return level_between(np.where(self.missing(rows), np.nan, self.scores(rows)))

    @property
    def untaught(self) -> Concept:
        """The concept as it is without a person's answers."""
        return self

    def boxes(self, rows: Rows) -> list[Box | None]:
        """For a close-up of where it lies in each image, if it lies in one place."""
        return [None] * len(rows)

    def usual_place(self) -> np.ndarray | None:
        """(h, w) from 0 to 1: where it lies in the picture, if it keeps to one part."""
        return None

    def keep(self) -> None:  # noqa: B027 (most sorts have nothing to write)
        """Write its definition beside the marks, so that it outlives another ``find``."""

    @property
    def can_be_taught(self) -> bool:
        """Not a concept that is read from the data."""
        return False

    @property
    def definition(self) -> str:
        """A hash of whatever decides the scores besides the mark and the run's data.

        A fix is outdated once this changes for a concept that it marks.
        """
        return ""

    @property
    def direction(self) -> np.ndarray | None:
        """(d,) where it lies among the embeddings, if it lies along one direction."""
        return None

    @property
    def text_vector(self) -> np.ndarray | None:
        """(d,) the encoder's unit vector for the name, if the concept means what its name says."""
        return None

    def doubt(self) -> str | None:
        """A warning for someone who marks it, if its scores may mean little."""
        return None


class EncoderConcept(Concept):
    """A concept that is a direction among the encoder's embeddings."""

    @property
    @abstractmethod
    def direction(self) -> np.ndarray: ...

    @property
    def can_be_taught(self) -> bool:
        return True

    @classmethod
    def directions(cls, concepts: Sequence[Self]) -> np.ndarray:
        """(s, d)"""
        return np.stack([concept.direction for concept in concepts])

    def scores(self, rows: Rows) -> np.ndarray:
        return self.score_together([self], rows)[:, 0]

    @classmethod
    def score_together(cls, concepts: Sequence[Self], rows: Rows) -> np.ndarray:
        return project(rows.embeddings, cls.directions(concepts), rows.tiles)


class FieldConcept(Concept):
    """``PREFIX`` and a field that every row has, or one value of it: ``column:site=A``."""

    PREFIX: ClassVar[str]

    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        return cls(name, sources) if name.startswith(cls.PREFIX) else None

    @property
    def field_name(self) -> str:
        return self.name.removeprefix(self.PREFIX).partition("=")[0]

    @property
    def is_category(self) -> bool:
        return "=" in self.name

    @property
    def is_quantity(self) -> bool:
        return not self.is_category

    def with_values(self, values: Sequence[str]) -> list[Self]:
        return [type(self)(f"{self.name}={value}", self.sources) for value in values]

    def is_covered_by(self, mark: Mark) -> bool:
        """A mark on a field is about each of its values."""
        on_field = self.name.casefold().startswith(f"{mark.concept.casefold()}=")
        return on_field or super().is_covered_by(mark)

    def title(self, *, high: bool | None = None) -> str:
        if high is not None and self.is_quantity:
            return f"{'higher' if high else 'lower'} {self.field_name}"
        return self.name.removeprefix(self.PREFIX).replace("=", " ", 1).strip()
