"""Any Python function from a list of pictures to scores."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unspur.errors import InputError
from unspur.models.network import Layer


class FunctionNetwork:
    """A black box. It has no weights to hash, so its outputs are never cached."""

    format = "function"
    labels: list[str] | None = None
    layer: Layer | None = None

    def __init__(self, function: Callable[..., Any], transform: Callable[..., Any] | None):
        self._function, self._transform = function, transform

    def prepare(self, image: Any) -> Any:
        return self._transform(image) if self._transform else image

    def inspect(self, prepared: Any) -> None:
        """There is nothing to look into."""

    def run(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        scores = self._function(list(batch))
        scores = np.asarray(scores.detach().cpu() if hasattr(scores, "detach") else scores)
        if scores.dtype.kind != "f" or scores.ndim not in (1, 2) or len(scores) != len(batch):
            raise InputError(
                f"The model returned {scores.dtype} values of shape {scores.shape} for "
                f"{len(batch)} images. Return one row of logits or probabilities per image."
            )
        return scores.reshape(len(batch), -1)

    def identity(self) -> str:
        return ""

    def namespace(self, *, fast: bool) -> str | None:
        return None

    def save(self, layer: Layer, out: Path) -> None:
        raise InputError("A Python function cannot be written to a file. Pass an nn.Module.")
