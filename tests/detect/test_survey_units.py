import numpy as np
import pytest

from unspur.detect.survey import fisher_test, survey

UNITS = np.arange(400) // 10
Y = (UNITS >= 12).astype(int)
ROWS = np.arange(400)


def surveyed(shown, units=UNITS):
    scores = shown.reshape(len(Y), -1).astype(np.float32)
    levels = np.full(scores.shape[1], 0.5)
    return survey(
        lambda rows: scores[rows], Y, 2, find_levels=lambda _: levels, order=ROWS, units=units
    )


def p_value(shown, units=UNITS):
    return surveyed(shown, units).p_values(0, np.array([0]))[0]


def test_a_unit_whose_images_agree_counts_once():
    assert p_value(UNITS < 3) == pytest.approx(fisher_test(3, 12, 0, 28))
    assert p_value(UNITS < 3, units=ROWS) == pytest.approx(fisher_test(30, 120, 0, 280))


def test_a_thing_in_a_fifth_of_each_unit_is_as_certain_as_in_every_image():
    in_a_fifth = (Y == 0) & (ROWS % 10 < 2)
    assert p_value(in_a_fifth) < 1e-6
    assert surveyed(in_a_fifth).votes.units_on_the_rarer_side[0, 0] == pytest.approx(12, abs=0.01)


def test_a_thing_in_part_of_two_units_is_in_two_units():
    in_two = (UNITS < 2) & (ROWS % 10 < 5)
    assert p_value(in_two) > 0.01
    assert surveyed(in_two).votes.units_on_the_rarer_side[0, 0] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("evenness", [0.05, 0.5, 5, 500])
def test_units_that_differ_by_chance_are_rarely_significant(evenness):
    rng = np.random.default_rng(0)
    shares = rng.beta(evenness, 4 * evenness, size=(40, 2000))
    found = surveyed(rng.random((400, 2000)) < shares[UNITS])
    p_values = found.p_values(0, np.arange(2000))
    assert (p_values < 0.05).mean() < 0.05
    assert (p_values < 0.005).mean() < 0.005
