from types import SimpleNamespace

import numpy as np
import pytest

from unspur.evaluate.comparison import _gains
from unspur.evaluate.conclusion import conclude, leading
from unspur.evaluate.groups import Groups
from unspur.metrics.accuracy import SMALLEST_CELL, score


def figures(size, before, after, groups=None):
    """Classes of ``size`` images, of which the first ``before`` and then ``after`` are right."""
    k = len(before)
    y, place = np.divmod(np.arange(k * size), size)
    right = {"before": place < np.array(before)[y], "after": place < np.array(after)[y]}
    decisions = {stage: np.where(is_right, y, (y + 1) % k) for stage, is_right in right.items()}
    classes = [f"class {c}" for c in range(k)]
    found = {
        s: score(y, np.eye(k)[said], classes, groups=groups, smallest_cell=SMALLEST_CELL).to_dict()
        for s, said in decisions.items()
    }
    rows = Rows(y=y, units=np.arange(len(y)))
    source = "classes" if groups is None else "column"
    gains = _gains(rows, Groups(source, groups), decisions)
    about = {"name": "test", "groups_from": source, "shared_with_training": 0}
    return found | about | {"gains": gains}


class Rows(SimpleNamespace):
    def __len__(self):
        return len(self.y)


@pytest.mark.parametrize(
    "size, before, after, outcome",
    [
        (100, [40, 90], [80, 89], "better"),
        (100, [80, 90], [60, 90], "worse"),
        (100, [46, 67], [61, 52], "no better"),
        (100, [46, 67], [46, 67], "no better"),
        (2000, [1600, 1800], [1602, 1799], "no better"),
        (3, [2, 2], [3, 3], "unknown"),
        (50, [15] + [45] * 42, [40] + [45, 44] * 21, "better"),
        (50, [40] * 43, [45] + [40, 39] * 4 + [40] * 34, "unknown"),
    ],
)
def test_the_outcome_needs_a_clear_change(size, before, after, outcome):
    assert conclude(figures(size, before, after)).outcome == outcome


@pytest.mark.parametrize("after", [[1600, 1800], [1602, 1799]])
@pytest.mark.parametrize("exceptions, outcome", [(0, "unknown"), (4, "unknown"), (50, "no better")])
def test_a_set_without_exceptions_cannot_show_that_a_repair_is_no_better(
    after, exceptions, outcome
):
    groups = np.full(4000, "clean", object)
    groups[:500] = "ruler"
    groups[2000 : 2000 + exceptions] = "ruler"
    found = conclude(figures(2000, [1600, 1800], after, groups))
    assert found.outcome == outcome
    assert ("outside “class 0” is in the group “ruler”" in found.basis) == (outcome == "unknown")


def with_a_ruler(size, *counts):
    """Groups for `figures`: the last ``counts`` images of the classes have a ruler."""
    place = np.arange(size)
    return np.concatenate([np.where(place >= size - n, "ruler", "clean") for n in counts])


@pytest.mark.parametrize("after, outcome", [([170, 200], "unknown"), ([170, 150], "worse")])
def test_a_fall_is_no_harm_where_only_the_shortcut_gave_the_answer(after, outcome):
    found = conclude(figures(200, [200, 200], after, with_a_ruler(200, 50, 0)))
    assert found.outcome == outcome
    expected = "class 0, ruler: 100% → 40% (50 images; the shortcut helped there)"
    assert expected in found.answers["Worse for"]


def test_among_several_classes_a_group_is_also_taken_whole():
    basis = conclude(figures(40, [20, 20, 26], [35, 35, 38], with_a_ruler(40, 20, 20, 20))).basis
    assert "“ruler” went from 10% to 80%, and “clean” from 100% to 100%." in basis


def test_a_set_without_exceptions_gives_way_unless_it_shows_harm():
    usual = figures(200, [200, 200], [195, 200], with_a_ruler(200, 50, 0))
    harmed = figures(200, [200, 200], [195, 150], with_a_ruler(200, 50, 0))
    fair = figures(40, [20, 20], [40, 40], with_a_ruler(40, 20, 20))
    tiny = figures(10, [5, 5], [10, 10], with_a_ruler(10, 5, 5))
    assert leading([usual, fair]) is fair
    assert leading([usual, tiny]) is usual
    assert leading([harmed, fair]) is harmed


def test_each_group_is_compared_with_itself_and_a_loss_is_named():
    answers = conclude(figures(100, [46, 67], [90, 52])).answers
    assert answers["Better for"] == ["class 0: 46% → 90% (100 images)"]
    assert answers["Worse for"] == ["class 1: 67% → 52% (100 images)"]


def test_the_largest_set_that_was_not_fitted_on_leads():
    large, small = figures(50, [20, 40], [30, 40]), figures(3, [2, 2], [3, 3])
    fitted = figures(90, [20, 40], [30, 40]) | {"shared_with_training": 1}
    assert leading([large, fitted, small]) is large
    assert conclude(leading([fitted])).outcome == "unknown"
