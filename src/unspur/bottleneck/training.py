"""The optimisation loop that trains and retrains a bottleneck."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unspur.bottleneck.model import Bottleneck, Inputs, read
from unspur.bottleneck.sparse import sparse_head
from unspur.encode import hardware
from unspur.errors import InputError
from unspur.models.checkpoints import resume, save_checkpoint
from unspur.progress import bar, log
from unspur.stats.moments import balanced, class_means

Loss = Callable[[np.ndarray, int], Tensor]
"""From the rows of a batch and the epoch to the loss."""

SECONDS_BETWEEN_CHECKPOINTS = 20.0
RETRAINING_EPOCHS = 5
LESS_MEMORY = "A frozen backbone needs far less: train with --no-train-backbone."
_L1 = 0.03
_L2 = 0.1


def count_epochs(model: Bottleneck, rows: int, asked: int | None, usual: int) -> int:
    """What was ``asked`` for, or the ``usual`` number, raised if that is too few steps."""
    if asked is not None and asked < 1:
        raise InputError("Train for at least 1 epoch.")
    return asked or max(usual, math.ceil(model.least_steps / math.ceil(rows / model.batch_size)))


def class_loss(
    logits: Tensor, y: np.ndarray, weights: np.ndarray, offset: np.ndarray | None = None
) -> Tensor:
    """Weighted cross-entropy of ``logits`` (views * n, k) plus ``offset`` (n, k)."""
    logits = logits.unflatten(0, (-1, len(y)))
    if offset is not None:
        logits = logits + logits.new_tensor(offset)
    labels = torch.as_tensor(y, dtype=torch.long, device=logits.device).expand(len(logits), -1)
    losses = functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    return (losses * losses.new_tensor(weights)).mean()


def fit(
    model: Bottleneck,
    inputs: Inputs,
    y: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    penalty: Callable[[], Tensor] | None = None,
    epochs: int | None = None,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> None:
    """Fit ``model`` in place to the weighted loss, with ``offset`` (n, k) added to its logits.

    ``weights`` (n,) are rescaled so that every class weighs the same. A model with nothing to learn
    but a plain linear head is solved exactly.
    """
    k = len(model.head.weight)
    weights = np.ones(len(y)) if weights is None else weights / class_means(weights, y, k)[y]
    weights = weights * balanced(y, k)
    if model.is_linear():
        activations = read(model, inputs).activations
        removed = model.head.removed.cpu().numpy()
        weight, bias = sparse_head(
            activations, y, removed, weights=weights, offset=offset, l1=_L1 * model.prices(), l2=_L2
        )
        solved = {"weight": torch.tensor(weight), "bias": torch.tensor(bias)}
        model.head.load_state_dict(solved, strict=False)
        return

    def loss(rows: np.ndarray, epoch: int) -> Tensor:
        activations, own = model.own_loss(model.batch(inputs, rows))
        shift = None if offset is None else offset[rows]
        total = own + class_loss(model.logits(activations), y[rows], weights[rows], shift)
        return total if penalty is None else total + penalty()

    epochs = count_epochs(model, len(y), epochs, RETRAINING_EPOCHS)
    descend(model, loss, len(y), epochs=epochs, seed=seed, checkpoint=checkpoint, what="Retraining")


def descend(
    model: Bottleneck,
    loss: Loss,
    rows: int,
    *,
    epochs: int,
    seed: int,
    checkpoint: Path | None = None,
    what: str = "Training",
) -> None:
    """Minimise ``loss`` over ``model`` in place, with AdamW and a cosine schedule.

    If ``checkpoint`` exists the work goes on from there, and ends with the weights that an
    unbroken run would have had. The caller names it for the data and options, and deletes it.
    """
    optimiser = torch.optim.AdamW(model.parameter_groups(), weight_decay=0.0)
    rates = [group["lr"] for group in optimiser.param_groups]
    batches = math.ceil(rows / model.batch_size)
    done = resume(checkpoint, model, optimiser)
    if done:
        log.info("Resuming after epoch %d.", done)
    saved = time.monotonic()
    model.train()
    steps = (epochs - done) * batches
    with bar(what, steps) as advance, torch.random.fork_rng(), hardware.training(LESS_MEMORY):
        for epoch in range(done, epochs):
            rng = np.random.default_rng([seed, epoch])
            torch.manual_seed(int(rng.integers(2**62)))
            for step, batch in enumerate(np.array_split(rng.permutation(rows), batches)):
                decay = (1 + math.cos(math.pi * (epoch + step / batches) / epochs)) / 2
                for group, rate in zip(optimiser.param_groups, rates, strict=True):
                    group["lr"] = rate * decay
                optimiser.zero_grad()
                loss(batch, epoch).backward()
                optimiser.step()
                if model.head.weight.grad is not None:
                    model.head.project(model.shrink * decay)
                advance(1)
            if checkpoint and time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                save_checkpoint(checkpoint, model, optimiser, epoch + 1)
                saved = time.monotonic()
    model.eval()
