import numpy as np
import pytest
import torch

from unspur import progress
from unspur.bottleneck import training
from unspur.bottleneck.backbone import Backbone
from unspur.bottleneck.model import read
from unspur.bottleneck.prototypes import PIPNet, train_prototypes
from unspur.bottleneck.retrain import debug
from unspur.errors import InputError


def same(first, second):
    return all(value.equal(second[name]) for name, value in first.items())


def test_the_head_is_sparse_non_negative_and_has_no_bias(planted):
    head = planted[0].head
    assert head.weight.min() == 0 and (head.weight == 0).float().mean() > 0.25
    assert not head.bias.any()


def test_evaluating_changes_no_weight(planted):
    model, (x, _), *_ = planted
    before = {name: value.clone() for name, value in model.state_dict().items()}
    first, second = read(model.train(), x), read(model, x)
    assert same(before, model.state_dict()) and np.array_equal(first.logits, second.logits)


def test_weak_presences_count_as_none_and_no_evidence_is_an_abstention(planted):
    model, (x, y), *_ = planted
    reading = read(model, x)
    assert reading.activations[reading.activations > 0].min() >= 0.1
    bare = debug(model, x, y, reading.activations[0] > 0, method="remove").model
    abstains = np.isnan(read(bare, x).logits).all(1)
    assert abstains[0] and not abstains.all()


def test_an_interrupted_training_ends_as_an_unbroken_one(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    steps = []

    def train(checkpoint=None):
        model = PIPNet(2, 16, 4, prototypes=12)
        return train_prototypes(model, *planted[1], epochs=3, checkpoint=checkpoint).state_dict()

    def interrupt(what, done, total):
        if done == 17:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listen(interrupt):
        train(tmp_path / "checkpoint")
    with progress.listen(lambda what, done, total: steps.append(total)):
        resumed = train(tmp_path / "checkpoint")
    assert steps[0] == 14 and same(resumed, train())


def test_cutmix_on_pixels_moves_exactly_one_cell():
    donors = torch.arange(2 * 100.0).reshape(2, 1, 10, 10, 1) + 1
    places, targets = torch.tensor([[5], [0]]), torch.tensor([[[0.0, 0.5]], [[0.9, 0.9]]])
    pasted = PIPNet(2, 1, 3).paste(torch.zeros(2, 10, 10, 1), donors, places, targets)
    assert pasted[0, :3, 3:6].equal(donors[0, 0, 3:6, 6:9]) and pasted.count_nonzero() == 18


@pytest.mark.parametrize(("name", "frozen", "trained"), [("vit", 4, 4), ("convnext", 2, 3)])
def test_both_backbone_families_give_a_grid(backbones, name, frozen, trained):
    for trainable, grid in ((False, frozen), (True, trained)):
        network = Backbone(backbones / name, trainable=trainable)
        features = network(255 * torch.rand(2, network.side, network.side, 3))
        assert features.shape == (2, grid, grid, network.channels)
        assert torch.allclose(features.norm(dim=-1), torch.tensor(1.0))


def test_a_folder_that_is_no_backbone_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="backbone"):
        Backbone(tmp_path)
