"""A network and its optimiser on disk, so that interrupted training goes on where it stopped."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from unspur.files import atomic, cache_dir

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer


def checkpoint_file(name: str) -> Path:
    """``name`` is a hash of all that decides the training. Delete the file when that ends."""
    return cache_dir() / "checkpoints" / f"{name}.safetensors"


def save_checkpoint(file: Path, module: nn.Module, optimiser: Optimizer, done: int) -> None:
    """``done`` counts steps or epochs, as the caller does."""
    import torch

    from unspur.models.weight_files import write_safetensors

    tensors = {f"model/{name}": value for name, value in module.state_dict().items()}
    for number, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{number}/{name}": value for name, value in moments.items()}
    tensors["done"] = torch.tensor(done)
    with atomic(file) as draft:
        write_safetensors(tensors, draft)


def resume(file: Path | None, module: nn.Module, optimiser: Optimizer) -> int:
    """Load a checkpoint, if there is a whole one, and return how much was ``done``."""
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from unspur.models.torch_modules import load_tensors

    if file is None or not file.exists():
        return 0
    try:
        tensors = load_file(file)
    except SafetensorError:  # cut short, as by a copy of the cache or a power cut
        return 0
    load_tensors(module, {name: tensors[f"model/{name}"] for name in module.state_dict()})
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in tensors.items():
        if key.startswith("optimiser/"):
            _, number, moment = key.split("/")
            if value.ndim:  # a fused step needs its moments laid out as the parameter is
                value = torch.empty_like(parameters[int(number)]).copy_(value)
            state.setdefault(int(number), {})[moment] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(tensors["done"])
