"""A post-hoc concept bottleneck (Yuksekgonul et al. 2023): phrases in, a sparse head on top."""

import numpy as np
import torch
from torch import Tensor

from unspur.bottleneck.model import Bottleneck, Head
from unspur.bottleneck.training import balanced, fit


class ConceptNet(Bottleneck):
    """Inputs are unit image embeddings (n, d). A concept's activation is the similarity to its
    phrase, in standard deviations from the training mean. The phrases' vectors never change, so
    their names stay true.
    """

    batch_size = 1024
    vectors: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, classes: int, concepts: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(concepts, width))
        self.register_buffer("mean", torch.zeros(concepts))
        self.register_buffer("spread", torch.ones(concepts))
        self.head = Head(classes, concepts)

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.vectors.T - self.mean) / self.spread


def train_concepts(embeddings: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> ConceptNet:
    """Fit on ``embeddings`` (n, d), integer labels (n,) and text ``vectors`` (m, d)."""
    model = ConceptNet(int(y.max()) + 1, *vectors.shape)
    z = torch.tensor(embeddings, dtype=torch.float32)
    model.vectors.copy_(torch.tensor(vectors))
    model.mean.copy_(model.vectors @ z.mean(0))
    variance = torch.linalg.vecdot(model.vectors @ z.T.cov(), model.vectors)
    model.spread.copy_(variance.clamp(min=1e-12).sqrt())
    fit(model, embeddings, y, weights=balanced(y))
    return model
