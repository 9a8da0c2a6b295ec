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


def test_each_group_is_compared_with_itself_and_a_loss_is_named():
    answers = conclude(figures(100, [46, 67], [90, 52])).answers
    assert answers["Better for"] == ["class 0: 46% → 90% (100 images)"]
    assert answers["Worse for"] == ["class 1: 67% → 52% (100 images)"]


def test_the_largest_set_that_was_not_fitted_on_leads():
    large, small = figures(50, [20, 40], [30, 40]), figures(3, [2, 2], [3, 3])
    fitted = figures(90, [20, 40], [30, 40]) | {"shared_with_training": 1}
    assert leading([large, fitted, small]) is large
    assert conclude(leading([fitted])).outcome == "unknown"
