import numpy as np
import pytest

from unspur.concepts.marked import Marked
from unspur.repair.lastlayer import fit_last_layer, in_play
from unspur.repair.training_set import TrainingSet


def draw(n, rng, *, agree, d=12):
    """Feature 0 is weak evidence. Feature 1 is a clear shortcut that ``agree``s with the label."""
    y = np.arange(n) % 2
    x = rng.normal(size=(n, d)) * 0.5
    x[:, 0] += 2 * y - 1
    x[:, 1] += 3 * (2 * y - 1) * (1 if agree else -1)
    return x, y


def accuracy(layer, x, y):
    return ((x @ layer[0].T + layer[1]).argmax(1) == y).mean()


def leaning(d=12):
    start = np.zeros((2, d))
    start[1, :2] = 1, 3
    return start


@pytest.mark.parametrize("d", [12, 400])
def test_pairs_remove_a_shortcut_that_has_no_counterexamples(d):
    rng = np.random.default_rng(0)
    x, y = draw(200, rng, agree=True, d=d)
    change = rng.normal(size=(60, d)) * 0.02
    change[:, 1] += 6 * rng.choice([-1, 1], 60)
    test = draw(400, rng, agree=False, d=d)
    fit = lambda **more: fit_last_layer(x, y, leaning(d), offset=np.zeros((200, 2)), **more)  # noqa: E731
    assert accuracy(fit(changes=[change]), *test) > 0.85
    assert accuracy(fit(), *test) < 0.1


def test_what_the_rows_do_not_show_stays_as_the_model_had_it():
    x, y = draw(8, np.random.default_rng(0), agree=True)
    x[:, 5] = 0
    start = leaning()
    start[1, 5] = 2
    weight, _ = fit_last_layer(x, y, start, offset=np.zeros((8, 2)))
    assert weight[1, 5] - weight[0, 5] > 0.2


def test_the_scale_of_the_features_and_of_the_old_layer_does_not_matter():
    rng = np.random.default_rng(0)
    x, y = draw(100, rng, agree=True)
    change, offset = rng.normal(size=(20, 12)), np.zeros((100, 2))
    weight, bias = fit_last_layer(x, y, leaning(), offset=offset, changes=[change])
    scaled = fit_last_layer(50 * x, y, 10 * leaning(), offset=offset, changes=[50 * change])
    np.testing.assert_allclose(50 * scaled[0], weight, atol=1e-3)
    np.testing.assert_allclose(scaled[1], bias, atol=1e-3)


def test_a_mark_is_in_play_if_the_labels_or_the_logits_follow_it():
    rng = np.random.default_rng(0)
    y, scores = np.arange(400) % 2, rng.normal(size=(400, 3))
    scores[:, 0] += y
    margin = 4 * y + scores[:, 1] + rng.normal(size=400)
    everywhere, unused = np.ones((3, 2), bool), np.zeros((3, 1))
    marked = Marked(["tied", "used", "idle"], scores, unused, unused, everywhere)
    data = TrainingSet(scores, y, marked, everywhere, unused[0], np.bincount(y))
    assert in_play(data, np.outer(margin, [0, 1])).tolist() == [True, True, False]
