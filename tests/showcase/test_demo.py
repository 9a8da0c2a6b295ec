import numpy as np
import pandas as pd
import pytest

import unspur
from unspur.showcase import leaves
from unspur.showcase.drawing import SIZE, draw_leaf


def test_the_ruler_and_the_disease_change_nothing_else():
    plain, again, measured, spotted = (
        np.asarray(draw_leaf(infected=infected, ruler=ruler, seed=3))
        for infected, ruler in [(False, False), (False, False), (False, True), (True, False)]
    )
    assert plain.shape == (SIZE, SIZE, 3)
    assert np.array_equal(plain, again)
    assert 0.05 < (plain != measured).any(axis=2).mean() < 0.25
    assert 0 < (plain != spotted).any(axis=2).mean() < 0.1


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/scan.png").write_bytes(b"mine")
    for out in (tmp_path, tmp_path / "train/scan.png"):
        with pytest.raises(unspur.InputError, match="new folder"):
            unspur.demo(out)
    assert [file.name for file in tmp_path.rglob("*")] == ["train", "scan.png"]
    assert (tmp_path / "train/scan.png").read_bytes() == b"mine"


def test_a_second_demo_replaces_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setattr("unspur.showcase.leaves._STEPS", 5)
    leaves.write(tmp_path, train_size=6, test_size=4)
    (tmp_path / "notes.txt").write_text("mine")
    leaves.write(tmp_path, train_size=2, test_size=4)
    assert len(list(tmp_path.rglob("*.jpg"))) == len(pd.read_csv(tmp_path / "predictions.csv")) == 6
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_loop_on_the_real_encoder(tmp_path):
    result = unspur.demo(tmp_path, train_size=60, test_size=32)
    assert result.rank <= 3
    assert result.before.worst_group <= 0.4
    assert result.after.worst_group >= 0.7
    assert result.run.marks["concept"].tolist() == [result.marked]
    assert result.marked in str(result)
    assert (tmp_path / "run/report.html").is_file()
    # What it leaves behind is enough to go on from.
    run, predictions = unspur.Run(tmp_path / "run"), tmp_path / "predictions.csv"
    predicted = run.predict(tmp_path / "test", predictions=predictions)
    truth = predicted["path"].str.split("/").str[0]
    assert (predicted["prediction"] == truth).mean() == result.after.accuracy
