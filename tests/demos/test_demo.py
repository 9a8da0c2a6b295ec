from functools import partial

import numpy as np
import pandas as pd
import pytest
from squares import WORDS

import unspur
from unspur.demos import diseases, leaves
from unspur.demos.drawing import SIZE, Ruler, draw_leaf
from unspur.demos.simulated_user import card_of_the_ruler


@pytest.mark.parametrize(
    "change",
    [
        {"ruler": Ruler()},
        {"disease": diseases.mildew},
        {"disease": diseases.scorch},
        {"disease": diseases.spots},
    ],
)
def test_a_ruler_or_a_disease_changes_nothing_else(change):
    plain, again, changed = (
        np.asarray(draw_leaf(**{"disease": None, "ruler": None, **one}, seed=3))
        for one in [{}, {}, change]
    )
    assert plain.shape == (SIZE, SIZE, 3)
    assert np.array_equal(plain, again)
    assert 0 < (plain != changed).any(axis=2).mean() < 0.25


def test_the_ruler_goes_with_part_of_one_class_except_in_the_test_set(tmp_path, monkeypatch):
    monkeypatch.setattr("unspur.demos.leaves._STEPS", 5)
    drawn = leaves.write(tmp_path, train_size=13, val_size=13, test_size=8)
    shares = drawn.groupby(["split", "label"]).ruler.mean()
    assert shares["train"].tolist() == shares["val"].tolist() == [0, 0, 0.25, 0]
    assert shares["test"].tolist() == [0.5] * 4
    assert set(pd.read_csv(tmp_path / "answers.csv").shows) == {"yes", "no"}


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
    leaves.write(tmp_path, train_size=6, val_size=2, test_size=4)
    (tmp_path / "notes.txt").write_text("mine")
    leaves.write(tmp_path, train_size=2, val_size=0, test_size=4)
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


def test_the_simulated_user_tells_the_ruler_from_its_class_and_from_a_part_of_it():
    image = np.arange(200)
    drawn = pd.DataFrame({"ruler": image < 15})
    scores = pd.DataFrame({"class": image < 60, "part": image < 8, "ruler": image < 14}) - 0.5
    cards = pd.DataFrame({"concept": scores.columns, "level": 0.0})
    assert card_of_the_ruler(cards, scores, drawn).concept == "ruler"
    assert card_of_the_ruler(cards[:2], scores, drawn) is None
    assert card_of_the_ruler(cards[:0], scores, drawn) is None


def test_the_demo_says_so_when_the_findings_miss_the_ruler(work, monkeypatch):
    on_the_tiny_encoder = partial(unspur.find, encoder="encoder", vocabulary=WORDS)
    monkeypatch.setattr("unspur.demos.loop.find", on_the_tiny_encoder)
    monkeypatch.setattr("unspur.demos.loop.card_of_the_ruler", lambda *seen: None)
    monkeypatch.setattr("unspur.demos.leaves._STEPS", 40)
    result = unspur.demo(work / "demo", train_size=16, val_size=0, test_size=8)
    assert "missed the ruler" in str(result)
    assert result.marked is None and result.run.marks.empty
    assert result.table["after"].equals(result.table["before"])
