"""A torch classifier's final linear layer and its layer for Grad-CAM, found by running it."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unspur.encode.hooks import as_grid, first_tensor
from unspur.models.torch_modules import is_compiled

WATCHED_PICTURES = 2
"""In the batch for `find_layers`. With one, a table of positions would look like a feature map."""

_SALIENCY_CELLS = 3
_EXTRA_TOKENS = 16  # class, distillation and register tokens


@dataclass(frozen=True)
class Anatomy:
    """The name of Grad-CAM's submodule, if there is one, and the work of one forward pass."""

    saliency: str | None = None  # a CNN's last stage, or a transformer's last block but one
    operations: float = 0.0


@dataclass(frozen=True)
class _Grid:
    """A layer's output that is laid out like the picture."""

    side: int  # cells along the short side
    is_tokens: bool


def find_final_layer(module: nn.Module, forward: Callable[[], Tensor]) -> str | None:
    """The name of the linear layer whose output is the model's, up to a softmax or sigmoid.

    ``forward`` runs ``module`` on one picture, and returns its (1, k) scores.
    """
    names: list[str] = []
    outputs: dict[str, Tensor] = {}

    def note(name: str, _part: nn.Module, _inputs: Any, output: Tensor) -> None:
        names.append(name)
        outputs[name] = output.clone()

    with ExitStack() as hooks:
        for name, part in module.named_modules():
            if _is_linear(part):
                hooks.enter_context(part.register_forward_hook(partial(note, name)))
        scores = forward()
    if not names or names.count(names[-1]) > 1:
        return None
    name = names[-1]
    # A layer with weight normalisation computes its weight from other parameters.
    weight = dict(module.get_submodule(name).named_parameters(recurse=False)).get("weight")
    logits = outputs[name].reshape(1, -1)
    if weight is None or not logits.shape == scores.shape == (1, len(weight)):
        return None
    endings = (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
    is_last = any(torch.allclose(scores, ending, rtol=1e-5, atol=1e-7) for ending in endings)
    return name if is_last else None


def _is_linear(part: nn.Module) -> bool:
    """A plain linear map. A subclass with its own forward, such as a cosine head, is not one."""
    kind = type(part)
    if isinstance(part, nn.Conv2d):
        return kind.forward is nn.Conv2d.forward and part.kernel_size == (1, 1) and part.groups == 1
    if isinstance(part, nn.Linear):
        return kind.forward is nn.Linear.forward or kind.__module__.startswith("timm.layers")
    return False


def find_layers(module: nn.Module, forward: Callable[[], Any], aspect: float) -> Anatomy:
    """Watch ``forward`` run ``module`` on pictures whose width over height is ``aspect``."""
    grids, operations = _watch(module, forward, aspect)
    if not grids:
        return Anatomy(operations=operations)
    blocks = _transformer_blocks(module, grids)
    if not blocks:
        return Anatomy(_last_stage(grids), operations)
    # After the last block only the class token may count, and the patches have no gradient.
    before_last = blocks[-2] if len(blocks) > 1 else None
    return Anatomy(before_last, operations)


def _watch(
    module: nn.Module, forward: Callable[[], Any], aspect: float
) -> tuple[dict[str, _Grid], float]:
    """The grids of the layers that run once, in the order that they end, and the operations."""
    calls: Counter[str] = Counter()
    grids: dict[str, _Grid] = {}
    kept_sides: dict[str, int] = {}  # of the layers that give a grid of the size that they take
    operations = 0.0

    def note(name: str, part: nn.Module, inputs: Any, output: Any) -> None:
        nonlocal operations
        calls[name] += 1
        output = first_tensor(output)
        if not isinstance(output, Tensor):
            return
        if isinstance(part, nn.Conv2d | nn.Linear) and isinstance(part.weight, Tensor):
            operations += 2 * output.numel() * part.weight[0].numel() / WATCHED_PICTURES
        grid = _grid_of(output, aspect)
        if grid is None:
            return
        grids[name] = grid
        taken = _grid_of(first_tensor(inputs), aspect)
        if taken is not None and taken.side == grid.side:
            kept_sides[name] = grid.side

    with ExitStack() as hooks:
        for name, part in module.named_modules():
            if name and not is_compiled(part):
                hooks.enter_context(part.register_forward_hook(partial(note, name)))
        forward()
    stages = {
        name: grid
        for name, grid in grids.items()
        if calls[name] == 1 and not _is_side_step(name, grid, kept_sides)
    }
    return stages, operations


def _is_side_step(name: str, grid: _Grid, kept_sides: dict[str, int]) -> bool:
    """Whether the grid is made inside a block that takes and gives grids of another size.

    Such a square is an attention matrix or a pooled copy, and not a stage of the network.
    """
    return any(
        name.startswith(f"{block}.") and side != grid.side for block, side in kept_sides.items()
    )


def _grid_of(output: Any, aspect: float) -> _Grid | None:
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return None
    if output.ndim not in (3, 4) or len(output) != WATCHED_PICTURES:
        return None
    _, height, width, channels = as_grid(output).shape
    is_tokens = output.ndim == 3
    if is_tokens and output.shape[1] - height * width > _EXTRA_TOKENS:
        return None
    rounding = abs(aspect - 1) * 0.25 * height
    has_pictures_shape = abs(width - aspect * height) <= rounding
    side = min(height, width)
    if channels == 1 or side == 1 or not has_pictures_shape:
        return None
    return _Grid(side, is_tokens)


def _last_stage(grids: dict[str, _Grid]) -> str:
    """The outermost layer that ends with the coarsest grid that is still fine enough."""
    sides = {grid.side for grid in grids.values()}
    side = min((side for side in sides if side >= _SALIENCY_CELLS), default=max(sides))
    last_first = [name for name in reversed(grids) if grids[name].side == side]
    return min(last_first, key=lambda name: name.count("."))


def _transformer_blocks(module: nn.Module, grids: dict[str, _Grid]) -> list[str]:
    """The longest stack of like layers, in a model that keeps one grid of tokens throughout."""
    token_sides = {name: grid.side for name, grid in grids.items() if grid.is_tokens}
    if len(set(token_sides.values())) != 1:
        return []
    stacks = []
    for name, part in module.named_modules():
        if isinstance(part, nn.ModuleList | nn.Sequential) and len(set(map(type, part))) == 1:
            stack = [f"{name}.{child}".lstrip(".") for child, _ in part.named_children()]
            if all(block in token_sides for block in stack):
                stacks.append(stack)
    return max(stacks, key=len, default=[])
