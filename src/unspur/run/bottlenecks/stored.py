"""A stored bottleneck's concepts, and which of them a mark reaches. Needs numpy alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from unspur.bottleneck import meaning
from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.errors import InputError, some
from unspur.run import scoring
from unspur.run.folder import Part
from unspur.run.marks import Mark

if TYPE_CHECKING:
    from unspur.run.core import Run

Box = tuple[float, float, float, float]

_UNUSED = 1e-3


@dataclass(frozen=True)
class Concepts:
    """The m concepts of the trained model or of a fixed one. ``state`` is what the run stores."""

    run: Run
    state: Part

    @property
    def are_prototypes(self) -> bool:
        return self.run.kind == "prototypes"

    @property
    def names(self) -> list[str]:
        """The phrase, or the name that the encoder suggests for a prototype."""
        return self.state["names"]

    @cached_property
    def ids(self) -> list[str]:
        """What findings and marks call each concept."""
        if self.are_prototypes:
            return [f"prototype:{number}" for number in range(len(self.names))]
        return self.names

    @property
    def weight(self) -> np.ndarray:
        """(k, m), never negative."""
        return self.state["model/head.weight"]

    @property
    def used(self) -> np.ndarray:
        """(k, m) bool."""
        return self.weight > _UNUSED

    @property
    def removed(self) -> np.ndarray:
        """(k, m) bool."""
        return self.state["model/head.removed"]

    @property
    def reliance(self) -> np.ndarray:
        """(k, m) each concept's share of what sets a class's score apart on its own images."""
        lift = self.weight * self.used * self.state["gap"].clip(0)
        return lift / lift.sum(1, keepdims=True).clip(1e-9)

    @cached_property
    def meanings(self) -> np.ndarray:
        """(m, d) centred unit vectors in the encoder's text space."""
        if self.are_prototypes:
            return self.state["meanings"]
        return self.centred(self.state["model/vectors"])

    @cached_property
    def class_meanings(self) -> np.ndarray:
        """(k, d), or (0, d) unless every class is named in words."""
        return self.centred(self.run.part("words")["classes"])

    def centred(self, text: np.ndarray) -> np.ndarray:
        """Text vectors less what all phrases share, at length 1."""
        return unit(text - scoring.centre(self.run))

    def index(self, concept: str) -> int:
        if concept not in self.ids:
            raise InputError(
                f"This model has no {concept}. Its concepts run from {self.ids[0]} to "
                f"{self.ids[-1]}; findings.csv lists those that it uses."
            )
        return self.ids.index(concept)

    def title(self, index: int) -> str:
        return (
            f"{self.ids[index]} ({self.names[index]})" if self.are_prototypes else self.ids[index]
        )

    def leading(self, class_index: int) -> np.ndarray:
        """The concepts that a class uses, those that it relies on most first."""
        order = np.lexsort((-self.weight[class_index], -self.reliance[class_index]))
        return order[self.used[class_index, order]]

    def box(self, concept: str, row: int) -> Box:
        """Where a prototype fires most in a row of ``run.training``."""
        return cell_box(self.state["places"][row, self.index(concept)], self.state["grid"])

    def reach(self, mark: Mark) -> np.ndarray:
        """(m,) bool: the concepts that show what ``mark`` names, with their unused look-alikes."""
        sort = scoring.sort_of(mark.concept)
        if sort == "prototype":
            used = np.asarray(self.used.any(0))
            return meaning.look_alikes(self.index(mark.concept), self.meanings, used)
        if sort != "phrase":
            return np.zeros(len(self.ids), bool)
        if mark.examples:
            files = [str(self.run.path / file) for file in mark.examples]
            phrase = unit(scoring.directions(self.run, [mark.concept], {mark.concept: files})[0])
        else:
            phrase = self.centred(vocabulary.vectors(self.run.encoder, [mark.concept])[0])
        if self.are_prototypes:
            named = self.state["name_match"]
            return meaning.prototypes_showing(phrase, self.meanings, self.class_meanings, named)
        return meaning.phrases_showing(phrase, self.meanings, self.class_meanings) | self._is(mark)

    def marked(self, marks: Sequence[Mark]) -> np.ndarray:
        """(k, m) bool: the weights that ``marks`` remove. An accepted concept keeps its weight.

        A mark for one class also keeps the concept from the classes that do not use it yet. Of two
        classes, neither may use it, since a vote for one is a vote against the other.
        """
        classes = np.array(self.run.classes)
        if stale := [m.class_name for m in marks if m.class_name not in (None, *classes)]:
            raise InputError(
                f"There are marks for {some(stale)}, which the data no longer has. Remove them "
                "with `unspur mark --undo`."
            )
        words = np.array([said or "" for said in self.run.settings["class_words"]])
        marked = np.zeros_like(self.used)
        for mark in (mark for mark in marks if not mark.accepted):
            wide = mark.class_name is None or len(classes) == 2
            scope = (wide | (classes == mark.class_name))[:, None] | ~self.used
            spared = (words == mark.concept.casefold()) & (classes != mark.class_name)
            for fine in marks:
                if fine.accepted and fine.names(mark.concept):
                    spared |= (classes == fine.class_name) & (classes != mark.class_name)
            marked |= scope & ~spared[:, None] & self.reach(mark)
        for fine in (mark for mark in marks if mark.accepted):
            against = [m.class_name for m in marks if not m.accepted and m.names(fine.concept)]
            scope = np.array([fine.class_name in (None, c) and c not in against for c in classes])
            marked[np.ix_(scope, self._is(fine))] = False
        return marked

    def _is(self, mark: Mark) -> np.ndarray:
        return np.array([mark.names(concept) for concept in self.ids])


def cell_box(cell: int, grid: int) -> Box:
    """Left, top, right and bottom of a cell of the grid, as fractions of the whole image."""
    down, across = divmod(int(cell), grid)
    return across / grid, down / grid, (across + 1) / grid, (down + 1) / grid
