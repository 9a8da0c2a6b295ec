import pytest
import torch
from timm.models.resnet import BasicBlock, ResNet

from benchmarks.clarc import clarc


def draw(n, agree):
    """Green shows the class, faintly. Red is a clear concept that agrees with it at that rate."""
    y = torch.arange(n) % 2
    concept = y.bool() ^ (torch.rand(n) > agree)
    images = 0.3 * torch.randn(n, 3, 32, 32)
    images[:, 1] += 0.2 * (y + 0.4 * torch.randn(n))[:, None, None]
    images[:, 0] += 2 * concept[:, None, None]
    return images, y, concept


@pytest.fixture(scope="module")
def biased():
    """A tiny ResNet that saw no counterexamples, rows to correct it with, and contrary rows."""
    torch.manual_seed(0)
    model = ResNet(
        BasicBlock,
        (1, 1, 1, 1),
        num_classes=2,
        channels=(8, 8, 16, 16),
        stem_type="deep",
        stem_width=4,
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        images, y, _ = draw(32, 1)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), y).backward()
        optimiser.step()
    return model.eval(), draw(256, 0.9), draw(200, 0.5)


def effect(model, images, concept):
    """How far the concept moves the margin."""
    with torch.no_grad():
        margin = model(images).diff()[:, 0]
    return float((margin[concept].mean() - margin[~concept].mean()).abs())


@pytest.mark.parametrize(("method", "stage"), [("p", "layer4"), ("rr", "layer4"), ("rr", "layer2")])
def test_the_concept_moves_the_corrected_model_less_and_the_original_stays(biased, method, stage):
    model, train, (images, _, concept) = biased
    before = effect(model, images, concept)
    corrected = clarc(model, *train, method=method, stage=stage, lr=0.01, strength=1e4)
    assert before > 3
    assert effect(corrected, images, concept) < before / 2
    assert effect(model, images, concept) == before
