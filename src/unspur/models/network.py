"""What every model format offers, in the model's own output order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from unspur.models.resizing import Resizing

PASS_THE_MODULE = (
    "build and load the model in Python, and pass it: "
    "unspur.find(DATA, OUT, model=module, transform=transform, model_classes=[...])."
)
"""The end of a message about a file that unspur cannot build a model from."""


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
    transform: Callable[[Any], Any]
    resizing: Resizing | None  # what ``transform`` seems to do, if it is the usual
    on_gpu: bool
    operations: float  # of one picture's pass, or 0 where they cannot be counted
    parameters: int

    def prepare(self, image: Any) -> Any:
        """One image as the network takes it. It also takes the `Pixels` of ``resizing``."""

    def inspect(self, prepared: Any) -> None:
        """Look for the layers that matter by running one prepared image."""

    def outputs(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        """The *values*: the (n, d) inputs of ``layer``, or without a layer the (n, k) outputs."""

    def graph_input(self, prepared: Any) -> np.ndarray:
        """A batch of one for `openvino_graph`."""

    def openvino_graph(self, example: np.ndarray) -> Any:
        """A graph for inputs like ``example``, which gives the values of `outputs`."""

    def identity(self) -> str:
        """A hash of the weights and preprocessing that is the same on every machine."""

    def namespace(self, *, fast: bool) -> str | None:
        """A name for what ``outputs`` computes, to cache it under; None if it cannot be named."""

    def save(self, layer: Layer | None, out: Path) -> None:
        """Write the model, with another final layer if given, in the format that it came in."""

    def saved_scores(self, path: Path, images: Sequence[Any]) -> np.ndarray:
        """(n, k) outputs of what `save` wrote, loaded and fed as `usage` says."""

    def usage(self, path: Path) -> list[str]:
        """How to load and feed what `save` wrote, as sentences of Markdown."""


def sample_pictures() -> list[Image.Image]:
    """Fixed pictures of several shapes, to tell models and preprocessings apart by behaviour."""
    rng = np.random.default_rng(0)
    shapes = [(80, 120, 3), (130, 70, 3)]
    return [Image.fromarray(rng.integers(0, 256, shape, dtype=np.uint8)) for shape in shapes]


def first_line(error: Exception) -> str:
    """A library's error, cut down to fit in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
