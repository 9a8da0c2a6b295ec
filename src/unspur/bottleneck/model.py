"""What retraining needs from a concept bottleneck. Subclass ``Bottleneck`` to debug your own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from unspur.encode import hardware

MIXUP_SHARE = 0.25
EXAMPLES = 10


class Inputs(Protocol):
    """A model's inputs: an array, a tensor, or anything that gives a batch for an array of rows."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> Any: ...


class Head(nn.Module):
    """A non-negative linear layer, ``weight`` (k, m), in which removed weights stay at zero."""

    removed: Tensor

    def __init__(self, classes: int, concepts: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, concepts))
        self.bias = nn.Parameter(torch.zeros(classes), requires_grad=bias)
        self.register_buffer("removed", torch.zeros(classes, concepts, dtype=torch.bool))

    def forward(self, activations: Tensor) -> Tensor:
        return activations @ self.weight.masked_fill(self.removed, 0).T + self.bias

    @torch.no_grad()
    def remove(self, marked: np.ndarray) -> None:
        """Cut the (class, concept) pairs that are true in ``marked`` (k, m), for good."""
        self.removed |= torch.as_tensor(marked, device=self.removed.device)
        self.weight.masked_fill_(self.removed, 0)

    @torch.no_grad()
    def centre(self, means: np.ndarray) -> None:
        """Set the bias to put each boundary midway between the classes' mean activations (k, m)."""
        scores = self.weight.new_tensor(means) @ (self.weight - self.weight.mean(0)).T
        self.bias.copy_(-(scores.diagonal() + scores.mean(0)) / 2)

    @torch.no_grad()
    def project(self, shrink: float) -> None:
        """After a step: subtract ``shrink`` from every weight, and stop at zero."""
        self.weight.sub_(shrink).clamp_(min=0).masked_fill_(self.removed, 0)


class Bottleneck(nn.Module):
    """A concept encoder (the paper's phi) and a linear head (h).

    A subclass sets ``head`` and writes ``forward``: a batch of inputs to (n, m) activations. The
    other methods have defaults that suit concepts of the whole image.
    """

    head: Head
    batch_size = 64
    least_steps = 300
    """Small data gets more epochs, so that a fit has at least this many steps."""
    shrink = 0.0
    """Subtracted from the head's weights after each step, to make them sparse."""

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The activations, and an integer for where each concept fired: both (n, m)."""
        activations = self(x)
        return activations, torch.zeros_like(activations, dtype=torch.long)

    def paste(self, x: Tensor, donors: Tensor, places: Tensor, targets: Tensor) -> Tensor:
        """Put into each input of ``x`` what its donors show. The default is mixup.

        ``donors`` is (n, j, ...), ``places`` (n, j) is where ``locate`` found the concept in each,
        and ``targets`` (n, j, 2) holds random fractions for choosing where it goes.
        """
        return torch.lerp(x, donors.mean(1), MIXUP_SHARE)

    def pastes(self) -> int:
        """How many concepts to paste into each input (j)."""
        return 1

    def activations_at(self, x: Tensor, places: Tensor) -> Tensor:
        """The activations (n, m) at one place (n,) of each input. Only ProtoPDebug needs it."""
        raise NotImplementedError

    def logits(self, activations: Tensor) -> Tensor:
        """(n, k) logits. A row of NaN, outside training, is an abstention."""
        return self.head(activations)

    def own_loss(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """The activations to train on, (views * n, m), and any loss besides cross-entropy."""
        return self(x), 0.0

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What to train and how fast, as AdamW takes it."""
        encoder = [p for name, p in self.named_parameters() if not name.startswith("head.")]
        return [{"params": self.head.parameters(), "lr": 0.05}, {"params": encoder, "lr": 5e-4}]

    def prices(self) -> np.ndarray | float:
        """(m,) what a unit of weight costs on each concept, where the head is solved exactly."""
        return 1.0

    def is_linear(self) -> bool:
        """Whether all there is to train is a head whose outputs are the logits."""
        only_head = all(name.startswith("head.") for name, _ in self.named_parameters())
        return only_head and type(self).logits is Bottleneck.logits

    def batch(self, inputs: Inputs, rows: np.ndarray) -> Tensor:
        """``inputs[rows]`` in single precision, on the model's device."""
        return torch.as_tensor(inputs[rows]).to(self.head.weight.device).float()


@dataclass(frozen=True)
class Reading:
    """What a model makes of n inputs."""

    activations: np.ndarray
    """(n, m)"""
    places: np.ndarray
    """(n, m), as ``Bottleneck.locate`` gives them."""
    logits: np.ndarray
    """(n, k), with a row of NaN for an abstention."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            activations=np.concatenate([part.activations for part in parts]),
            places=np.concatenate([part.places for part in parts]),
            logits=np.concatenate([part.logits for part in parts]),
        )

    def best(self, count: int = EXAMPLES) -> np.ndarray:
        """The rows that show each concept most, (m, count), strongest first."""
        return np.argsort(-self.activations, axis=0, kind="stable")[:count].T


@torch.no_grad()
def read(model: Bottleneck, inputs: Inputs) -> Reading:
    """Run ``model`` on all of ``inputs``. No weight changes."""
    model.eval()
    parts = []
    with hardware.full_precision(), hardware.gpu_memory():
        for start in range(0, len(inputs), model.batch_size):
            rows = np.arange(start, min(start + model.batch_size, len(inputs)))
            activations, places = model.locate(model.batch(inputs, rows))
            reading = Reading(
                activations=activations.cpu().numpy(),
                places=places.short().cpu().numpy(),
                logits=model.logits(activations).cpu().numpy(),
            )
            parts.append(reading)
    return Reading.joined(parts)
