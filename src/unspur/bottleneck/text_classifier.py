"""The bottleneck whose concepts are phrases, scored by the encoder."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from unspur.bottleneck.classifier import BottleneckClassifier, cell_box, run_vocabulary
from unspur.bottleneck.meaning import phrases_showing
from unspur.bottleneck.used_concepts import UsedConcepts
from unspur.concepts import vocabulary
from unspur.concepts.directions import from_phrases, project
from unspur.concepts.phrase import is_seen
from unspur.data.boxes import Box
from unspur.models.portable import Portable, on_encoder
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData
from unspur.stats.two_groups import levels_between

if TYPE_CHECKING:
    from unspur.bottleneck.model import Bottleneck, Inputs

_LEAST_RELIANCE = 0.03
_SYNONYM = 0.6  # the cosine of two phrases that mean the same


class TextBottleneck(BottleneckClassifier):
    NOUN = "concepts"
    uses_encoder = True

    @classmethod
    def train(cls, training: TrainingData) -> Self:
        from unspur.bottleneck.text import train_concepts

        rows = training.rows
        text = vocabulary.vectors(training.context.encoder, run_vocabulary(training))
        network = train_concepts(rows.embeddings, rows.y, text)
        return cls.from_network(training, network, rows.embeddings)

    @property
    def ids(self) -> list[str]:
        return self.state.names

    @cached_property
    def meanings(self) -> np.ndarray:
        return self.centred(self.state.weights["vectors"])

    def activations(self, rows: Rows, indices: Sequence[int]) -> np.ndarray:
        """As the phrases score anywhere else, so that a card's level fits its pictures."""
        context = self.context
        text = vocabulary.vectors(context.encoder, [self.ids[index] for index in indices])
        directions = from_phrases(text, context.text.centre, context.class_vectors)
        return project(rows.embeddings, directions)

    def row_inputs(self, network: Bottleneck, rows: Rows) -> tuple[Inputs, list[int]]:
        return rows.embeddings, np.flatnonzero(~rows.ok).tolist()

    def picture_inputs(self, network: Bottleneck, pictures: Sequence[Image.Image]) -> Inputs:
        return self.context.encoder.pictures(pictures)

    def _showing(self, meaning: np.ndarray) -> np.ndarray:
        return phrases_showing(meaning, self.meanings, self.class_meanings)

    def _untrained_network(self, concepts: int, width: int) -> Bottleneck:
        from unspur.bottleneck.text import ConceptNet

        return ConceptNet(len(self.weight), concepts, width)

    def _boxes(self, row: Rows, places: np.ndarray, indices: np.ndarray) -> list[Box | None]:
        if not row.files[0]:
            return [None] * len(indices)
        encoder = self.context.encoder
        picture = row.context.open_image(row.files[0], at_least=encoder.preprocessing.side)
        grid = encoder.patches([picture])[0]
        cells = (grid.reshape(-1, grid.shape[-1]) @ self.meanings[indices].T).argmax(0)
        return [cell_box(cell, len(grid)) for cell in cells]

    def _used_concepts(self, indices: np.ndarray) -> UsedConcepts:
        scores = self.activations(self.training.rows, indices.tolist())
        return UsedConcepts(
            ids=self.ids,
            names=self.ids,
            indices=indices,
            scores=scores,
            levels=levels_between(scores),
            likeness=self.class_meanings @ self.meanings.T / _SYNONYM,
            least_reliance=_LEAST_RELIANCE,
            is_seen=lambda index: is_seen(self.context, self.ids[index]),
        )

    def _portable(self, *, for_onnx: bool) -> Portable:
        from torch.nn import Sequential

        from unspur.models.standalone import WithHead

        network = self.network().cpu()
        return on_encoder(
            self.context.encoder,
            self.context.classes,
            lambda encoder: WithHead(Sequential(encoder, network), network.logits).eval(),
        )
