import pytest

from unspur.data.class_names import read_class_names
from unspur.data.names import MAX_PHRASE_LENGTH, as_words, check_phrase
from unspur.errors import InputError


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("black_footed_albatross", "black footed albatross"),
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("n02085620-Chihuahua", "chihuahua"),
        ("AnnualCrop", "annual crop"),
        ("Tomato___Early_blight", "tomato early blight"),
        ("T-shirt", "t-shirt"),
        ("3d printer", "3d printer"),
        ("猫", "猫"),
        *((name, None) for name in ("0", "007", "-1", "+", "n01440764", "LABEL_1", "c3", "True")),
    ],
)
def test_class_names_as_words(name, words):
    assert as_words(name) == words


def test_a_phrase_is_tidied_and_otherwise_kept():
    assert check_phrase("  A <b>ruler</b>\n on  cafe\u0301 ") == "A <b>ruler</b> on caf\xe9"
    assert len(check_phrase("x" * MAX_PHRASE_LENGTH)) == MAX_PHRASE_LENGTH


@pytest.mark.parametrize("text", ["", " \n", "x" * (MAX_PHRASE_LENGTH + 1), "a\0b", "a\udcffb"])
def test_a_bad_phrase_is_refused(text):
    with pytest.raises(InputError, match="phrase"):
        check_phrase(text)


def test_words_for_classes_can_be_supplied(tmp_path):
    (tmp_path / "names.csv").write_text("Class;Name\n0;tabby_cat\n9;horse\n")
    for source in ({0: "tabby cat"}, ["0=tabby cat"], "0=tabby cat", tmp_path / "names.csv"):
        words = read_class_names(source, ["0", "1", "sea_lion"])
        assert words == {"0": "tabby cat", "1": None, "sea_lion": "sea lion"}
    assert read_class_names(None, ["0", "cat"]) == {"0": None, "cat": "cat"}
    with pytest.raises(InputError, match="no class '2'"):
        read_class_names(["2=dog"], ["0", "1"])
    with pytest.raises(InputError, match="none of the classes"):
        read_class_names(tmp_path / "names.csv", ["a", "b"])
