import pandas as pd
import pytest

import unspur


def test_going_back_restores_the_predictions_and_marks_and_twice_is_no_change(found, command):
    def state():
        run = unspur.Run("run")
        return run.predict("data/test.csv", predictions="data/outputs.csv"), set(run.marks.concept)

    found.mark("column:site", reason="the clinic")
    found.fix()
    with pytest.raises(unspur.InputError, match="no earlier fix"):
        found.revert()
    first = state()
    found.mark("column:site", undo=True)
    found.mark("sand")
    found.fix()
    second = state()
    assert not first[0].equals(second[0])
    for predictions, concepts in (first, second):
        command("fix run --undo")
        pd.testing.assert_frame_equal(state()[0], predictions)
        assert state()[1] == concepts
    found.mark("fog")  # made since either fix
    found.revert()
    assert dict(zip(found.marks.concept, found.marks.reason.fillna(""), strict=True)) == {
        "fog": "",
        "column:site": "the clinic",
    }
