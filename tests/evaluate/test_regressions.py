"""Which losses count as clear, on simulated answers."""

from types import SimpleNamespace

import numpy as np

from unspur.evaluate.groups import Groups
from unspur.evaluate.regressions import compare_groups


class Labelled(SimpleNamespace):
    def __len__(self):
        return len(self.y)


def worse(y, group, right, was_right, units=None, *, is_unrepaired=False):
    wrong = (y + 1) % (y.max() + 1)
    answers = np.where(right, y, wrong)
    before = np.where(was_right, y, wrong)
    return worse_answers(y, group, answers, before, units, is_unrepaired=is_unrepaired)


def worse_answers(y, group, answers, before, units=None, *, is_unrepaired):
    context = SimpleNamespace(classes=[str(c) for c in range(y.max() + 1)])
    rows = Labelled(y=y, units=np.arange(len(y)) if units is None else units, context=context)
    groups = Groups("column", np.array(["a", "b"])[group])
    found = compare_groups(rows, groups, answers, before, is_unrepaired=is_unrepaired)
    return [one.name for one in found if one.result == "worse"]


def cells(classes, size):
    """(n,) labels and groups, with ``size`` rows in each cell."""
    return np.divmod(np.repeat(np.arange(2 * classes), size), 2)


def test_an_equally_good_model_of_43_classes_passes_and_a_worse_one_does_not():
    y, group = cells(43, 30)
    rng = np.random.default_rng(0)

    def answers(accuracy):
        return rng.random(len(y)) < accuracy

    assert sum(bool(worse(y, group, answers(0.85), answers(0.85))) for _ in range(40)) <= 1
    assert worse(y, group, answers(0.77), answers(0.85)) == ["mean group"]
    one_cell = np.where((y == 7) & (group == 1), 0.1, 0.85)
    assert "7 / b" in worse(y, group, answers(one_cell), answers(0.85))


def test_a_patients_images_count_once():
    y, group = cells(2, 100)
    was_right = np.ones(len(y), bool)
    right = np.arange(len(y)) >= 25
    assert "0 / a" in worse(y, group, right, was_right)
    assert not worse(y, group, right, was_right, units=np.arange(len(y)) // 25)


def test_a_certain_loss_of_one_point_passes():
    y, group = cells(2, 5000)
    assert not worse(y, group, np.arange(len(y)) % 100 > 0, np.ones(len(y), bool))


def test_only_an_unrepaired_models_groups_may_be_evened_out():
    y, group = cells(2, 100)
    by_the_shortcut = y == group
    fair = np.arange(len(y)) % 4 > 0
    assert not worse(y, group, fair, by_the_shortcut, is_unrepaired=True)
    assert worse(y, group, fair, by_the_shortcut) == ["0 / a", "1 / b"]
    assert worse(y, group, y == 0, by_the_shortcut, is_unrepaired=True) == ["1, mean group"]


def test_a_class_may_lose_what_its_artefact_gave_it_and_no_more():
    y, group = cells(5, 100)

    def answers(first_class):
        accuracy = np.where(y == 0, first_class, 80)
        return np.where(np.arange(len(y)) % 100 < accuracy, y, (y + 1) % 5)

    biased = np.where(group == 1, 0, answers(50))
    fair = answers(np.where(group == 1, 42, 48))
    assert not worse_answers(y, group, fair, biased, is_unrepaired=True)
    assert worse_answers(y, group, fair, biased, is_unrepaired=False) == ["0, mean group", "0 / b"]
    forgotten = worse_answers(y, group, answers(5), biased, is_unrepaired=True)
    assert forgotten == ["0, mean group", "0 / a", "0 / b"]
