from io import BytesIO

import numpy as np
from PIL import Image

from unspur.page.pictures import with_box, with_heat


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
