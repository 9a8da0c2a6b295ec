"""A post-hoc concept bottleneck (Yuksekgonul et al. 2023): phrases in, a sparse head on top."""

import numpy as np
import torch
from torch import Tensor

from unspur.bottleneck.model import Bottleneck, Head
from unspur.bottleneck.training import fit
from unspur.concepts.directions import thinned

_CLEAREST = 0.98
_IMAGES_TO_PRICE_FROM = 2000


class ConceptNet(Bottleneck):
    """Inputs are unit image embeddings (n, d). A concept's activation is the similarity to its
    phrase, in standard deviations from the training mean. The phrases' vectors never change, so
    their names stay true.
    """

    batch_size = 1024
    vectors: Tensor
    mean: Tensor
    spread: Tensor
    price: Tensor

    def __init__(self, classes: int, concepts: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(concepts, width))
        self.register_buffer("mean", torch.zeros(concepts))
        self.register_buffer("spread", torch.ones(concepts))
        self.register_buffer("price", torch.ones(concepts))
        self.head = Head(classes, concepts)

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.vectors.T - self.mean) / self.spread

    def prices(self) -> np.ndarray:
        return self.price.cpu().numpy()


def train_concepts(embeddings: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> ConceptNet:
    """Fit on ``embeddings`` (n, d), integer labels (n,) and text ``vectors`` (m, d)."""
    model = ConceptNet(int(y.max()) + 1, *vectors.shape)
    z = torch.tensor(embeddings, dtype=torch.float32)
    model.vectors.copy_(torch.tensor(vectors))
    model.mean.copy_(model.vectors @ z.mean(0))
    variance = torch.linalg.vecdot(model.vectors @ z.T.cov(), model.vectors)
    model.spread.copy_(variance.clamp(min=1e-12).sqrt())
    model.price.copy_(torch.tensor(_prices(embeddings, vectors)))
    fit(model, embeddings, y)
    return model


def _prices(embeddings: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(m,) about 1 for the phrases that some images clearly show, and more for the others.

    Any direction among embeddings can help to separate classes. At one price for all, birds are
    told apart by "refrigerator" and "cello", which explains nothing and cannot be marked.
    """
    clearest = np.quantile(thinned(embeddings, _IMAGES_TO_PRICE_FROM) @ vectors.T, _CLEAREST, 0)
    standing = (clearest - clearest.mean()) / max(clearest.std(), 1e-9)
    return np.exp(1 - standing / 2)
