"""Which layers of a torch classifier hold its feature maps, found by running it once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from unspur.encode.hooks import as_grid, first_tensor
from unspur.models.network import MAP_CELLS

_SALIENCY_CELLS = 3
_EXTRA_TOKENS = 16  # class, distillation and register tokens


@dataclass(frozen=True)
class Anatomy:
    """Names of submodules, where there are such, and the work of one forward pass."""

    feature_map: str | None = None  # a CNN's last fine stage, or a transformer's middle block
    saliency: str | None = None  # a CNN's last stage, or a transformer's last block but one
    operations: float = 0.0


def find_layers(module: nn.Module, forward: Callable[[], Any], aspect: float) -> Anatomy:
    """Watch ``forward`` run ``module`` on one picture, whose width over height is ``aspect``."""
    calls: Counter[str] = Counter()
    cells: dict[str, int] = {}  # the short side of each grid, in the order that they are made
    tokens: set[str] = set()
    operations = 0.0

    def watch(name: str, part: nn.Module, output: Any) -> None:
        nonlocal operations
        calls[name] += 1
        output = first_tensor(output)
        if not isinstance(output, Tensor):
            return
        if isinstance(part, nn.Conv2d | nn.Linear) and isinstance(part.weight, Tensor):
            operations += 2 * output.numel() * part.weight[0].numel()
        if output.ndim not in (3, 4) or len(output) != 1 or not output.is_floating_point():
            return
        _, height, width, channels = as_grid(output).shape
        is_square = output.ndim == 4 or output.shape[1] - height * width <= _EXTRA_TOKENS
        if (
            is_square
            and channels > 1
            and abs(width - aspect * height) <= abs(aspect - 1) * 0.25 * height
        ):
            cells[name] = min(height, width)
            tokens.update([name] * (output.ndim == 3))

    hooks = [
        part.register_forward_hook(lambda part, _, output, name=name: watch(name, part, output))
        for name, part in module.named_modules()
        if name
    ]
    try:
        forward()
    finally:
        for hook in hooks:
            hook.remove()
    cells = {name: side for name, side in cells.items() if calls[name] == 1 and side > 1}
    if not cells:
        return Anatomy(operations=operations)

    def last_stage(least: int) -> str:
        """The outermost layer that ends with the coarsest grid of at least so many cells."""
        side = min((s for s in cells.values() if s >= least), default=max(cells.values()))
        names = [name for name in reversed(cells) if cells[name] == side]
        return min(names, key=lambda name: name.count("."))

    stacks = [
        [f"{name}.{child}".lstrip(".") for child, _ in part.named_children()]
        for name, part in module.named_modules()
        if isinstance(part, nn.ModuleList | nn.Sequential) and len(set(map(type, part))) == 1
    ]
    blocks = max(
        (stack for stack in stacks if tokens & cells.keys() >= set(stack)), key=len, default=[]
    )
    if blocks and len({cells[name] for name in tokens & cells.keys()}) == 1:  # one grid throughout
        # After the last block only the class token may count, and the patches have no gradient.
        before_last = blocks[-2] if len(blocks) > 1 else None
        return Anatomy(blocks[max(len(blocks) // 2 - 1, 0)], before_last, operations)
    return Anatomy(last_stage(MAP_CELLS), last_stage(_SALIENCY_CELLS), operations)
