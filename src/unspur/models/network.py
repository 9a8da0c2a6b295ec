"""What every model format offers, in the model's own output order."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from unspur.cache import digest as digest


@dataclass(frozen=True)
class Layer:
    """A final linear layer: ``features @ weight.T + bias``, with shapes (k, d) and (k,)."""

    weight: np.ndarray
    bias: np.ndarray | None

    def __call__(self, features: np.ndarray) -> np.ndarray:
        logits = features.astype(np.float64) @ self.weight.T
        return logits if self.bias is None else logits + self.bias


class Network(Protocol):
    """A classifier with its preprocessing, split before its final linear layer if it has one."""

    format: str
    labels: list[str] | None  # the output order, where the model carries it
    layer: Layer | None

    def prepare(self, image: Any) -> Any:
        """One image as the network takes it."""

    def inspect(self, prepared: Any) -> None:
        """Look for the final linear layer by running one prepared image."""

    def run(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        """(n, d) inputs of ``layer``; without a layer, the (n, k) outputs."""

    def identity(self) -> str:
        """A hash of the weights and preprocessing that is the same on every machine."""

    def namespace(self, *, fast: bool) -> str | None:
        """A name for what ``run`` computes, to cache it under; None if it cannot be named."""

    def save(self, layer: Layer, out: Path) -> None:
        """Write the model with another final layer, in the format that it came in."""


def probes() -> list[Image.Image]:
    """Fixed pictures of several shapes, to tell models and preprocessings apart by behaviour."""
    rng = np.random.default_rng(0)
    shapes = [(80, 120, 3), (130, 70, 3)]
    return [Image.fromarray(rng.integers(0, 256, shape, dtype=np.uint8)) for shape in shapes]


def first_line(error: Exception) -> str:
    """A library's error, cut down to fit in a one-line message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
