"""PIP-Net (Nauta et al. 2023): a classifier that adds up the prototypical parts it finds.

Inputs are channels-last grids. With a frozen backbone they are its cached patch features,
(n, grid, grid, c). With a backbone inside the model they are pixels, (n, size, size, 3).
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unspur.bottleneck.backbone import Backbone
from unspur.bottleneck.model import Bottleneck, Head, Inputs
from unspur.bottleneck.training import LESS_MEMORY, class_loss, count_epochs, descend
from unspur.encode import hardware
from unspur.stats.moments import balanced

PROTOTYPES = 256
PRESENT = 0.1
"""Outside training, a weaker presence counts as none."""

_SHARPNESS = 12.0
_LAYER_RATE = 5e-4
_BACKBONE_RATE = 5e-5
_CHANNELS_DROPPED = 0.15
_IMAGES_TO_CLUSTER = 600
_TWINS = 0.9
_EPSILON = 1e-8
# The weights of alignment and tanh, relative to cross-entropy, are the paper's 5 : 2 : 2.
_ALIGNMENT = 2.5
_TANH = 1.0
_PRETRAINING_TANH = 5.0


class PIPNet(Bottleneck):
    """Each cell of the grid is shared out among the prototypes by a softmax. A prototype's
    presence is its largest share anywhere, and a class's score is a weighted sum of presences.
    """

    shrink = 4e-3  # The paper subtracts 1e-3, over ten times as many steps.
    centre: Tensor

    def __init__(
        self,
        classes: int,
        channels: int,
        grid: int,
        *,
        prototypes: int = PROTOTYPES,
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        self.grid = grid
        self.backbone = backbone
        self.register_buffer("centre", torch.zeros(channels))
        self.vectors = nn.Parameter(torch.zeros(prototypes, channels))
        self.head = Head(classes, prototypes, bias=False)

    def features(self, x: Tensor) -> Tensor:
        """Centred unit vectors, (n, cells, c)."""
        grid = x if self.backbone is None else self.backbone(x)
        return functional.normalize(grid.flatten(1, 2) - self.centre, dim=-1)

    def shares(self, features: Tensor) -> Tensor:
        """Each prototype's share of each cell, (n, cells, m).

        Removed prototypes stop learning but still take their cells, so that the others do not
        inherit what they stood for.
        """
        gone = self.head.removed.all(0)[:, None]
        vectors = torch.where(gone, self.vectors.detach(), self.vectors)
        vectors = _SHARPNESS * functional.normalize(vectors, dim=-1)
        return (features @ vectors.to(features.dtype).T).softmax(-1)

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        presence, cells = self.shares(self.features(x)).max(1)
        if not self.training:
            presence = presence.masked_fill(presence < PRESENT, 0)
        return presence, cells

    def forward(self, x: Tensor) -> Tensor:
        presence, _ = self.locate(x)
        return presence

    def activations_at(self, x: Tensor, places: Tensor) -> Tensor:
        return self.shares(self.features(x)[torch.arange(len(x)), places])

    def logits(self, activations: Tensor) -> Tensor:
        scores = self.head(activations)
        logits = scores.square().log1p()
        if self.training:
            return logits
        return logits.masked_fill((scores == 0).all(1, keepdim=True), math.nan)

    def self_supervision(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The presences in two views, (2n, m), the alignment loss and the tanh loss.

        The views share their geometry. Pixels are recoloured; cached features, which cannot be,
        lose a random set of channels.
        """
        if self.backbone is None:
            features = self.features(x)
            features = features.bfloat16() if hardware.has_bf16() and not x.is_cuda else features
            kept = features.new_ones(2, len(x), 1, x.shape[-1])
            views = [features * mask for mask in functional.dropout(kept, _CHANNELS_DROPPED)]
        else:
            x = x.flip(2) if torch.rand(()) < 0.5 else x
            views = [self.features(_recolour(x)) for _ in range(2)]
        first, second = (self.shares(view) for view in views)
        # Half the plain gradient is the mean of each view against the other's detached output.
        alignment = -(torch.linalg.vecdot(first, second).float() + _EPSILON).log().mean() / 2
        presence = torch.stack([first.max(1).values, second.max(1).values]).float()
        tanh = -(presence.sum(1).tanh() + _EPSILON).log().mean()
        return presence.flatten(0, 1), alignment, tanh

    def own_loss(self, x: Tensor) -> tuple[Tensor, Tensor]:
        presence, alignment, tanh = self.self_supervision(x)
        return presence, _ALIGNMENT * alignment + _TANH * tanh

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = [
            {"params": [self.head.weight], "lr": 0.05},
            {"params": [self.vectors], "lr": _LAYER_RATE},
        ]
        if self.backbone is not None:
            groups.append({"params": self.backbone.parameters(), "lr": _BACKBONE_RATE})
        return groups

    def pastes(self) -> int:
        return 5

    def paste(self, x: Tensor, donors: Tensor, places: Tensor, targets: Tensor) -> Tensor:
        """CutMix: copy the cell where each donor shows its prototype onto a random cell."""
        x = x.clone()
        side = x.shape[1]
        rows = torch.arange(len(x), device=x.device)[:, None, None]
        span = torch.arange(side // self.grid, device=x.device)

        def extent(down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
            top, left = (index[:, None, None] * side // self.grid for index in (down, across))
            return top + span[:, None], left + span

        for j, place in enumerate(places.T):
            source = extent(place // self.grid, place % self.grid)
            target = extent(*(targets[:, j] * self.grid).long().T)
            x[rows, *target] = donors[rows, j, *source]
        return x


def _recolour(pixels: Tensor) -> Tensor:
    """Jitter the saturation, contrast and colour balance of (n, h, w, 3) pixels in 0 to 255."""

    def factor(spread: float, channels: int = 1) -> Tensor:
        return pixels.new_empty(len(pixels), 1, 1, channels).uniform_(1 - spread, 1 + spread)

    pixels = torch.lerp(pixels.mean(-1, keepdim=True), pixels, factor(0.4))
    pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, factor(0.4))
    return (pixels * factor(0.3) * factor(0.08, 3)).clamp(0, 255)


def prototype_count(rows: int, classes: int) -> int:
    """How many prototypes to learn. With few images, many would each stand for one image."""
    return max(min(PROTOTYPES, rows // 2), min(8 * classes, 2048))


def train_prototypes(
    model: PIPNet,
    inputs: Inputs,
    y: np.ndarray,
    *,
    epochs: int | None = None,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> PIPNet:
    """Train ``model`` in place on labels ``y`` (n,), integers, with the classes balanced.

    The prototypes start as clusters of patches. They are pretrained without labels for a sixth
    as many epochs as follow, and a backbone stays frozen for the first sixth of those.
    """
    epochs = count_epochs(model, len(y), epochs, 8 if model.backbone is None else 60)
    pretraining = max(1, epochs // 6)
    weights = balanced(y, len(model.head.weight))
    with hardware.training(LESS_MEMORY):
        _initialise(model, inputs, seed)

    def loss(rows: np.ndarray, epoch: int) -> Tensor:
        if model.backbone is not None:
            is_frozen = pretraining <= epoch < pretraining + epochs // 6
            model.backbone.requires_grad_(not is_frozen)
        x = model.batch(inputs, rows)
        if epoch < pretraining:
            _, alignment, tanh = model.self_supervision(x)
            return (epoch + 1) / pretraining * alignment + _PRETRAINING_TANH * tanh
        presence, own = model.own_loss(x)
        return own + class_loss(model.logits(presence), y[rows], weights[rows])

    descend(model, loss, len(y), epochs=pretraining + epochs, seed=seed, checkpoint=checkpoint)
    return model


@torch.no_grad()
def _initialise(model: PIPNet, inputs: Inputs, seed: int) -> None:
    """Spherical k-means on a sample of patches, and the paper's N(1, 0.1) head."""
    rng = np.random.default_rng(seed)
    sample = rng.permutation(len(inputs))[:_IMAGES_TO_CLUSTER]
    model.eval()
    batches = (model.batch(inputs, rows) for rows in np.array_split(sample, len(sample) // 16 + 1))
    grids = [x if model.backbone is None else model.backbone(x) for x in batches]
    patches = torch.cat(grids).flatten(0, 2)
    model.centre.copy_(patches.mean(0))
    patches = functional.normalize(patches - model.centre, dim=-1)
    count = len(model.vectors)
    centres = patches[rng.choice(len(patches), count, replace=count > len(patches))]
    for _ in range(12):
        nearest = (patches @ centres.T).argmax(1)
        centres = functional.normalize(centres.index_add(0, nearest, patches), dim=-1)
    # Twins would split a plain background into shares so small that inference counts none of them.
    covered = (patches @ centres.T).amax(1)
    for index in range(1, count):
        if (centres[:index] @ centres[index]).max() > _TWINS:
            centres[index] = patches[covered.argmin()]
            covered = covered.maximum(patches @ centres[index])
    model.vectors.copy_(centres)
    model.head.weight.copy_(torch.as_tensor(rng.normal(1, 0.1, model.head.weight.shape)))
