import pickle

import numpy as np
import pytest
import tifffile
from PIL import Image

from unspur.data.images import choose_scale, open_image, reader_key
from unspur.data.scale import PixelScale
from unspur.errors import InputError

RAMP = np.tile(np.linspace(0.2, 1, 64), (64, 1))


def save(folder, arrays, suffix="tif"):
    files = [str(folder / f"{i}.{suffix}") for i in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        Image.fromarray(array).save(file)
    return files


def means(files, scale=None):
    scale = scale or choose_scale(files)
    return [np.asarray(open_image(file, scale=scale)).mean() for file in files]


@pytest.mark.parametrize(
    ("dtype", "suffix", "unit", "offset"),
    [
        (np.uint16, "png", 3000, 0),
        (np.uint16, "png", 140, 0),
        (np.uint16, "tif", 2000, 0),
        (np.uint16, "pgm", 500, 0),
        (np.uint16, "png", 200, 32768),
        (np.int32, "tif", 300, -1000),
        (np.int32, "tif", 300, -9000),
        (np.int32, "tif", 1e6, 0),
        (np.float32, "tif", 0.1, 0),
        (np.float32, "tif", 1, 0),
        (np.float32, "tif", 1e-5, 0),
        (np.float32, "tif", 0.5, -2),
        (np.float32, "tif", 4, 280),
    ],
)
def test_brighter_stays_brighter(tmp_path, dtype, suffix, unit, offset):
    arrays = [(RAMP * unit * exposure + offset).astype(dtype) for exposure in (1, 2, 7)]
    dark, middle, bright = means(save(tmp_path, arrays, suffix))
    assert bright - dark > 20
    assert (bright - dark) / (middle - dark) == pytest.approx(6, rel=0.05)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_every_depth_fills_the_range(tmp_path, bits):
    files = save(tmp_path, [np.rint(RAMP * (2**bits - 1)).astype(np.uint16)], "png")
    assert means(files) == [pytest.approx(RAMP.mean() * 255, abs=0.5)]


def test_dark_widened_pictures_match_their_8_bit_twins(tmp_path):
    dark = (RAMP * 40).astype(np.uint8)
    narrow, wide = means(save(tmp_path, [dark, dark.astype(np.uint16) * 257], "png"))
    assert narrow == wide


def test_a_hot_pixel_or_no_data_darkens_nothing(tmp_path):
    for dtype, odd in ((np.uint16, 65535), (np.float32, -3.4e38), (np.float32, np.nan)):
        array = (RAMP * 4000).astype(dtype)
        array[0, 0] = odd
        assert means(save(tmp_path, [array])) == [pytest.approx(149, abs=1)]


def test_the_scale_is_stored_and_keys_only_deep_files(tmp_path):
    plain, deep = save(tmp_path, [np.uint8(RAMP * 255), np.uint16(RAMP * 999)], "png")
    scale = choose_scale([plain, deep, str(tmp_path / "gone.png")])
    for copy in (PixelScale.from_json(scale.to_json()), pickle.loads(pickle.dumps(scale))):
        assert copy == scale and reader_key(deep, copy) == reader_key(deep, scale) != ""
    assert reader_key(plain, scale) == reader_key(deep, None) == ""
    assert choose_scale([plain]) == PixelScale()

    given = choose_scale([deep], "0,1998")
    assert reader_key(deep, given) != reader_key(deep, scale)
    assert means([deep], given) == [pytest.approx(RAMP.mean() * 127.5, abs=0.5)]
    with pytest.raises(InputError, match="--pixel-range"):
        choose_scale([deep], "4095")


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", ">u2", "<u4", ">i4", "f2", ">f4", "f8"])
@pytest.mark.parametrize("layout", [None, "contig", "separate"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_scientific_tiffs_of_any_type_look_alike(tmp_path, dtype, layout, compression):
    values = np.tile([0, 20, 100], (4, 1)).astype(dtype)
    if layout:
        values = np.stack([values] * 3, axis=0 if layout == "separate" else -1)
    how = {"photometric": "rgb", "planarconfig": layout} if layout else {}
    order = ">" if dtype[0] == ">" else "<"
    tifffile.imwrite(tmp_path / "a.tif", values, compression=compression, byteorder=order, **how)
    scale = choose_scale([str(tmp_path / "a.tif")])
    expected = [0, 40, 199] if "f" in dtype else [0, 20, 100]
    assert np.asarray(open_image(tmp_path / "a.tif", scale=scale))[0, :, 1].tolist() == expected
