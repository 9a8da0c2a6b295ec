"""The bottleneck whose concepts are learned parts of images: PIP-Net."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from unspur.bottleneck.classifier import (
    BottleneckClassifier,
    cell_box,
    checkpoint,
    run_vocabulary,
)
from unspur.bottleneck.meaning import look_alikes, prototypes_showing
from unspur.bottleneck.used_concepts import UsedConcepts
from unspur.concepts import vocabulary
from unspur.concepts.concept import Concept
from unspur.concepts.directions import unit
from unspur.concepts.prototype import Prototype
from unspur.data.boxes import Box
from unspur.encode.pixels import square
from unspur.errors import InputError, some
from unspur.models.portable import Portable, taking_pixels
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData

if TYPE_CHECKING:
    from unspur.bottleneck.backbone import Backbone
    from unspur.bottleneck.model import Bottleneck, Inputs, Reading

_LEAST_RELIANCE = 0.01  # one shortcut is spread over many prototypes


class PrototypeBottleneck(BottleneckClassifier):
    NOUN = "prototypes"

    @classmethod
    def train(
        cls, training: TrainingData, backbone: Backbone | None, *, epochs: int | None, seed: int
    ) -> Self:
        """``backbone`` is trained too; None stands for the run's frozen one."""
        from unspur.bottleneck.prototype_networks import file_inputs
        from unspur.bottleneck.prototypes import PIPNet, prototype_count, train_prototypes
        from unspur.encode import hardware

        rows = training.rows
        k = len(training.context.classes)
        x, unreadable = file_inputs(_backbone(training), backbone, rows.files)
        check_readable(rows, unreadable)
        if backbone:
            grid = backbone.grid
            width = backbone.channels
        else:
            _, _, grid, width = x[np.arange(1)].shape
        network = PIPNet(k, width, grid, prototypes=prototype_count(len(x), k), backbone=backbone)
        network.to(hardware.device())
        with checkpoint(training, epochs, seed) as file:
            train_prototypes(network, x, rows.y, epochs=epochs, seed=seed, checkpoint=file)
            return cls.from_network(training, network, x)

    @cached_property
    def ids(self) -> list[str]:
        return [f"{Prototype.PREFIX}{number}" for number in range(len(self.state.names))]

    @property
    def meanings(self) -> np.ndarray:
        return self.state.meanings

    def title(self, index: int) -> str:
        return f"{self.state.names[index]} #{index}"

    def spelled_out(self, index: int) -> str:
        return f"{self.ids[index]} ({self.state.names[index]})"

    def activations(self, rows: Rows, indices: Sequence[int]) -> np.ndarray:
        if rows.training_index is not None:
            return self.state.activations[rows.training_index[:, None], list(indices)]
        return self.read(rows).activations[:, indices]

    def box(self, index: int, training_row: int) -> Box:
        return cell_box(self.state.places[training_row, index], self.state.grid)

    def reach(self, concept: Concept) -> np.ndarray:
        if isinstance(concept, Prototype):
            used = np.asarray(self.used.any(0))
            return look_alikes(self.index(concept.name), self.meanings, used)
        return super().reach(concept)

    def row_inputs(self, network: Any, rows: Rows) -> tuple[Inputs, list[int]]:
        from unspur.bottleneck.prototype_networks import file_inputs

        return file_inputs(
            _backbone(self.training), network.backbone, rows.files, rows.context.encoder.scale
        )

    def picture_inputs(self, network: Any, pictures: Sequence[Image.Image]) -> Inputs:
        from unspur.bottleneck.prototype_networks import frozen

        if network.backbone is None:
            return frozen(_backbone(self.training)).pictures(pictures)
        return np.stack([square(picture, network.backbone.side) for picture in pictures])

    def _showing(self, meaning: np.ndarray) -> np.ndarray:
        fit = self.state.name_match
        return prototypes_showing(meaning, self.meanings, self.class_meanings, fit)

    def _untrained_network(self, concepts: int, width: int) -> Bottleneck:
        from unspur.bottleneck.prototype_networks import trainable
        from unspur.bottleneck.prototypes import PIPNet

        k = len(self.weight)
        backbone = trainable(_backbone(self.training))
        return PIPNet(k, width, self.state.grid, prototypes=concepts, backbone=backbone)

    def _boxes(self, row: Rows, places: np.ndarray, indices: np.ndarray) -> list[Box | None]:
        return [cell_box(place, self.state.grid) for place in places[indices]]

    @classmethod
    def _describe(
        cls, training: TrainingData, network: Any, x: Inputs, reading: Reading
    ) -> dict[str, Any]:
        from unspur.bottleneck import prototype_networks

        context = training.context
        phrases = run_vocabulary(training)
        meanings = prototype_networks.meanings(network, x, training.rows)
        words = unit(vocabulary.vectors(context.encoder, phrases) - context.text.centre)
        match = meanings @ words.T
        return {
            "names": [phrases[best] for best in match.argmax(1)],
            "name_match": match.max(1),
            "meanings": meanings,
            "activations": reading.activations,
            "places": reading.places,
            "grid": network.grid,
        }

    def _used_concepts(self, indices: np.ndarray) -> UsedConcepts:
        from unspur.bottleneck.prototypes import PRESENT

        return UsedConcepts(
            ids=self.ids,
            names=self.state.names,
            indices=indices,
            scores=self.state.activations[:, indices],
            levels=np.full(len(indices), PRESENT),
            likeness=self.class_meanings @ self.meanings.T / self.state.name_match.clip(1e-6),
            least_reliance=_LEAST_RELIANCE,
            is_seen=lambda index: True,
        )

    def _portable(self, *, for_onnx: bool) -> Portable:
        import torch

        from unspur.bottleneck.prototype_networks import pretrained
        from unspur.models.standalone import WithHead

        network: Any = self.network().cpu()
        is_frozen = network.backbone is None  # then it predicts from features in half precision
        network.backbone = network.backbone or pretrained(_backbone(self.training))
        side = network.backbone.side
        portable = taking_pixels(
            WithHead(network, network.logits).eval(),
            lambda image: torch.tensor(square(image, side)).float(),
            {"size": side, "interpolation": "bicubic", "scale": 1, "mean": 0, "std": 1},
            self.context.classes,
        )
        portable.may_differ = is_frozen
        portable.notes.append("A row of NaN in the output is an abstention.")
        return portable


def check_readable(rows: Rows, unreadable: Sequence[int]) -> None:
    if unreadable:
        raise InputError(
            f"{len(unreadable)} training images cannot be read "
            f"({some((rows.files[row] for row in unreadable), 2)}). Put them back, or train again."
        )


def _backbone(training: TrainingData) -> dict[str, Any]:
    about = training.context.settings.backbone
    assert about is not None
    return about
