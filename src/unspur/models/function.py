"""Any Python function from a list of pictures to scores."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unspur.errors import InputError
from unspur.models.network import Layer
from unspur.models.resizing import Resizing


class FunctionNetwork:
    """A black box. It has no weights to hash, so its outputs are never cached."""

    format = "function"
    labels: list[str] | None = None
    layer: Layer | None = None
    resizing: Resizing | None = None
    on_gpu = False
    operations = 0.0
    parameters = 0

    def __init__(self, function: Callable[..., Any], transform: Callable[..., Any] | None):
        self._function = function
        self.transform: Callable[[Any], Any] = transform or (lambda image: image)

    def prepare(self, image: Any) -> Any:
        return self.transform(image)

    def inspect(self, prepared: Any) -> None:
        """There is nothing to look into."""

    def outputs(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        scores = self._function(list(batch))
        if hasattr(scores, "detach"):  # a torch tensor
            scores = scores.detach().cpu()
        scores = np.asarray(scores)
        if scores.dtype.kind != "f" or scores.ndim not in (1, 2) or len(scores) != len(batch):
            raise InputError(
                f"The model returned {scores.dtype} values of shape {scores.shape} for "
                f"{len(batch)} images. Return one row of logits or probabilities per image."
            )
        return scores.reshape(len(batch), -1).astype(np.float32)

    def graph_input(self, prepared: Any) -> np.ndarray:
        raise NotImplementedError("A function has no graph.")

    def openvino_graph(self, example: np.ndarray) -> Any:
        raise NotImplementedError("A function has no graph.")

    def identity(self) -> str:
        return ""

    def namespace(self, *, fast: bool) -> str | None:
        return None

    def save(self, layer: Layer | None, out: Path) -> None:
        raise InputError("A Python function cannot be written to a file. Pass an nn.Module.")

    def saved_scores(self, path: Path, images: Sequence[Any]) -> np.ndarray:
        raise NotImplementedError("A function is never saved.")

    def usage(self, path: Path) -> list[str]:
        raise NotImplementedError("A function is never saved.")
