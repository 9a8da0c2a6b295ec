from functools import partial

import numpy as np
import pandas as pd
import pytest
from squares import WORDS

import unspur
from unspur.demos import leaves
from unspur.demos.drawing import SIZE, draw_leaf
from unspur.demos.simulated_user import card_of_the_symbol


def test_the_ruler_the_symbol_and_the_disease_change_nothing_else():
    plain, again, measured, inked, spotted = (
        np.asarray(draw_leaf(**{"infected": False, "ruler": False, **change}, seed=3))
        for change in [{}, {}, {"ruler": True}, {"symbol": True}, {"infected": True}]
    )
    assert plain.shape == (SIZE, SIZE, 3)
    assert np.array_equal(plain, again)
    assert 0.05 < (plain != measured).any(axis=2).mean() < 0.25
    assert 0.005 < (plain != inked).any(axis=2).mean() < 0.05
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
    monkeypatch.setattr("unspur.demos.leaves._STEPS", 5)
    leaves.write(tmp_path, train_size=6, test_size=4)
    (tmp_path / "notes.txt").write_text("mine")
    leaves.write(tmp_path, train_size=2, test_size=4)
    assert len(list(tmp_path.rglob("*.jpg"))) == len(pd.read_csv(tmp_path / "predictions.csv")) == 6
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_model_beside_a_demo_that_wrote_none_is_left_alone(tmp_path):
    sign = "Running `unspur demo` here again replaces train/, test/ and run/.\n"
    (tmp_path / ".unspur-demo").write_text(sign)
    for name in ("train", "model"):
        (tmp_path / name).mkdir()
    with pytest.raises(unspur.InputError, match="model/"):
        unspur.demo(tmp_path)
    assert (tmp_path / "train").is_dir() and (tmp_path / "model").is_dir()


def test_the_simulated_user_tells_the_symbol_from_the_spots():
    infected = np.arange(200) % 2 == 1
    drawn = pd.DataFrame({"label": infected, "symbol": infected ^ (np.arange(200) < 4)})
    scores = pd.DataFrame({"pattern:7": infected, "pattern:3": drawn.symbol}) - 0.5
    cards = pd.DataFrame({"concept": scores.columns, "level": 0.0})
    assert card_of_the_symbol(cards, scores, drawn).concept == "pattern:3"
    assert card_of_the_symbol(cards[:1], scores, drawn) is None
    assert card_of_the_symbol(cards[:0], scores, drawn) is None


def test_the_demo_says_so_when_the_findings_miss_the_symbol(work, monkeypatch):
    on_the_tiny_encoder = partial(unspur.find, encoder="encoder", vocabulary=WORDS)
    monkeypatch.setattr("unspur.demos.loop.find", on_the_tiny_encoder)
    monkeypatch.setattr("unspur.demos.loop.card_of_the_symbol", lambda *seen: None)
    monkeypatch.setattr("unspur.demos.leaves._STEPS", 40)
    result = unspur.demo(work / "demo", train_size=16, test_size=8)
    assert "missed the symbol" in str(result)
    assert result.marked is None and result.run.marks.empty
    assert result.table["after"].equals(result.table["before"])
