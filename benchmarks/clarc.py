"""Class Artifact Compensation for a timm ResNet: the repair behind Reveal2Revise.

P-ClArC (Anders et al. 2022) projects a concept out of one stage's activations. RR-ClArC (Dreyer et
al. 2023) tunes the layers above that stage until the logits' gradient along the concept vanishes.
Both use the signal, or pattern, concept activation vector (CAV) of max-pooled activations. This is
our own code, and has not been checked against the authors'.
"""

import copy

import torch
from torch import Tensor, nn

STAGES = ("layer1", "layer2", "layer3", "layer4")
BATCH = 32


def clarc(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    concept: Tensor,
    *,
    method: str = "rr",
    stage: str = "layer4",
    strength: float = 100.0,
    epochs: int = 10,
    lr: float = 1e-3,
    seed: int = 0,
) -> nn.Module:
    """A corrected copy of ``model``, in evaluation mode. ``method`` is ``"p"`` or ``"rr"``.

    ``images`` is (n, 3, h, w), prepared as the model expects; ``labels`` is (n,) class indices and
    ``concept`` (n,) booleans. ``strength`` is RR-ClArC's lambda, which its authors search over
    several powers of ten. A P-ClArC model has one more module than ``model``, at the stage's end.
    """
    model = copy.deepcopy(model).eval()
    concept = torch.as_tensor(concept).bool()
    labels = torch.as_tensor(labels).long()
    count = STAGES.index(stage) + 1
    stem = [model.conv1, model.bn1, model.act1, model.maxpool]
    below = nn.Sequential(*stem, *(getattr(model, name) for name in STAGES[:count]))
    with torch.no_grad():
        activations = torch.cat([below(batch) for batch in images.split(BATCH)])
    pooled = activations.amax(dim=(2, 3))
    cav = signal_cav(pooled, labels, concept)
    if method == "p":
        getattr(model, stage).append(Projection(cav, pooled[~concept].mean(dim=0) @ cav))
        return model
    if method != "rr":
        raise ValueError(f"The method is 'p' or 'rr', not {method!r}.")

    above = nn.Sequential(*(getattr(model, name) for name in STAGES[count:]))
    tuned = nn.ModuleList([above, model.fc]).requires_grad_()
    optimiser = torch.optim.Adam(tuned.parameters(), lr=lr)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels), generator=generator).split(BATCH):
            batch = activations[rows].requires_grad_()
            logits = model.forward_head(above(batch))
            signs = 2 * torch.randint(2, logits.shape, generator=generator) - 1
            (gradient,) = torch.autograd.grad((signs * logits).sum(), batch, create_graph=True)
            along = gradient.sum(dim=(2, 3)) @ cav
            loss = nn.functional.cross_entropy(logits, labels[rows])
            optimiser.zero_grad()
            (loss + strength * along.square().mean()).backward()
            optimiser.step()
    return model


def signal_cav(pooled: Tensor, labels: Tensor, concept: Tensor) -> Tensor:
    """(c,) the unit direction in which ``pooled`` (n, c) moves with the concept.

    Images with and without it are compared inside each class, unless no class has both.
    """
    shown = concept.float()
    around = shown - (torch.bincount(labels, shown) / torch.bincount(labels))[labels]
    if not around.any():
        around = shown - shown.mean()
    return nn.functional.normalize(around @ pooled, dim=0)


class Projection(nn.Module):
    """Shifts a feature map along the CAV, to the level that images without the concept have."""

    def __init__(self, cav: Tensor, level: Tensor) -> None:
        super().__init__()
        self.register_buffer("cav", cav)
        self.register_buffer("level", level)

    def forward(self, maps: Tensor) -> Tensor:
        excess = maps.amax(dim=(2, 3)) @ self.cav - self.level
        return maps - (excess[:, None] * self.cav)[:, :, None, None]
