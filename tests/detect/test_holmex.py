import numpy as np
import pytest

from unspur.detect.holmex import assign, class_weights, rank


def planted(k, seed=0):
    """Axis i shows class i. Axis 10 is a shortcut that goes with the last class."""
    rng = np.random.default_rng(seed)
    y = np.arange(60 * k) % k
    z = np.eye(16)[y] + 0.3 * rng.standard_normal((len(y), 16))
    z[y == k - 1, 10] += 1
    return z / np.linalg.norm(z, axis=1, keepdims=True), y, np.eye(16)


@pytest.mark.parametrize("k", [2, 4])
def test_the_shortcut_goes_to_its_class_and_leads_the_other_concepts(k):
    z, y, concepts = planted(k)
    owner, strength = rank(z, y, k, concepts)
    assert owner[:k].tolist() == list(range(k))
    assert owner[10] == k - 1
    assert k + strength[k:].argmax() == 10


def test_shifting_all_class_weights_leaves_the_ranking_unchanged():
    z, y, concepts = planted(3)
    weights = class_weights(z, y, 3)
    shifted = weights + 10 * np.random.default_rng(1).standard_normal(16)
    for before, after in zip(assign(weights, concepts), assign(shifted, concepts), strict=True):
        assert after == pytest.approx(before)
    # The control: reading the weights as they stand does not survive the shift.
    assert weights[2].argsort().tolist() != shifted[2].argsort().tolist()


@pytest.mark.parametrize("k", [2, 4])
def test_row_and_class_order_change_nothing(k):
    z, y, concepts = planted(k)
    rows, renamed = np.random.default_rng(1).permutation(len(y)), np.roll(np.arange(k), 1)
    owner, strength = rank(z, y, k, concepts)
    new_owner, new_strength = rank(z[rows], renamed[y[rows]], k, concepts)
    assert new_owner.tolist() == renamed[owner].tolist()
    assert new_strength == pytest.approx(strength, abs=1e-6)
