import numpy as np
import pytest

from unspur.concepts.marked import Marked
from unspur.repair.linear import LinearRepair
from unspur.repair.refit import fit_last_layer
from unspur.repair.training_set import Edited, TrainingSet


def draw(n, rng, *, agree, d=12):
    """Feature 0 is weak evidence. Feature 1 is a clear shortcut that ``agree``s with the label."""
    y = np.arange(n) % 2
    x = rng.normal(size=(n, d)) * 0.5
    x[:, 0] += 2 * y - 1
    x[:, 1] += 3 * (2 * y - 1) * (1 if agree else -1)
    return x, y


def rows(x, y, scores):
    """``scores`` (n, s) are marked for both classes."""
    s = scores.shape[1]
    everywhere, unused = np.ones((s, 2), bool), np.zeros((s, 1))
    marked = Marked([f"mark {i}" for i in range(s)], scores, unused, unused, everywhere)
    return TrainingSet(x, y, marked, everywhere, np.zeros(1), np.bincount(y))


def accuracy(fitted, x, y):
    return (fitted.layer(x).argmax(1) == y).mean()


def leaning(d=12):
    weight = np.zeros((2, d))
    weight[1, :2] = 1, 3
    return LinearRepair(weight, np.zeros(2))


def flipped(x, count, rng):
    """The first rows with the shortcut reversed, by an edit that is not quite clean."""
    z = x[:count] + 0.02 * rng.normal(size=x[:count].shape)
    z[:, 1] -= 6 * np.sign(z[:, 1])
    return Edited(z, np.arange(count))


@pytest.mark.parametrize("d", [12, 400])
def test_edits_remove_a_shortcut_that_has_no_counterexamples(d):
    rng = np.random.default_rng(0)
    x, y = draw(200, rng, agree=True, d=d)
    data, test = rows(x, y, x[:, [1]]), draw(400, rng, agree=False, d=d)
    assert accuracy(fit_last_layer(data, leaning(d), edited=[flipped(x, 60, rng)]), *test) > 0.85
    assert accuracy(fit_last_layer(data, leaning(d)), *test) < 0.1


def test_what_the_rows_do_not_show_stays_as_the_model_had_it():
    x, y = draw(8, np.random.default_rng(0), agree=True)
    x[:, 5], old = 0, leaning()
    old.weight[1, 5] = 2
    weight = fit_last_layer(rows(x, y, x[:, :0]), old).layer.weight
    assert weight[1, 5] - weight[0, 5] > 0.2


def test_the_scale_of_the_features_and_of_the_old_layer_does_not_matter():
    rng = np.random.default_rng(0)
    x, y = draw(100, rng, agree=True)
    edit = flipped(x, 20, rng)

    def logits(scale, confidence):
        old = LinearRepair(confidence * leaning().weight, np.zeros(2))
        edited = [Edited(scale * edit.z, edit.source)]
        return fit_last_layer(rows(scale * x, y, x[:, [1]]), old, edited=edited).layer(scale * x)

    np.testing.assert_allclose(logits(50, 10), logits(1, 1), atol=5e-3)


def test_a_mark_is_relevant_if_the_labels_or_the_logits_follow_it():
    rng = np.random.default_rng(0)
    y, scores = np.arange(400) % 2, rng.normal(size=(400, 3))
    scores[:, 0] += y
    margin = 4 * y + scores[:, 1] + rng.normal(size=400)
    assert rows(scores, y, scores).relevant(np.outer(margin, [0, 1])).tolist() == [
        True,
        True,
        False,
    ]
