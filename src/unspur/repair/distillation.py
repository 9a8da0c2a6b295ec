"""Fine-tune a network toward a teacher's logits, on pictures in which the shortcut tells nothing.

A network that has memorised its labels learns little from reweighting them. A teacher's logits
differ from image to image, so every image has something to teach. The images are then drawn so
that the marked concepts are independent of those logits, which leaves no gain in using them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.encode.hardware import fast_dtype, training
from unspur.models.checkpoints import resume, save_checkpoint
from unspur.progress import bar
from unspur.stats.ridge import fit_ridge
from unspur.stats.softmax_regression import fit_softmax, log_softmax

if TYPE_CHECKING:
    from torch import Tensor, nn

    from unspur.models.trainable import Trainable

_FLOOR = 0.025  # added to each chance, so that a concept that others settle changes no weight
_RIDGE = 0.1  # of the variance of one feature
_TOO_LARGE = "Use `--method last-layer`, or a GPU with more memory."


@dataclass(frozen=True)
class TuningSettings:
    steps: int = 100
    batch_size: int = 32
    learning_rate: float = 0.01
    """The largest step, relative to the size of each tensor's weights."""
    frozen: float = 0.5
    """The share of the layers, from the input on, that is left as it is."""
    jitter: bool = True
    """Move each picture a little. A model's own logits are for the picture as it is."""
    steps_between_checkpoints: int = 25


def overlap_weights(
    logits: np.ndarray, y: np.ndarray, shown: np.ndarray, barred: np.ndarray
) -> np.ndarray:
    """(n,) weights under which the concepts ``shown`` (n, s) say nothing of ``logits`` (n, k).

    A row weighs the chance that one with its logits is on the other side (Li et al. 2018), relative
    to that chance for any row. So it weighs 1 if the two are independent, and little if its logits
    give its side away. A concept stays evidence for a class that it is not ``barred`` (s, k) from.
    """
    x = (logits - logits.mean(axis=0)) / max(float(logits.std(axis=0).mean()), 1e-9)
    weights = np.ones(len(y))
    for j, classes in enumerate(barred):
        rows = np.flatnonzero(classes[y])
        present = shown[rows, j].astype(int)
        earlier = shown[rows, :j]
        if len(np.unique(present)) == 2:  # concepts that go together must not be counted twice
            other_side = 1 - _chance(np.c_[earlier, x[rows]], present)
            weights[rows] *= (other_side + _FLOOR) / (1 - _chance(earlier, present) + _FLOOR)
    return weights


def _chance(x: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(n,) the probability of each row's own value of ``present``, by logistic regression."""
    x = np.c_[x, np.zeros(len(x))]
    slope, bias = fit_softmax(x, present, 2, l2=1 / len(x))
    return np.exp(log_softmax(x @ slope.T + bias)[np.arange(len(x)), present])


def regress(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, *, fit_bias: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The last layer (k, d), (k,) to start tuning from, by ridge regression (Kumar et al. 2022).

    Otherwise the first steps go into undoing the old layer's confidence, and distort the features.
    """
    penalty = _RIDGE * weights.sum() * features.var(axis=0).mean() + 1e-9
    return fit_ridge(features, targets, penalty=penalty, weights=weights, fit_bias=fit_bias)


def distil(
    student: Trainable,
    prepared: Callable[[int, np.random.Generator], Any],
    targets: np.ndarray,
    weights: np.ndarray,
    *,
    settings: TuningSettings = TuningSettings(),
    seed: int = 0,
    checkpoint: Path | None = None,
) -> dict[str, np.ndarray]:
    """Train ``student`` to give ``targets`` (n, k), and return the tensors that changed.

    ``prepared`` gives any of its n inputs. They are drawn in proportion to ``weights`` (n,). An
    interrupted call resumes from ``checkpoint``, with the same result.
    """
    import torch

    layers = _layers_to_train(student.module, settings.frozen)
    trained = [p for layer in layers for p in layer.parameters(recurse=False)]
    sizes = [max(float(p.detach().square().mean().sqrt()), 0.01) for p in trained]
    optimiser = torch.optim.AdamW([{"params": [p]} for p in trained], weight_decay=0, fused=True)
    goal = torch.tensor(targets - targets.mean(axis=1, keepdims=True), dtype=torch.float32)
    chances = weights / weights.sum()
    place = trained[0].device
    done = resume(checkpoint, student.module, optimiser)
    with (
        bar("Fine-tuning", settings.steps) as advance,
        training(_TOO_LARGE),
        torch.random.fork_rng(),
    ):
        advance(done)
        for step in range(done, settings.steps):
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(int(rng.integers(2**31)))
            rate = settings.learning_rate * _warm_up_and_decay((step + 0.5) / settings.steps)
            for group, size in zip(optimiser.param_groups, sizes, strict=True):
                group["lr"] = rate * size
            rows = rng.choice(len(chances), settings.batch_size, p=chances)
            pixels = student.stack([prepared(row, rng) for row in rows.tolist()])
            if settings.jitter:
                pixels = _jittered(pixels)
            with torch.autocast(place.type, fast_dtype(), enabled=fast_dtype() == torch.bfloat16):
                logits = student.logits(pixels)
            logits = logits.float() - logits.float().mean(dim=1, keepdim=True)
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(logits, goal[rows].to(place)).backward()
            optimiser.step()
            is_due = (step + 1) % settings.steps_between_checkpoints == 0
            if checkpoint and is_due and step + 1 < settings.steps:
                save_checkpoint(checkpoint, student.module, optimiser, step + 1)
            advance(1)
    own = set(map(id, trained))
    state = student.module.state_dict(keep_vars=True)
    return {name: t.detach().cpu().numpy().copy() for name, t in state.items() if id(t) in own}


def _layers_to_train(module: nn.Module, frozen: float) -> list[nn.Module]:
    """Freeze the first layers. Batch statistics stay as they are in all."""
    layers = [part for part in module.modules() if list(part.parameters(recurse=False))]
    module.eval().requires_grad_(False)
    later = layers[int(frozen * len(layers)) :]
    for layer in later:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(True)
    return later


def _warm_up_and_decay(progress: float) -> float:
    return min(progress / 0.2, (1 - progress) / 0.8)


def _jittered(pixels: Tensor) -> Tensor:
    """Each picture zoomed, turned and shifted a little, at random.

    Interpolating would blur them all, and a model that reads fine texture would then be biased.
    """
    import torch
    from torch.nn import functional

    zoom, turn, across, down = 0.2 * torch.rand(4, len(pixels)) - 0.1
    cos = (1 + zoom) * turn.cos()
    sin = (1 + zoom) * turn.sin()
    moves = torch.stack([cos, -sin, across, sin, cos, down], dim=1).view(-1, 2, 3).to(pixels.device)
    grid = functional.affine_grid(moves, list(pixels.shape), align_corners=False)
    moved = functional.grid_sample(pixels.float(), grid, "nearest", "border", align_corners=False)
    return torch.empty_like(pixels).copy_(moved)
