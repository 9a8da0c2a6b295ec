import numpy as np
import torch
from scipy.special import softmax

from unspur.bottleneck.meaning import look_alikes, phrases_showing, prototypes_showing, translate
from unspur.bottleneck.model import Head
from unspur.bottleneck.retrain import debug
from unspur.bottleneck.sparse import sparse_head
from unspur.bottleneck.text import train_concepts
from unspur.concepts.directions import unit


def test_the_sparse_head_is_optimal_over_all_concepts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 300))
    y = (x[:, :3] + 0.3 * rng.normal(size=(500, 3))).argmax(1)
    removed = np.zeros((3, 300), bool)
    removed[0, 0] = True
    weight, bias = sparse_head(x, y, removed, weights=np.ones(500), l1=0.05, l2=0)
    l1 = 0.05 * np.abs((1 / 3 - np.eye(3)[y]).T @ x / 500).max()
    slope = (softmax(x @ weight.T + bias, axis=1) - np.eye(3)[y]).T @ x / 500 + l1
    assert weight[0, 0] == 0 and weight.min() == 0 and (weight > 0).mean() < 0.15
    assert np.abs(slope[weight > 0]).max() < 0.05 * l1 and slope[~removed].min() > -0.05 * l1


def test_retraining_leaves_the_text_vectors_alone():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    z = unit(rng.normal(size=(300, 8)) + 2 * y[:, None] * np.eye(8)[:2].sum(0))
    model = train_concepts(z, y, np.eye(8))
    fixed = debug(model, z, y, np.arange(8) == 0, method="cbdebug").model
    assert fixed.vectors.equal(model.vectors)
    assert model.head.weight[1, 0] > 0 == fixed.head.weight[1, 0] < fixed.head.weight[1, 1]


def test_the_head_prefers_the_concepts_that_images_show():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    z = 0.05 * rng.normal(size=(600, 8))
    z[:, :2] += 0.1 * y[:, None]  # Two concepts are equally telling,
    z[:, 0] += 0.5  # but only the first is ever in the picture.
    shown, unseen = train_concepts(z, y, np.eye(8)).head.weight[1, :2]
    assert shown > unseen
    z[:, :2] += -0.5, 0.5
    unseen, shown = train_concepts(z, y, np.eye(8)).head.weight[1, :2]
    assert shown > unseen


def test_a_centred_head_is_undecided_midway_between_two_classes():
    head, means = Head(2, 3), np.array([[2.0, 0, 1], [0, 5, 1]])
    head.weight.data = torch.tensor([[1.0, 0, 3], [0, 2, 0]])
    head.centre(means)
    assert head(torch.tensor(means.mean(0)).float()).diff().abs() < 1e-5


def test_a_prototype_takes_the_meaning_of_its_cells():
    rng = np.random.default_rng(0)
    content = rng.normal(size=(2000, 5))
    seen, said = (np.linalg.qr(rng.normal(size=(width, 5)))[0].T for width in (12, 20))
    meanings = translate(seen, content @ seen, content @ said + rng.normal(size=(2000, 20)) + 3)
    assert np.diag(meanings @ said.T).min() > 0.98


def test_a_phrase_spares_the_classes_own_parts():
    forest, bird, road = np.eye(3)
    meanings = unit(np.array([forest, forest + 0.9 * road, 0.6 * forest + bird, road]))
    found = prototypes_showing(forest, meanings, bird[None], meanings.max(1))
    assert found.tolist() == phrases_showing(forest, meanings, bird[None]).tolist() == [1, 1, 0, 0]


def test_a_mark_by_id_reaches_only_unused_look_alikes():
    meanings = unit(np.array([[1, 0], [1, 0.1], [1, 0.1], [0, 1]]))
    assert look_alikes(0, meanings, np.array([1, 0, 1, 0], bool)).tolist() == [1, 1, 0, 0]
