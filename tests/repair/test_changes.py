"""The edits that a repair trains on, and whom it learns from."""

import pickle

import numpy as np
import pytest
from PIL import Image, ImageDraw

from unspur.repair import teacher
from unspur.repair.changes import LookChange, ThingChange
from unspur.repair.cut_outs import outlines
from unspur.stats.softmax_regression import log_softmax

INK = (250, 140, 20)


def scenery(seed):
    colours = np.random.default_rng(seed).integers(0, 190, (6, 6, 3), np.uint8)
    return Image.fromarray(colours).resize((112, 112), Image.Resampling.BICUBIC)


def with_a_thin_stroke(seed):
    """The picture, the stroke's pixels, and the cells around them."""
    left, top = np.random.default_rng(seed).integers(1, 9, 2)
    stroke = Image.new("L", (112, 112))
    ImageDraw.Draw(stroke).line([8 * left + 4, 8 * top + 6, 8 * left + 34, 8 * top + 22], 255)
    cells = np.zeros((14, 14), bool)
    cells[top : top + 4, left : left + 5] = True
    picture = Image.composite(Image.new("RGB", stroke.size, INK), scenery(seed), stroke)
    return picture, np.asarray(stroke) > 0, cells


def ink_in(picture):
    return int((np.asarray(picture)[..., 0] > 215).sum())


@pytest.fixture
def strokes():
    pictures, truth, cells = zip(*map(with_a_thin_stroke, range(16)), strict=True)
    return pictures, np.array(truth), np.array(cells), [scenery(seed) for seed in range(16, 32)]


def test_a_thin_stroke_is_cut_out_without_what_lies_around_it(strokes):
    pictures, truth, cells, others = strokes
    found = np.array(outlines(pictures, cells, others))
    assert found[truth].mean() > 0.95
    assert found.mean() < cells.mean() / 4


def test_cells_with_nothing_in_common_get_almost_no_outline(strokes):
    _, _, cells, others = strokes
    found = np.array(outlines([scenery(seed) for seed in range(16)], cells, others))
    assert found.mean() < cells.mean() / 20


def test_a_thing_goes_into_a_picture_of_another_size_and_comes_out_of_its_own(strokes):
    pictures, _, cells, others = strokes
    change = pickle.loads(pickle.dumps(ThingChange.of(pictures, cells, others)))
    rng = np.random.default_rng(0)
    plain = Image.new("RGB", (300, 200), (60, 60, 60))
    assert np.median([ink_in(change.put_in(plain, rng)) for _ in range(20)]) > 20
    assert ink_in(plain) == 0
    assert ink_in(pictures[0]) > 20
    assert ink_in(change.taken_out(pictures[0], cells[0], rng)) < 5


def test_a_look_is_what_differs_inside_a_class_and_not_the_colour_of_the_class():
    """The second class is red, and half of it went through a blue filter."""
    colours = [(100, 100, 100)] * 4 + [(180, 60, 60)] * 2 + [(180, 60, 90)] * 2
    pictures = [Image.new("RGB", (40, 40), colour) for colour in colours]
    change = LookChange.of(pictures, np.arange(8) >= 6, np.arange(8) // 4)
    red, green, blue = change.put_in(pictures[0], np.random.default_rng(0)).getpixel((9, 9))
    assert (red, green) == (100, 100) and blue > 115


def test_the_model_teaches_the_classes_that_are_not_relearned():
    own, encoder = np.random.default_rng(0).normal(size=(2, 50, 4))
    targets = teacher.combined(own, encoder, np.array([False, False, False, True]))
    assert targets[:, 3] == pytest.approx(log_softmax(encoder)[:, 3])
    assert np.diff(targets[:, :3]) == pytest.approx(np.diff(own[:, :3]))
    assert np.exp(targets).sum(axis=1) == pytest.approx(1)
