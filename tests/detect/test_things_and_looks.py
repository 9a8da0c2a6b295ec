"""The two detectors on arrays of noise, in which things and looks are planted."""

import numpy as np
import pytest

from unspur.concepts.directions import unit
from unspur.concepts.patch_dictionary import fit_dictionary
from unspur.detect.links import SHARP
from unspur.detect.looks import find_looks
from unspur.detect.near_copies import layouts, with_copies_joined
from unspur.detect.things import Images, find_things

ROWS = np.arange(200)
IS_OWN = ROWS < 100
TAG = 3 * np.random.default_rng(1).normal(size=(3, 48))


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=(200, 8, 8, 48)).astype(np.float32)


def things(patches, units=ROWS):
    dictionary = fit_dictionary(patches, clusters=32)
    images = Images.of(dictionary.whitened(patches), dictionary.clusters, units)
    found = find_things(images.take(IS_OWN), images.take(~IS_OWN), dictionary.clusters)
    return [thing for thing in found if thing.sharpness >= SHARP]


@pytest.mark.parametrize("count", [8, 30, 100])
def test_a_moving_tag_is_found_whole_in_any_share_of_a_class(count):
    patches = noise()
    for row in range(count):
        patches[row, row % 8, row % 5 : row % 5 + 3] += TAG
    (thing,) = things(patches)
    assert np.array_equal(thing.shown, count > ROWS)
    assert len(thing.parts) == 3


def test_a_tag_on_nearly_all_of_a_class_is_found_with_its_exceptions():
    patches, has_tag = noise(), IS_OWN ^ (ROWS % 20 == 0)
    patches[has_tag, 0, :3] += TAG
    (thing,) = things(patches)
    assert np.array_equal(thing.shown, has_tag)


def test_two_ends_of_one_caption_are_one_thing_but_a_tag_and_the_class_s_object_are_two():
    for count, expected in ((25, 1), (100, 2)):
        patches = noise()
        patches[:count, 0, 0] += TAG[0]
        patches[:count, 7, 7] += TAG[1]
        assert len(things(patches)) == expected


def test_noise_and_a_tag_that_every_class_has_give_no_thing():
    patches = noise()
    assert not things(patches)
    patches[::4, 0, :3] += TAG
    assert not things(patches)


def test_images_of_two_patients_are_no_recurrence():
    patches = noise()
    patches[:30, 0, :3] += TAG
    assert things(patches)
    assert not things(patches, units=np.where(ROWS < 30, ROWS % 2, ROWS))


def test_near_copies_are_joined_and_images_that_share_a_look_or_a_tag_are_not():
    patches = noise()
    patches[:10] = patches[0] + 0.4 * noise(1)[:10]
    patches[10:40] += 2 * TAG[0]
    patches[40:70, 0, :3] += TAG
    layout = layouts(unit(patches))
    joined = with_copies_joined(ROWS, layout - layout.mean(axis=0))
    assert np.array_equal(joined, np.where(ROWS < 10, 0, ROWS))


@pytest.mark.parametrize("shown", [IS_OWN ^ (ROWS % 20 == 0), ROWS < 20])
def test_a_look_is_found_in_most_of_a_class_or_in_a_fifth_of_it(shown):
    features = np.random.default_rng(0).normal(size=(200, 40))
    features[shown, :12] += 2.5
    looks = find_looks(features, (~IS_OWN).astype(int), ROWS)
    (look, *_) = [one for one in looks if np.array_equal(one.left_out > 0, shown)]
    assert np.array_equal(look.detector([features]) > 0, shown)
