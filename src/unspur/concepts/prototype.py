"""A concept that a trained PIP-Net learned: ``prototype:12``."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from unspur.concepts.concept import Concept, PrototypeModel, Sources
from unspur.errors import InputError
from unspur.run.rows import Rows


class Prototype(Concept):
    PREFIX = "prototype:"

    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        return cls(name, sources) if name.startswith(cls.PREFIX) else None

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        self._model.index(self.name)
        return [self]

    def scores(self, rows: Rows) -> np.ndarray:
        return self.score_together([self], rows)[:, 0]

    @classmethod
    def score_together(cls, concepts: Sequence[Self], rows: Rows) -> np.ndarray:
        model = concepts[0]._model
        return model.activations(rows, [model.index(concept.name) for concept in concepts])

    def title(self, *, high: bool | None = None) -> str:
        try:
            model = self._model
            return model.title(model.index(self.name))
        except InputError:  # a mark from an earlier model must stay visible, so it can be removed
            return self.name

    @property
    def _model(self) -> PrototypeModel:
        model = self.sources.prototypes()
        if model is None:
            raise InputError("This run has no prototypes. Name the concept with a phrase.")
        return model
