import numpy as np
import pytest

from benchmarks import make_tasks
from benchmarks.baselines import BASELINES, linear_classifier
from benchmarks.tasks import load_tasks


def sample(share, seed, n=1000):
    """Axis 0 shows the class, dimly. Axis 1 shows a group that matches it in ``share`` of rows."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    groups = y ^ (rng.random(n) > share)
    z = 0.02 * (rng.standard_normal((n, 6)) + np.outer(2 * y, np.eye(6)[0]))
    z[:, 1] += 0.2 * groups
    return z.astype(np.float32), y, groups


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "linear classifier"])
def test_a_baseline_beats_the_control_where_the_shortcut_misleads(name):
    if name == "LEACE":
        pytest.importorskip("concept_erasure")
    z, y, groups = sample(0.95, seed=0)
    z_test, y_test, _ = sample(0, seed=1)
    plain, repaired = (
        np.mean(method(z, y, groups, z[:, [1]], z_test).argmax(axis=1) == y_test)
        for method in (linear_classifier, BASELINES[name])
    )
    assert repaired > plain + 0.2


def test_drawn_tasks_are_biased_in_training_and_even_in_the_test(tmp_path, monkeypatch):
    rows = np.array(
        make_tasks.cells(make_tasks.DESIGNS["leaf-ruler-wood"].shortcuts, 800, biased=True)
    )
    ruler, wood = rows[rows[:, 0] == 1, 1:].T
    assert (ruler.mean(), wood.mean(), (ruler & wood).mean()) == (0.9, 0.1, 0.09)

    for name, value in {"TRAIN_SIZE": 8, "TEST_SIZE": 8, "STEPS": 5}.items():
        monkeypatch.setattr(make_tasks, name, value)
    make_tasks.main([str(tmp_path)])
    twill, leaves = load_tasks(tmp_path)
    assert twill.rows("test").value_counts(["label", "group"]).tolist() == [2] * 4
    assert leaves.marks == [("ruler", "infected leaf"), ("wood", "healthy leaf")]
    assert leaves.black_box("test").shape == (8, 2)
