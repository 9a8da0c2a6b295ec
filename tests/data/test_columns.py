import numpy as np
import pytest

from unspur.data.columns import read_column
from unspur.data.dataset import read_data
from unspur.errors import InputError


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("950|1,200|", [950, 1200, np.nan]),
        ("1,200|1,200,000", [1200, 1.2e6]),
        ("1,200|3.5|NA", [1200, 3.5, np.nan]),
        ("1,200|3,5", [1.2, 3.5]),
        ("1,200|0,125", [1.2, 0.125]),
        ("1.200,5|1.200", [1200.5, 1200]),
        ("1 200|1'300|1,20,000", [1200, 1300, 120000]),
        ("1.125|2|\u22121e3|5%|?", [1.125, 2, -1000, 5, np.nan]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    column = read_column("dose", cells.split("|"))
    assert np.array_equal(column.numbers, numbers, equal_nan=True)
    assert np.array_equal(column.missing, np.isnan(numbers))


@pytest.mark.parametrize("cells", ["1,200|2,400", "1,200|3", "950|1.200", "1,200|1.200"])
def test_an_ambiguous_separator_is_asked_about(cells):
    with pytest.raises(InputError, match=r"'dose' holds '1[,.]200'.*thousands or decimals"):
        read_column("dose", cells.split("|"))


def test_a_blank_is_missing_and_a_word_is_a_value():
    column = read_column("site", ["NA", "", "EU", "nan", "None"])
    assert column.numbers is None
    assert column.text.tolist() == ["NA", "", "EU", "", "None"]
    assert column.missing.tolist() == [False, True, False, True, False]
    assert read_column("site", ["", ""]).numbers is None


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_reading_a_table_keeps_the_thousands(tmp_path, make, delimiter):
    text = "path|label|dose\na.png|x|950\nb.png|y|1,200\n".replace("|", delimiter)
    (make(tmp_path, "a.png", "b.png") / "a.csv").write_text(text)
    cells = read_data(tmp_path / "a.csv").columns["dose"]
    assert read_column("dose", cells).numbers.tolist() == [950, 1200]
