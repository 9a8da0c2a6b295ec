import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import mannwhitneyu

from unspur.detect.model_use import class_outputs, variation

RNG = np.random.default_rng(0)
Y = np.arange(800) % 2
SHOWS = RNG.random(800) < np.where(Y == 0, 0.9, 0.1)
CONCEPT = variation(SHOWS * 1.0, Y)
KNOWN = np.ones(800, bool)


def logits(skill, pull):
    margin = skill * (Y == 0) + pull * SHOWS + np.random.default_rng(1).standard_normal(800)
    return np.c_[margin - (skill + pull) / 2, np.zeros(800)]


def rounded(values, digits):
    return np.log(softmax(values, axis=1).round(digits).clip(1e-9))


def evidence(values, shows=SHOWS, counted=KNOWN):
    return class_outputs(values, Y)[0].evidence(shows, counted, "ill", "with it")


@pytest.mark.parametrize("digits", [9, 2, 0])
def test_the_outputs_of_a_model_that_fails_on_the_exceptions_follow_the_concept(digits):
    assert evidence(rounded(logits(1, 4), digits)).startswith("The outputs follow it")


@pytest.mark.parametrize("digits", [9, 2, 0])
def test_outputs_alone_never_clear_a_model(digits):
    assert "settles nothing" in evidence(rounded(logits(4, 0), digits))


def test_rounding_that_hides_the_slope_gives_no_figure():
    memorised = logits(30, 4)
    assert class_outputs(memorised, Y)[0].reliance(CONCEPT) > 0.05
    assert np.isnan(class_outputs(rounded(memorised, 2), Y)[0].reliance(CONCEPT))
    assert "settles nothing" in evidence(rounded(memorised, 2))


def test_reliance_is_the_share_of_the_gap():
    outputs = class_outputs(logits(3, 3), Y)[0]
    assert outputs.reliance(CONCEPT) == pytest.approx(0.8 * 3 / (3 + 0.8 * 3), abs=0.04)
    assert np.isnan(outputs.reliance(variation((Y == 0) * 1.0, Y)))


def test_with_no_exceptions_nothing_is_known():
    said = evidence(logits(0, 4), Y == 0)
    assert said.startswith("No two images of one class differ")


def test_the_share_of_pairs_is_the_rank_statistic():
    values, shows = logits(1, 1), SHOWS & (Y == 0)
    with_it, without = values[shows, 0], values[~shows & (Y == 0), 0]
    share = mannwhitneyu(with_it, without).statistic / len(with_it) / len(without)
    said = evidence(values, shows)
    assert f"in {share:.0%} of pairs" in said
    assert f"the rarer side has {len(without)} images" in said


def test_a_few_images_show_nothing():
    assert "settles nothing" in evidence(logits(1, 4), counted=np.arange(800) < 30)


def test_log_odds_are_those_of_the_probabilities():
    values = 3 * RNG.standard_normal((800, 4))
    chances = softmax(values, axis=1)
    found = np.stack([one.log_odds for one in class_outputs(values, Y)], axis=1)
    np.testing.assert_allclose(found, np.log(chances / (1 - chances)), atol=1e-6)
