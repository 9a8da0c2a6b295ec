import numpy as np
import pytest
import torch

from unspur.bottleneck.augment import pasted, plan_pastes
from unspur.bottleneck.model import Bottleneck, Head, read
from unspur.bottleneck.retrain import METHODS, debug
from unspur.bottleneck.training import fit
from unspur.errors import InputError


def accuracy(model, x, y):
    logits = read(model, x).logits
    return ((logits.argmax(1) == y) & ~np.isnan(logits[:, 0])).mean()


@pytest.mark.parametrize("method", METHODS)
def test_a_removed_concept_cannot_move_a_prediction(planted, method):
    model, (x, y), reversed_, background = planted
    before = {name: value.clone() for name, value in model.state_dict().items()}
    fixed = debug(model, x, y, background, method=method, epochs=2).model
    activations = torch.tensor(read(fixed, x).activations)
    disturbed = activations + 100 * torch.rand_like(activations) * torch.tensor(background)
    assert fixed.head(activations).equal(fixed.head(disturbed))
    assert not model.head(activations).equal(model.head(disturbed))
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert fixed.vectors[background].equal(model.vectors[background])
    assert fixed.vectors.equal(model.vectors) == (method == "remove")
    assert accuracy(model, *reversed_) < 0.5 and accuracy(fixed, *reversed_) > 0.75


def test_removed_concepts_stay_removed_in_a_later_round(planted):
    model, (x, y), _, background = planted
    first = debug(model, x, y, background, method="remove").model
    second = debug(first, x, y, np.zeros_like(background), method="retrain", epochs=2).model
    assert not second.head.weight[:, background].any()


def test_inputs_receive_the_concepts_of_other_classes(planted):
    model, (x, y), _, background = planted
    strength = model.head.weight.detach().numpy() * background
    pastes = plan_pastes(y, strength, read(model, x), count=5)
    made = pasted(model, x, x, pastes)
    one_batch = pasted(model, torch.tensor(x), x, pastes)[np.arange(len(x))]
    assert np.array_equal(made, one_batch)
    changed = (made != x).any(-1)
    assert changed.sum((1, 2)).max() == 5
    assert (made.argmax(-1) == 3 - y[:, None, None])[changed].mean() > 0.9


def test_forgetting_lowers_the_kept_prototypes_on_marked_patches(planted):
    model, (x, y), _, background = planted
    marked = background & (np.arange(len(background)) % 2 == 0)
    reading = read(model, x)
    rows = reading.best()[marked, 0]
    places = torch.tensor(reading.places[rows, np.flatnonzero(marked)]).long()

    def leak(method):
        fixed = debug(model, x, y, marked, method=method, epochs=4).model
        return fixed.activations_at(torch.tensor(x[rows]), places)[:, ~marked].amax(1).mean()

    assert leak("protopdebug") < leak("retrain")


class Mine(Bottleneck):
    """A user's bottleneck: three learned concepts, which start as the inputs themselves."""

    least_steps = 100

    def __init__(self):
        super().__init__()
        self.mixing = torch.nn.Parameter(torch.eye(3))
        self.head = Head(2, 3)

    def forward(self, x):
        return x @ self.mixing


def entangled(agreement, seed):
    """A noisy cause, a shortcut, and an unmarked copy of the shortcut."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=1500)
    shortcut = 2.0 * np.where(rng.random(len(y)) < agreement, y, 1 - y) - 1
    noise = rng.normal(size=(len(y), 3)) * (0.7, 0.1, 0.1)
    return np.c_[2 * y - 1, shortcut, shortcut] + noise, y


@pytest.mark.parametrize(
    ("options", "repairs"),
    [
        ({"method": "retrain"}, False),
        ({"method": "reweight"}, True),
        ({"method": "cbdebug"}, True),
        ({"method": "auto"}, True),
    ],
)
def test_a_users_own_bottleneck_can_be_debugged(options, repairs):
    (x, y), model = entangled(0.93, 0), Mine()
    fit(model, x, y)
    debugged = debug(model, x, y, np.array([False, True, False]), **options)
    assert (accuracy(debugged.model, *entangled(0.0, 1)) > 0.85) == repairs
    if debugged.weighting:
        assert 100 < debugged.weighting.effective_size < 800


@pytest.mark.parametrize(
    "method, message", [("protopdebug", "needs a model with prototypes"), ("magic", "no method")]
)
def test_a_method_that_does_not_apply_is_refused(method, message):
    with pytest.raises(InputError, match=message):
        debug(Mine(), *entangled(0.9, 0), np.zeros(3, bool), method=method)
