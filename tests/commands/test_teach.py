"""``teach`` does not accept a slip of the hand in silence."""

from pathlib import Path

import pytest

import unspur

ANSWERS = {"train/red/0.png": True, "train/blue/0.png": False}


@pytest.mark.parametrize("typed", ["rulr", "Rullers", "ruler2"])
def test_a_mistyped_concept_is_refused_with_the_likely_one(found, typed):
    found.mark("ruler")
    with pytest.raises(unspur.InputError, match="Did you mean 'ruler'"):
        found.teach(typed, ANSWERS)
    assert not found.store.answers()


def test_a_new_phrase_is_taught_with_one_warning(found, caplog):
    for _ in range(2):
        found.teach("a coffee stain", ANSWERS)
    assert caplog.text.count("read as a new phrase") == 1
    assert list(found.store.answers()) == ["a coffee stain"]


@pytest.mark.parametrize("text", ["", "path,shows\n", "path,shows\ntrain/red/0.png,\n"])
def test_a_file_with_no_answers_is_refused(found, text):
    Path("answers.csv").write_text(text)
    with pytest.raises(unspur.InputError, match=r"is empty|has no answers"):
        found.teach("ruler", "answers.csv")
