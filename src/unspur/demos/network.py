"""The demo's model: a small timm ResNet, trained from scratch in the usual way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from unspur.progress import bar

_BATCH = 32
_ARCHITECTURE = "resnet10t"
_OPTIONS: dict[str, Any] = {"stem_width": 16, "channels": (32, 32, 48, 64), "global_pool": "max"}
_PREPROCESSING = {"input_size": (3, 64, 64), "crop_pct": 1.0, "test_input_size": None}


def train_network(
    pictures: Sequence[Image.Image], y: np.ndarray, k: int, *, steps: int, seed: int = 0
) -> nn.Module:
    """A new network, fitted to the (n,) class indices ``y``. It is told nothing else.

    It sees each picture in all eight ways that a square can be turned and mirrored.
    """
    import timm

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = timm.create_model(
            _ARCHITECTURE, num_classes=k, pretrained_cfg_overlay=_PREPROCESSING, **_OPTIONS
        )
        upright = _pixels(network, pictures)
        turned = torch.cat([upright.rot90(turns, (2, 3)) for turns in range(4)])
        x = torch.cat([turned, turned.flip(3)]).contiguous(memory_format=torch.channels_last)
        return fit_network(network, x, np.tile(y, 8), steps)


def fit_network(network: nn.Module, x: torch.Tensor, y: np.ndarray, steps: int) -> nn.Module:
    """Minimise the cross-entropy on random batches of the prepared pictures ``x``."""
    target = torch.tensor(y)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    with bar("Training a small network", steps) as advance:
        for rows in torch.randint(len(x), (steps, _BATCH)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), target[rows]).backward()
            optimiser.step()
            schedule.step()
            advance(1)
    return network.eval()


def save_network(network: nn.Module, classes: Sequence[str], out: Path) -> None:
    """Write a timm folder, which ``--model`` takes."""
    from timm.models import save_for_hf

    labels = {"label_names": list(classes)}
    save_for_hf(network, str(out), labels, model_args=_OPTIONS, safe_serialization=True)


def load_network(folder: Path) -> nn.Module:
    """Open a timm folder with timm alone, as a program without unspur would."""
    import timm

    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


@torch.inference_mode()
def network_logits(network: nn.Module, pictures: Sequence[Image.Image]) -> np.ndarray:
    """The network's (n, k) outputs."""
    batches = _pixels(network, pictures).split(_BATCH)
    return torch.cat([network(batch) for batch in batches]).numpy()


def _pixels(network: nn.Module, pictures: Sequence[Image.Image]) -> torch.Tensor:
    from timm.data import create_transform, resolve_model_data_config

    transform = create_transform(**resolve_model_data_config(network))
    pixels = torch.stack([transform(picture) for picture in pictures])
    return pixels.contiguous(memory_format=torch.channels_last)
