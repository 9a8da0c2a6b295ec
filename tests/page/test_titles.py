import pytest

from unspur.data.measure import MEASUREMENTS
from unspur.page.titles import ends, plain


@pytest.mark.parametrize(
    "concept, title, sides",
    [
        ("pixels:sharpness", "sharpness", ("blurred pictures", "sharp pictures")),
        ("pixels:format=PNG", "PNG files", None),
        ("column:size", "size", ("lower size", "higher size")),
        ("column:site=A", "site A", None),
    ],
)
def test_code_names_become_words(concept, title, sides):
    assert (plain(concept), ends(concept)) == (title, sides)


def test_every_measured_quantity_has_words_of_its_own_and_a_phrase_has_no_ends():
    named = [ends(f"pixels:{name}") for name in MEASUREMENTS if name != "format"]
    assert not [low for low, _ in named if low.startswith("lower ")]
    assert ends("column") is ends("a sign: exit") is None
