"""A stored bottleneck: its concepts, and which of them a mark reaches.

Marking and the page need only what is stored, so torch is imported where the network runs.
"""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from PIL import Image

from unspur.bottleneck.used_concepts import UsedConcepts, findings_table
from unspur.cache import digest
from unspur.concepts import scope, vocabulary
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.concepts.directions import unit
from unspur.data.boxes import Box
from unspur.errors import InputError
from unspur.models.checkpoints import checkpoint_file
from unspur.run.classifier import Classifier
from unspur.run.marks_file import Mark
from unspur.run.records import BottleneckState, Summary
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData
from unspur.stats.moments import class_gaps, class_means

if TYPE_CHECKING:
    import pandas as pd

    from unspur.bottleneck.model import Bottleneck, Inputs, Reading

_UNUSED = 1e-3  # a weight no larger than this does not count as use
_CHUNK = 4096


class BottleneckClassifier(Classifier):
    """A non-negative sparse head on m concepts: the trained model, or a fixed one."""

    NOUN: ClassVar[str]
    """What its concepts are called, in the plural."""
    can_abstain = True

    def __init__(self, training: TrainingData, state: BottleneckState) -> None:
        super().__init__(training)
        self.state = state

    # What is stored.

    @property
    @abstractmethod
    def ids(self) -> list[str]:
        """What findings and marks call each concept."""

    @property
    @abstractmethod
    def meanings(self) -> np.ndarray:
        """(m, d) centred unit vectors in the encoder's text space."""

    @property
    def weight(self) -> np.ndarray:
        """(k, m), never negative."""
        return self.state.weights["head.weight"]

    @property
    def used(self) -> np.ndarray:
        """(k, m) bool."""
        return self.weight > _UNUSED

    @property
    def removed(self) -> np.ndarray:
        """(k, m) bool."""
        return self.state.weights["head.removed"]

    @property
    def reliance(self) -> np.ndarray:
        """(k, m) each concept's share of what sets a class's score apart on its own images."""
        lift = np.where(self.used, self.weight, 0) * self.state.gap.clip(0)
        return lift / lift.sum(1, keepdims=True).clip(1e-9)

    @cached_property
    def class_meanings(self) -> np.ndarray:
        """(k, d), or (0, d) unless every class is named in words."""
        return self.centred(self.context.text.classes)

    def centred(self, text: np.ndarray) -> np.ndarray:
        """Text vectors less what all phrases share, at length 1."""
        return unit(text - self.context.text.centre)

    def index(self, name: str) -> int:
        if name not in self.ids:
            raise InputError(
                f"This model has no {name}. Its concepts run from {self.ids[0]} to "
                f"{self.ids[-1]}; findings.csv lists those that it uses."
            )
        return self.ids.index(name)

    def title(self, index: int) -> str:
        """What the page calls a concept."""
        return self.state.names[index]

    def spelled_out(self, index: int) -> str:
        """What a terminal calls a concept: the name to mark it by, and any other."""
        return self.ids[index]

    def leading(self, class_index: int) -> np.ndarray:
        """The concepts that a class uses, those that it relies on most first."""
        order = np.lexsort((-self.weight[class_index], -self.reliance[class_index]))
        return order[self.used[class_index, order]]

    @abstractmethod
    def activations(self, rows: Rows, indices: Sequence[int]) -> np.ndarray:
        """(n, s) how much each row shows those concepts."""

    def box(self, index: int, training_row: int) -> Box | None:
        """Where a concept shows in a training image, if the model knows."""
        return None

    # Marks.

    def reach(self, concept: Concept) -> np.ndarray:
        """(m,) bool: the model's concepts that show ``concept``, and their unused look-alikes."""
        if concept.text_vector is not None:
            return self._showing(self.centred(concept.text_vector)) | self._same(concept)
        if concept.direction is not None:
            return self._showing(unit(concept.direction)) | self._same(concept)
        return np.zeros(len(self.ids), bool)

    def forbidden(self, marks: Sequence[Mark], catalog: Catalog) -> np.ndarray:
        """(k, m) bool: the weights that ``marks`` remove. An accepted concept keeps its weight.

        A mark for one class also keeps the concept from the classes that do not use it yet. Of two
        classes, neither may use it, since a vote for one is a vote against the other.
        """
        classes = self.context.classes
        scope.check_classes(marks, classes)
        words = np.array([said or "" for said in self.context.settings.class_words])
        forbidden = np.zeros_like(self.used)
        for mark in sorted(marks, key=lambda mark: mark.accepted):
            concept = catalog.of_mark(mark)
            said = scope.decisions(marks, concept, classes)
            if mark.accepted:
                forbidden[np.ix_(said == "fine", self._same(concept))] = False
                continue
            is_the_class = words == mark.concept.casefold()
            is_the_class &= np.array(classes) != mark.class_name
            is_exempt = is_the_class | (said == "fine")
            barred = ((said == "shortcut") | (len(classes) == 2))[:, None] | ~self.used
            forbidden |= barred & ~is_exempt[:, None] & self.reach(concept)
        return forbidden

    @abstractmethod
    def _showing(self, meaning: np.ndarray) -> np.ndarray:
        """(m,) bool: the concepts that show what a (d,) centred unit vector means."""

    def _same(self, concept: Concept) -> np.ndarray:
        return np.array([name.casefold() == concept.name.casefold() for name in self.ids])

    # Running.

    @abstractmethod
    def _untrained_network(self, concepts: int, width: int) -> Bottleneck: ...

    @abstractmethod
    def row_inputs(self, network: Bottleneck, rows: Rows) -> tuple[Inputs, list[int]]:
        """What the network takes for ``rows``, and which of them are unreadable."""

    @abstractmethod
    def picture_inputs(self, network: Bottleneck, pictures: Sequence[Image.Image]) -> Inputs: ...

    @abstractmethod
    def _boxes(self, row: Rows, places: np.ndarray, indices: np.ndarray) -> list[Box | None]:
        """Where each of those concepts shows in one image."""

    def network(self) -> Bottleneck:
        """A new copy of the model, ready to predict."""
        import torch

        from unspur.encode import hardware

        weights = {name: torch.tensor(value) for name, value in self.state.weights.items()}
        network = self._untrained_network(*weights["vectors"].shape)
        network.load_state_dict(weights)
        return network.to(hardware.device()).eval()

    def read(self, rows: Rows) -> Reading:
        """Run the model. An unreadable row has NaN logits."""
        from unspur.bottleneck.model import Reading, read

        network = self.network()
        parts = []
        for start in range(0, len(rows), _CHUNK):
            chunk = np.arange(start, min(start + _CHUNK, len(rows)))
            x, unreadable = self.row_inputs(network, rows.take(chunk))
            reading = read(network, x)
            reading.logits[unreadable] = np.nan
            parts.append(reading)
        return Reading.joined(parts)

    def logits(self, rows: Rows) -> np.ndarray:
        return self.read(rows).logits

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        from unspur.bottleneck.model import read

        network = self.network()
        return read(network, self.picture_inputs(network, pictures)).logits

    def own_explanation(self, row: Rows, chosen: int) -> pd.DataFrame:
        """The class's score as a sum over concepts. ``attrs`` holds the class's ``bias``."""
        import pandas as pd

        reading = self.read(row)
        contribution = self.weight[chosen] * reading.activations[0]
        if chosen < 0:  # it abstained
            contribution[:] = 0
        terms = np.argsort(-np.abs(contribution), kind="stable")[: np.count_nonzero(contribution)]
        table = pd.DataFrame(
            {
                "concept": [self.ids[term] for term in terms],
                "name": [self.state.names[term] for term in terms],
                "score": reading.activations[0, terms],
                "weight": self.weight[chosen, terms],
                "contribution": contribution[terms],
                "box": self._boxes(row, reading.places[0], terms),
            }
        )
        table.attrs = {"bias": float(self.state.weights["head.bias"][chosen])}
        return table

    # Describing a network that has just been trained.

    @classmethod
    def from_network(cls, training: TrainingData, network: Bottleneck, x: Inputs) -> Self:
        """``x`` is the network's input for the training rows."""
        from unspur.bottleneck.model import read

        reading = read(network, x)
        k = len(training.context.classes)
        state = BottleneckState(
            weights={name: value.cpu().numpy() for name, value in network.state_dict().items()},
            gap=class_gaps(class_means(reading.activations, training.rows.y, k)),
            abstained=int(np.isnan(reading.logits[:, 0]).sum()),
            **cls._describe(training, network, x, reading),
        )
        return cls(training, state)

    @classmethod
    def _describe(
        cls, training: TrainingData, network: Bottleneck, x: Inputs, reading: Reading
    ) -> dict[str, Any]:
        """The fields of `BottleneckState` that depend on the kind of concept."""
        return {"names": run_vocabulary(training)}

    @abstractmethod
    def _used_concepts(self, indices: np.ndarray) -> UsedConcepts: ...

    def own_findings(self) -> pd.DataFrame:
        used = self._used_concepts(np.flatnonzero(self.used.any(0)))
        leading = [self.leading(c) for c in range(len(self.weight))]
        return findings_table(used, self.weight, self.reliance, leading, self.training.rows)


def run_vocabulary(training: TrainingData) -> list[str]:
    return list(training.context.settings.vocabulary or vocabulary.phrases())


def cell_box(cell: int, grid: int) -> Box:
    """Left, top, right and bottom of a cell of the grid, as fractions of the whole image."""
    down, across = divmod(int(cell), grid)
    return across / grid, down / grid, (across + 1) / grid, (down + 1) / grid


@contextmanager
def checkpoint(training: TrainingData, *options: Any) -> Iterator[Path]:
    """A file that the same work finds again after an interruption. It goes when the work ends."""
    about = [training.store.read(Summary).stamp, training.context.settings.backbone, *options]
    name = digest(json.dumps(about), training.rows.keys.tobytes())
    file = checkpoint_file(name)
    yield file
    file.unlink(missing_ok=True)
