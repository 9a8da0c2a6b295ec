import numpy as np
import pytest
from PIL import Image

from unspur.repair import counterexamples as made

RED, BLUE, GREEN = (200, 0, 0), (0, 0, 200), (0, 200, 0)


@pytest.mark.parametrize("named", [True, False])
def test_maps_find_the_subject_among_noisy_patches(named):
    rng = np.random.default_rng(0)
    subject, concept = np.eye(2, 16)
    truth = np.zeros((30, 14, 14), bool)
    for one, (top, left) in zip(truth, rng.integers(0, 8, (30, 2)), strict=True):
        one[top : top + 7, left : left + 7] = True
    patches = np.where(truth[..., None], subject, concept) + 0.4 * rng.normal(size=(30, 14, 14, 16))
    maps = made.subject_maps(patches, concept[None], subject[None] if named else None)
    assert ((maps > 0.45) == truth).mean() > 0.93


def test_edits_keep_the_subject_and_change_the_rest_or_the_reverse():
    picture = Image.new("RGB", (140, 70), BLUE)
    picture.paste(RED, (50, 25, 90, 45))
    subject = np.zeros((14, 14))
    subject[4:10, 4:10] = 1
    swapped = made.in_surroundings(picture, subject, Image.new("RGB", (9, 9), GREEN))
    assert (swapped.getpixel((70, 35)), swapped.getpixel((3, 3))) == (RED, GREEN)
    assert np.abs(np.asarray(made.without_subject(picture, subject), int) - BLUE).max() <= 2
    assert made.without_subject(picture, np.ones((14, 14))).size == picture.size


def test_a_donor_is_of_another_class_and_differs_in_the_concept():
    y = np.repeat([0, 1, 2], 10)
    shown = (y == 0)[:, None].astype(float)
    donors = made.donors(y, shown, np.random.default_rng(0))
    assert (shown[donors] != shown).all()


@pytest.mark.parametrize("name", made.ADJUSTABLE)
def test_each_adjustment_changes_the_picture(name):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (80, 90, 3), np.uint8))
    edited = made.adjusted(picture, [name], np.array([0.8]))
    assert (edited.size, edited.mode) == (picture.size, "RGB")
    assert np.abs(np.asarray(edited, int) - np.asarray(picture)).mean() > 3
