"""Images that do not fit the range of a run are refused, and never clipped or guessed at."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unspur.data.range_check import check_range
from unspur.data.scale import PixelScale, Window
from unspur.errors import InputError

RAMP = np.tile(np.linspace(0, 0.8, 32), (8, 1))
EIGHT_BITS = PixelScale()
TWELVE_BITS = PixelScale({"integer": Window(0, 4095)})
SIXTEEN_BITS = PixelScale({"integer": Window(0, 65535)})
GIVEN = PixelScale.from_range("0,4095")


def check(folder, arrays, scale, darkest=0.2):
    files = [str(folder / f"{number}.tif") for number in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        Image.fromarray(array).save(file)
    check_range(files, scale, lambda: darkest)


@pytest.mark.parametrize(
    ("scale", "values"),
    [
        (TWELVE_BITS, np.uint16(RAMP * 65535)),
        (TWELVE_BITS, np.uint16(RAMP * 16383)),
        (TWELVE_BITS, np.int32(RAMP * 4095 - 3000)),
        (TWELVE_BITS, np.float32(RAMP * 4095)),
        (SIXTEEN_BITS, np.uint16(RAMP * 4095)),
        (GIVEN, np.uint16(RAMP * 30000 + 20000)),
        (EIGHT_BITS, np.uint16(RAMP * 4095)),
        (EIGHT_BITS, np.uint16(RAMP * 16383)),
        (EIGHT_BITS, np.float32(RAMP * 2 - 1)),
    ],
)
def test_another_depth_is_refused(tmp_path, scale, values):
    with pytest.raises(InputError, match=r"0\.tif.*--pixel-range"):
        check(tmp_path, [values], scale)


@pytest.mark.parametrize(
    ("scale", "values"),
    [
        (TWELVE_BITS, np.uint16(RAMP * 4095)),
        (TWELVE_BITS, np.uint16(RAMP * 600)),
        (TWELVE_BITS, np.uint8(RAMP * 255)),
        (GIVEN, np.uint16(RAMP * 20000)),
        (EIGHT_BITS, np.uint16(RAMP * 65535)),
        (EIGHT_BITS, np.uint16(RAMP * 20) * 257),
        (EIGHT_BITS, np.uint16(RAMP * 255)),
        (EIGHT_BITS, np.float32(RAMP)),
    ],
)
def test_what_is_shown_rightly_passes(tmp_path, scale, values, caplog):
    check(tmp_path, [values], scale)
    assert not caplog.records


def test_a_picture_as_dark_as_some_in_training_passes(tmp_path, caplog):
    check(tmp_path, [np.uint16(RAMP * 4095)], SIXTEEN_BITS, darkest=0.02)
    assert not caplog.records


def test_a_few_outliers_are_named_and_stop_nothing(tmp_path, caplog):
    check(tmp_path, [np.uint16(RAMP * 65535)] + [np.uint16(RAMP * 4095)] * 19, TWELVE_BITS)
    assert "1 of the 20" in caplog.text and "0.tif" in caplog.text


def test_a_run_refuses_them_for_every_verb(find):
    run = find()
    for file in Path("data/test").rglob("*.png"):
        Image.fromarray(np.asarray(Image.open(file).convert("L"), np.uint16) * 16).save(file)
    for verb in (run.predict, run.evaluate, run.scores, lambda data: run.fix(val=data)):
        with pytest.raises(InputError, match="made on 8-bit images"):
            verb("data/test.csv")
