from io import BytesIO

import numpy as np
from PIL import Image

from unspur.report.extent import extent
from unspur.report.pictures import close_up, with_box, with_heat


def grey():
    buffer = BytesIO()
    Image.new("RGB", (200, 100), (128, 128, 128)).save(buffer, "JPEG")
    return buffer.getvalue()


def pixels(jpeg):
    return np.asarray(Image.open(BytesIO(jpeg))).astype(int)


def test_a_box_frames_its_fractions_of_the_whole_image_and_dims_the_rest():
    drawn = pixels(with_box(grey(), (0.5, 0.2, 0.9, 0.6)))
    rows, columns = np.nonzero(drawn[..., 0] > 200)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (98, 18, 181, 61)
    assert drawn[40, 140, 0] == 128 > drawn[80, 40, 0]


def test_heat_lights_its_own_corner_and_dims_the_rest():
    heat = np.zeros((4, 4))
    heat[0, 3] = 1
    brightness = pixels(with_heat(grey(), heat)).mean(axis=2)
    assert brightness[10, 180] > 128 > brightness[90, 20]


def test_a_close_up_shows_the_box_and_nothing_else():
    image, jpeg = Image.new("RGB", (200, 100), "blue"), BytesIO()
    image.paste("red", (150, 0, 200, 50))
    image.save(jpeg, "JPEG")
    pixels = np.asarray(Image.open(BytesIO(close_up(jpeg.getvalue(), (0.75, 0, 1, 0.5), 64))))
    assert pixels.shape == (64, 64, 3) and pixels[:56, 8:, 0].min() > 200


def test_a_box_holds_the_whole_of_a_long_thing_and_no_stray_cell():
    evidence = np.full((10, 10), -1.0)
    assert extent(evidence) is None
    evidence[9, :6] = 1
    evidence[0, 9] = 0.5
    np.testing.assert_allclose(extent(evidence), (0, 0.84, 0.66, 1))
    assert extent(np.ones((10, 10))) is None
