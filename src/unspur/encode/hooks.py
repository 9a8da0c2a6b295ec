"""Reading a torch module's inner layers while it runs."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class _Reached(Exception):
    """Ends a forward pass at the layer that was wanted."""


@contextmanager
def recording(
    layer: nn.Module, *, inputs: bool = False, stop: bool = False
) -> Iterator[list[Tensor]]:
    """Yield a list that gains ``layer``'s output, or input, each time that it is called.

    With ``stop``, the first call also ends the ``with`` block. Other threads are not affected.
    """
    thread = threading.get_ident()
    seen: list[Tensor] = []

    def record(_: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        if threading.get_ident() == thread:
            value = first_tensor(arguments if inputs else output)
            # A later layer may overwrite it. A copy, though, would have no gradient.
            seen.append(value if value.requires_grad else value.clone())
            if stop:
                raise _Reached

    with layer.register_forward_hook(record), suppress(_Reached):
        yield seen


def first_tensor(output: Any) -> Any:
    """What a layer returned, or the first of several things."""
    if isinstance(output, Mapping):
        output = list(output.values())
    return output[0] if isinstance(output, tuple | list) and output else output


def as_grid(layer: Tensor) -> Tensor:
    """Tokens ``(n, t, c)`` or a feature map ``(n, c, h, w)``, as ``(n, h, w, c)``.

    Class and register tokens, which come first, are dropped. The square maps of some transformers
    have their channels last already.
    """
    if layer.ndim == 3:
        side = math.isqrt(int(layer.shape[1]))
        return layer[:, -side * side :].unflatten(1, (side, side))
    channels_last = layer.shape[1] == layer.shape[2] != layer.shape[3]
    return layer if channels_last else layer.movedim(1, -1)


def as_float16(values: Tensor) -> np.ndarray:
    """An array that stays finite."""
    largest = torch.finfo(torch.float16).max
    return values.float().clamp(-largest, largest).half().contiguous().cpu().numpy()
