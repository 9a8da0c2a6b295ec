"""A concept that a few example images define."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from unspur.concepts.concept import EncoderConcept, Sources
from unspur.concepts.directions import from_examples
from unspur.data.dataset import read_data
from unspur.errors import InputError
from unspur.run.rows import Rows


@dataclass(frozen=True)
class Examples(EncoderConcept):
    files: tuple[str, ...]
    """Relative to the run, as marks hold them, or absolute."""

    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        """The concept that a mark defined under this name, in any letter case."""
        for mark in reversed(sources.context.store.marks()):
            if mark.examples and mark.concept.casefold() == name.casefold():
                return cls(mark.concept, sources, mark.examples)
        return None

    @cached_property
    def direction(self) -> np.ndarray:
        context = self.sources.context
        shown = context.encoder.images([context.store.path / file for file in self.files])
        if shown.failures:
            file, reason = next(iter(shown.failures.items()))
            raise InputError(f"Cannot read {file}, an example of {self.name!r}: {reason}")
        return from_examples(shown.vectors, self.sources.training_rows().embeddings)

    def example_rows(self) -> Rows:
        context = self.sources.context
        return Rows(
            context, read_data([context.store.path / f for f in self.files], labelled=False)
        )
