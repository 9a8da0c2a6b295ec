"""The demo's black box: a small convolutional network, trained from scratch in the usual way."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import nn

from unspur.progress import bar

_SIDE = 64
_BATCH = 32


def train(
    pictures: Sequence[Image.Image], y: np.ndarray, k: int, *, steps: int, seed: int = 0
) -> nn.Module:
    """Fit a network to the (n,) class indices ``y``. It is told nothing else."""
    x, target = _pixels(pictures), torch.tensor(y)
    with torch.random.fork_rng(devices=[]), bar("Training the black box", steps) as advance:
        torch.manual_seed(seed)
        network = nn.Sequential(
            *_block(3, 16),
            *_block(16, 32),
            *_block(32, 32),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(32, k),
        )
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
        for rows in torch.randint(len(x), (steps, _BATCH)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), target[rows]).backward()
            optimiser.step()
            schedule.step()
            advance(1)
    return network.eval()


@torch.inference_mode()
def logits(network: nn.Module, pictures: Sequence[Image.Image]) -> np.ndarray:
    """The network's (n, k) outputs."""
    return network(_pixels(pictures)).numpy()


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]


def _pixels(pictures: Sequence[Image.Image]) -> torch.Tensor:
    small = np.stack([np.asarray(picture.resize((_SIDE, _SIDE))) for picture in pictures])
    return torch.from_numpy(small).permute(0, 3, 1, 2) / 127.5 - 1
