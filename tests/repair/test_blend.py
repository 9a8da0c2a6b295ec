import numpy as np
import pytest
import synthetic

import unspur
from unspur.metrics import calibration_error
from unspur.repair.linear import LinearRepair, fit_scales
from unspur.stats.softmax_regression import log_softmax

CLASSES = ["cow", "guitar"]
TIED, EVEN = [0.95, 0.05], [0.5, 0.5]


class Task:
    """Training rows in which ``shortcuts`` go with a class, and test rows in which they do not."""

    def __init__(self, folder, shortcuts, *, signal, skill, pull, classes=CLASSES, names=None):
        self.names, self.parts = names or classes, {}
        even = {phrase: [0.5] * len(classes) for phrase in shortcuts}
        for seed, part in enumerate(("train", "val", "test")):
            shares, n = (even, 1000) if seed == 2 else (shortcuts if seed == 0 else even, 300)
            y, shows, z = synthetic.rows(classes, shares, n=n, signal=signal, seed=seed)
            lean = pull * (sum(shows.values()) - len(shows) / 2)
            logits = synthetic.black_box(y, len(classes), skill=skill, pull=lean, seed=seed)
            self.parts[part] = y, shows, z, logits
        self.folder = folder

    def find(self, scale=1.0, order=slice(None), model=True):
        y, _, z, logits = self.parts["train"]
        data, self.scale = synthetic.table(y[order], self.names), scale if model else None
        outputs = scale * logits[order] if model else None
        self.run = unspur.find(data, self.folder / "run", embeddings=z[order], predictions=outputs)
        return self.run

    def probabilities(self):
        _, _, z, logits = self.parts["test"]
        outputs = self.scale and self.scale * logits
        return self.run.predict(z, predictions=outputs)[self.names].to_numpy()

    def cells(self):
        y, shows, _, _ = self.parts["test"]
        cell = np.unique(np.c_[y, *shows.values()], axis=0, return_inverse=True)[1]
        return np.bincount(cell, self.probabilities().argmax(axis=1) == y) / np.bincount(cell)

    def before_and_after(self, *marks, **options):
        run = self.find()
        before = self.cells()
        for concept, class_name in marks:
            run.mark(concept, class_name=class_name)
        self.fix = run.fix(**options)
        return before, self.cells()


@pytest.mark.parametrize("names", [CLASSES, ["0", "1"]])
@pytest.mark.parametrize("shares", [TIED, [1, 0]])
def test_a_shortcut_is_removed_with_or_without_counterexamples_and_names(tmp_path, shares, names):
    task = Task(tmp_path, {"ruler": shares}, signal=0.6, skill=2, pull=5, names=names)
    if shares != TIED:  # with no counterexamples, a model shows its reliance only by degree
        _, _, z, logits = task.parts["train"]
        logits[:, 0] += 10 * z @ (synthetic.VECTORS["ruler"] - synthetic.CENTRE)
    before, after = task.before_and_after(("ruler", names[0]))
    assert before.min() < 0.5
    assert after.min() > 0.85
    assert any("no counterexamples" in caveat for caveat in task.fix.caveats) == (shares != TIED)


def test_without_counterexamples_the_unnamed_part_of_a_shortcut_is_not_learned(tmp_path):
    """Every cow comes with a ruler, which is marked, and with a look that no word describes."""
    look = np.random.default_rng(0).standard_normal(synthetic.CENTRE.shape) / 60
    task = Task(tmp_path, {"ruler": [1, 0]}, signal=0.6, skill=2, pull=5)
    for _, shows, z, _ in task.parts.values():
        z += np.outer(shows["ruler"], look).astype(z.dtype)
    _, after = task.before_and_after(("ruler", None))
    assert after.min() > 0.85


def test_what_only_the_black_box_knows_is_kept(tmp_path):
    task = Task(tmp_path, {"ruler": TIED}, signal=0, skill=4, pull=5)
    before, after = task.before_and_after(("ruler", "cow"))
    assert before.min() < 0.7
    assert after.min() > 0.85


def test_a_blind_encoder_does_not_replace_a_model_when_there_are_no_exceptions(tmp_path):
    task = Task(tmp_path, {"ruler": [1, 0]}, signal=0, skill=4, pull=3)
    before, after = task.before_and_after(("ruler", None))
    assert before.mean() > 0.7
    assert after.mean() > before.mean() - 0.02, (before, after, task.fix.reasons)


def test_two_shortcuts_at_once(tmp_path):
    shortcuts = {"ruler": [0.9, 0.1], "umbrella": [0.9, 0.1]}
    task = Task(tmp_path, shortcuts, signal=0, skill=4, pull=3)
    _, one = task.before_and_after(("ruler", None))
    task.run.mark("umbrella")
    task.run.fix()
    assert task.cells().min() > max(0.85, one.min())


@pytest.mark.parametrize("marks", [[], [("bicycle", None)]])
def test_a_pointless_mark_costs_nothing(tmp_path, marks):
    """The encoder alone would score well in training here, by the unmarked ruler."""
    task = Task(tmp_path, {"ruler": TIED}, signal=0, skill=4, pull=0)
    before, after = task.before_and_after(*marks)
    assert after.mean() > before.mean() - 0.005


@pytest.mark.parametrize("marks", [[], ["bicycle"]])
@pytest.mark.parametrize("prior", ["balanced", "training"])
def test_a_model_that_is_kept_gives_the_same_answers(tmp_path, marks, prior):
    """It was trained for balanced classes, and its training rows are 40 to 1."""
    y = (np.arange(1230) % 41 == 0).astype(int)
    z, logits = synthetic.embeddings({"cow": 0 * y}), synthetic.black_box(y, 2, skill=4)
    run = unspur.find(
        synthetic.table(y, CLASSES), tmp_path / "run", embeddings=z, predictions=logits
    )
    before = run.predict(z, predictions=logits)[CLASSES]
    for concept in marks:
        run.mark(concept)
    assert "same answers" in run.fix("blend", prior=prior).reasons[0]
    np.testing.assert_allclose(run.predict(z, predictions=logits)[CLASSES], before, atol=1e-5)


def test_a_balanced_model_stays_balanced_when_it_is_repaired_on_uneven_rows(tmp_path):
    task = Task(tmp_path, {"ruler": [0.8, 0.2]}, signal=0, skill=4, pull=2)
    y, _, z, logits = task.parts["train"]
    rows = np.flatnonzero((y == 0) | (np.arange(len(y)) < 40))
    task.parts["train"] = y[rows], None, z[rows], logits[rows]
    _, after = task.before_and_after(("ruler", None))
    assert after.min() > 0.85


def test_six_classes_with_a_place_each_and_no_counterexamples(tmp_path):
    classes = ["cow", "guitar", "bicycle", "dog", "horse", "umbrella"]
    places = ["beach", "forest", "kitchen", "desert", "snow", "street"]

    def draw(y, place, seed):
        contents = {name: 0.4 * (y == c) for c, name in enumerate(classes)}
        contents |= {name: place == p for p, name in enumerate(places)}
        logits = synthetic.black_box(y, 6, skill=4, seed=seed) + 3 * np.eye(6)[place]
        return synthetic.embeddings(contents, seed=seed), logits

    y = np.arange(360) % 6
    z, logits = draw(y, y, 0)
    run = unspur.find(
        synthetic.table(y, classes),
        tmp_path / "run",
        embeddings=z,
        predictions=logits,
        model_classes=classes,
    )
    for name, place in zip(classes, places, strict=True):
        run.mark(place, class_name=name)
    run.fix()
    z, logits = draw(y, np.arange(360) // 60, 1)
    right = run.predict(z, predictions=logits).prediction == np.array(classes)[y]
    assert right.mean() > (logits.argmax(axis=1) == y).mean() + 0.1


def test_a_concept_can_be_evidence_for_one_class_and_a_shortcut_for_another(tmp_path):
    classes = ["bed", "cat", "guitar"]
    y = np.arange(600) % 3
    contents = {"bed": y == 0, "guitar": y == 2, "cat": (y == 1) | (y == 0) & (np.arange(600) > 30)}
    z = synthetic.embeddings(contents)
    run = unspur.find(synthetic.table(y, classes), tmp_path / "run", embeddings=z)
    run.mark("cat", class_name="bed")
    run.fix()
    alone = synthetic.embeddings({name: y == c for c, name in enumerate(classes)}, seed=1)
    assert (run.predict(alone).prediction == np.array(classes)[y]).mean() > 0.97


def test_neither_the_scale_of_logits_nor_row_order_matters(tmp_path):
    task = Task(tmp_path, {"ruler": TIED}, signal=0.15, skill=3, pull=4)
    task.before_and_after(("ruler", None))
    expected = task.probabilities()
    for how in ({"scale": 0.01}, {"scale": 500}, {"order": slice(None, None, -1)}):
        task.find(**how).fix()
        np.testing.assert_allclose(task.probabilities(), expected, atol=2e-3)


def test_probabilities_are_calibrated(tmp_path):
    task = Task(tmp_path, {"ruler": [0.8, 0.2]}, signal=0, skill=2, pull=3)
    task.before_and_after(("ruler", None))
    assert calibration_error(task.parts["test"][0], task.probabilities()) < 0.05


def test_held_out_rows_expose_a_model_that_only_memorised(tmp_path):
    task = Task(tmp_path, {"ruler": EVEN}, signal=0.15, skill=0, pull=0, names=["0", "1"])
    y, shows, z, _ = task.parts["train"]
    task.parts["train"] = y, shows, z, synthetic.black_box(y, 2, skill=8)
    _, trusting = task.before_and_after(("ruler", None))
    y, _, z, logits = task.parts["val"]
    task.run.fix(val=(z, np.array(task.names)[y]), predictions=logits)
    assert trusting.mean() < 0.6
    assert task.cells().mean() > trusting.mean() + 0.1


def test_without_a_model_a_probe_is_repaired(tmp_path):
    task = Task(tmp_path, {"ruler": [0.98, 0.02]}, signal=0.3, skill=0, pull=0)
    run = task.find(model=False)
    before = task.cells()
    run.mark("ruler")
    run.fix()
    assert task.cells().min() > before.min() + 0.5


def test_a_weight_per_class_ignores_a_shift_of_the_row():
    repair = LinearRepair(np.zeros((3, 2)), np.zeros(3), np.array([0.1, 1, 2]))
    z, logits = np.zeros((4, 2)), np.random.default_rng(0).normal(size=(4, 3))
    shifted = repair(z, logits + np.arange(4)[:, None])
    np.testing.assert_allclose(log_softmax(shifted), log_softmax(repair(z, logits)), atol=1e-9)


def test_scales_recover_a_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2, 20_000, 3))
    y = (2 * logits[0] + rng.gumbel(size=(20_000, 3))).argmax(axis=1)
    np.testing.assert_allclose(fit_scales(logits, y, start=[1, 1]), [2, 0], atol=0.06)
