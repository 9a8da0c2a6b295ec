import numpy as np
import pytest
from PIL import Image

from unspur.concepts.regions import masks_from
from unspur.concepts.subjects import subject_maps
from unspur.data.images import Decoded
from unspur.data.measure import MEASUREMENTS, measure
from unspur.experiments.editors import LookEditor, Pictures, RegionEditor, SurroundingsEditor
from unspur.experiments.whole_picture import ADJUSTMENTS, STANDARD_EDITS

RED, BLUE, GREEN, GREY = (200, 0, 0), (0, 0, 200), (0, 200, 0), (100, 100, 100)


def red_pixels(picture):
    return int((np.abs(np.asarray(picture, int) - RED).max(axis=2) < 40).sum())


def noise(seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(40, 200, (80, 90, 3), np.uint8))


@pytest.mark.parametrize("named", [True, False])
def test_maps_find_the_subject_among_noisy_patches(named):
    rng = np.random.default_rng(0)
    subject, concept = np.eye(2, 16)
    truth = np.zeros((30, 14, 14), bool)
    for one, (top, left) in zip(truth, rng.integers(0, 8, (30, 2)), strict=True):
        one[top : top + 7, left : left + 7] = True
    patches = np.where(truth[..., None], subject, concept) + 0.4 * rng.normal(size=(30, 14, 14, 16))
    maps = subject_maps(patches, concept[None], subject[None] if named else None)
    assert ((maps > 0.45) == truth).mean() > 0.93


def test_a_subject_moves_into_another_class_s_surroundings_without_that_one_s_subject():
    pictures = [Image.new("RGB", (140, 70), colour) for colour in (BLUE, GREEN)]
    pictures[0].paste(RED, (50, 25, 90, 45))
    pictures[1].paste(RED, (10, 5, 30, 15))
    subjects = np.zeros((2, 14, 14))
    subjects[0, 4:10, 4:10] = subjects[1, :4, :4] = 1
    sides = Pictures(pictures.__getitem__, np.arange(2), np.array([False, True]))
    editor = SurroundingsEditor(sides, subjects)
    swapped, blanked = editor(0, np.random.default_rng(0))[0], editor.moved(0, None)
    assert [swapped.getpixel(at) for at in [(70, 35), (20, 10), (130, 60)]] == [RED, GREEN, GREEN]
    assert (blanked.getpixel((70, 35)), blanked.getpixel((130, 60))) == (RED, (120, 120, 120))


def test_a_mask_has_every_piece_of_a_thing_and_not_its_faint_echo():
    evidence = np.full((1, 14, 14), -0.5)
    evidence[0, 12, 1:9] = 0.4
    evidence[0, 2, 2:4] = 0.4
    evidence[0, 6, 10] = 0.2
    (mask,) = masks_from(evidence)
    assert mask[11:, :10].all() and mask[1:4, 1:5].all()
    assert mask.sum() == 30 + 12


def test_a_region_edit_changes_the_thing_and_its_control_does_not():
    images, shown = [Image.new("RGB", (140, 140), GREY) for _ in range(6)], np.arange(6) < 3
    masks = np.zeros((6, 14, 14), bool)
    for image, mask in zip(images[:3], masks, strict=False):
        image.paste(RED, (20, 20, 40, 40))
        mask[1:5, 1:5] = True
    editor = RegionEditor(Pictures(images.__getitem__, shown * 1, shown), masks)
    rng = np.random.default_rng(0)
    assert [*map(red_pixels, editor(0, rng))] == [0, 400]
    assert [*map(red_pixels, editor(5, rng))] == [400, 0]


def test_the_control_of_a_paste_comes_from_the_donor_s_class():
    """Or whatever else the pasted region says of that class would pass for the concept's effect."""
    images = [Image.new("RGB", (28, 28), GREY) for _ in range(4)]
    opened, shown, y = [], np.array([True, False, False, False]), np.array([1, 1, 0, 0])
    masks = np.zeros((4, 14, 14), bool)
    masks[0, :3, :3] = True
    pictures = Pictures(lambda row: opened.append(row) or images[row], y, shown)
    RegionEditor(pictures, masks)(3, np.random.default_rng(0))
    assert sorted(opened) == [0, 1, 3]


def test_a_control_keeps_off_another_marked_thing():
    images = [Image.new("RGB", (140, 140), GREY) for _ in range(2)]
    images[0].paste(RED, (20, 100, 40, 120))
    masks, others = np.zeros((2, 2, 14, 14), bool)
    masks[0, 1:5, 1:5] = others[0, 9:13, 1:5] = True
    pictures = Pictures(images.__getitem__, np.arange(2), np.array([True, False]))

    def red_in_control(editor):
        return red_pixels(editor(0, np.random.default_rng(0))[1])

    assert red_in_control(RegionEditor(pictures, masks)) == 0
    assert red_in_control(RegionEditor(pictures, masks, others=others)) == 400


def test_a_look_brings_the_other_side_s_colour_and_keeps_the_shapes():
    images = [noise(0), noise(1), Image.eval(noise(2), lambda value: value // 2)]
    editor = LookEditor(Pictures(images.__getitem__, np.zeros(3), np.array([False, False, True])))
    edited, control = (np.asarray(p, float) for p in editor(0, np.random.default_rng(0)))
    assert edited.mean() == pytest.approx(60, abs=8)
    assert control.mean() == pytest.approx(120, abs=8)
    assert np.corrcoef(edited.ravel(), np.ravel(images[0]))[0, 1] > 0.9


@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_an_adjustment_moves_its_own_measurement_in_its_own_direction(name):
    down, up = (ADJUSTMENTS[name](noise(), amount) for amount in (-0.6, 0.6))
    low, high = (measure(Decoded(p, p.size, "PNG"))[MEASUREMENTS.index(name)] for p in (down, up))
    assert low < high


def test_blanking_the_centre_and_the_border_leave_opposite_parts():
    original = np.asarray(noise())
    centre, border = (
        (np.asarray(STANDARD_EDITS[name][1](noise())) == original).all(axis=2)
        for name in ("centre blanked", "border blanked")
    )
    assert (centre ^ border).all()
    assert border[40, 45] and centre[2, 2]
