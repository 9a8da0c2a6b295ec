import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from unspur.data.measure import FORMATS, MEASUREMENTS, open_and_measure


@pytest.fixture
def scene():
    blocks = np.random.default_rng(0).integers(60, 190, (24, 32, 3), np.uint8)
    return Image.fromarray(blocks.repeat(10, axis=0).repeat(10, axis=1))


@pytest.fixture
def measured(tmp_path):
    def measured(image, name="a.png", **options):
        image.save(tmp_path / name)
        values = open_and_measure(tmp_path / name, **options)[1]
        assert values.dtype == np.float32
        return dict(zip(MEASUREMENTS, values.tolist(), strict=True))

    return measured


def shifted(image, by):
    return Image.fromarray((np.asarray(image) + np.array(by)).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "lower"),
    [
        ("brightness", lambda image: ImageEnhance.Brightness(image).enhance(0.6)),
        ("contrast", lambda image: ImageEnhance.Contrast(image).enhance(0.4)),
        ("sharpness", lambda image: image.filter(ImageFilter.GaussianBlur(2))),
        ("warmth", lambda image: shifted(image, (-15, 0, 15))),
        ("tint", lambda image: shifted(image, (0, 20, 0))),
        ("saturation", lambda image: ImageEnhance.Color(image).enhance(0.3)),
    ],
)
def test_each_measurement_follows_its_change(scene, measured, name, lower):
    assert measured(lower(scene))[name] < measured(scene)[name] - 0.04


def test_a_darker_picture_is_no_blurrier(scene, measured):
    dark = ImageEnhance.Brightness(scene).enhance(0.5)
    assert measured(dark)["sharpness"] == pytest.approx(measured(scene)["sharpness"], rel=0.15)


def test_greyscale_is_about_pixels_not_the_file_mode(scene, measured):
    assert measured(scene.convert("L").convert("RGB"), "a.jpg")["greyscale"] == 1
    assert measured(scene)["greyscale"] == 0


@pytest.mark.parametrize("at_least", [16, 224, 384])
def test_reduced_decoding_barely_moves_them(scene, measured, at_least):
    photo = scene.resize((1600, 1200))
    full, reduced = measured(photo, "a.jpg"), measured(photo, "a.jpg", at_least=at_least)
    assert reduced == pytest.approx(full, rel=0.1, abs=0.005)
    assert reduced["size"] == pytest.approx((1600 * 1200) ** 0.5)
    assert reduced["aspect ratio"] == pytest.approx(4 / 3)
    assert FORMATS[int(reduced["format"])] == "JPEG"


def test_a_single_black_pixel_is_finite(measured):
    assert np.isfinite(list(measured(Image.new("RGB", (1, 1))).values())).all()


def test_definitions_match_what_caches_hold(picture, measured):
    expected = [0.464, 0.223, 0.094, 0.413, -0.124, 0.84, 0.0, 55.426, 1.333, 1.0]
    assert list(measured(picture).values()) == pytest.approx(expected, rel=0.01, abs=0.002)
