import numpy as np
import pytest

from unspur.concepts.patch_dictionary import fit_dictionary
from unspur.detect.discovery import discover

N = 300
Y = np.arange(N) % 2


def patterns(y=Y, *, exceptions=15, evidence=0.0, tag=6.0, **options):
    """Noise, with a tag in a corner of class 1, and ``evidence`` of that class in the middle."""
    rng, has_tag = np.random.default_rng(0), Y.astype(bool) ^ (np.arange(N) < exceptions)
    patches = rng.normal(size=(N, 8, 8, 32)).astype(np.float32)
    patches[has_tag, :2, :2, :4] += tag * np.eye(4).reshape(2, 2, 4) + tag / 2
    patches[Y == 1, 4:6, 4:6, 4:8] += evidence * np.eye(4).reshape(2, 2, 4) + evidence / 2
    dictionary = fit_dictionary(patches, clusters=64)
    blocks = np.hsplit(dictionary.describe(patches), [64])
    found = discover(dictionary, patches, blocks, y, np.arange(N), **options)
    places = [(one.regions.evidence(patches[one.shown]) > 0).mean(axis=0) for one in found]
    return found, places, has_tag


def test_a_tag_is_found_on_the_side_that_has_it_and_not_again():
    found, places, has_tag = patterns()
    assert (found[0].shown == has_tag).all()
    assert places[0][:2, :2].min() > 0.5 > places[0][2:, 2:].max()
    again = patterns(known=has_tag[:, None] - 0.5)[0]
    assert not any((one.shown == has_tag).mean() > 0.95 for one in again)
    assert len(again) == len(found) - 1


@pytest.mark.parametrize("exceptions", [0, 15])
def test_a_tag_stays_apart_from_clear_evidence_of_the_class(exceptions):
    found, places, has_tag = patterns(exceptions=exceptions, evidence=6.0)
    where = [(place[0, 0] > 0.5, place[4, 4] > 0.5) for place in places[:2]]
    assert (True, True) not in where
    assert (found[where.index((True, False))].shown == has_tag).all()
    assert (found[where.index((False, True))].shown == Y).all()


def test_shuffled_labels_give_no_pattern():
    assert not any(patterns(np.random.default_rng(seed).permutation(Y))[0] for seed in range(5))


def test_the_model_s_features_suggest_guesses_but_prove_nothing():
    memorised = Y[:, None] + 0.01 * np.random.default_rng(1).normal(size=(N, 40))
    assert not patterns(tag=0.0, model_matches=memorised)[0]


def test_an_earlier_pattern_hides_no_other_thing_in_the_same_images():
    found, _, has_tag = patterns(exceptions=0, evidence=6.0)
    again = patterns(exceptions=0, evidence=6.0, known=has_tag[:, None] - 0.5)[0]
    assert len(again) == len(found) - 1
    assert any((one.shown == has_tag).all() for one in again)
