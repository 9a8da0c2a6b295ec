"""TIFFs with several bands or pages, as microscopes, satellites and scanners write them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from unspur.data.images import UnreadableImage, choose_scale, open_image, reader_key
from unspur.data.scale import PixelScale

LEVELS = [200, 100, 50, 25, 12, 6]


def bands(count, dtype="u1"):
    """(count, 6, 8), each band with a level of its own."""
    return np.array(LEVELS[:count], dtype)[:, None, None] * np.ones((6, 8), dtype)


def colour(file):
    picture = open_image(file, scale=PixelScale.from_range("0,255"))
    assert picture.size == (8, 6)
    return picture.getpixel((3, 3))


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "packbits", "zstd"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_the_first_three_bands_are_red_green_and_blue(tmp_path, dtype, layout, compression):
    for photometric, counts in {"minisblack": [2, 3, 4, 6], "rgb": [3, 4, 6]}.items():
        for count in counts:
            values = bands(count, dtype)
            colours = 3 if photometric == "rgb" else 1
            tifffile.imwrite(
                tmp_path / "a.tif",
                values if layout == "separate" else values.transpose(1, 2, 0),
                photometric=photometric,
                planarconfig=layout,
                extrasamples=["unspecified"] * (count - colours),
                compression=compression,
                predictor=compression == "lzw",
            )
            assert colour(tmp_path / "a.tif") == (200, 100, 50 if count > 2 else 0), count


@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize(
    ("photometric", "count", "expected"),
    [("minisblack", 2, (200,) * 3), ("rgb", 4, (200, 100, 50))],
)
def test_an_alpha_band_is_no_colour(tmp_path, layout, photometric, count, expected):
    values = bands(count)
    how = {"photometric": photometric, "planarconfig": layout, "extrasamples": ["unassalpha"]}
    for opacity, shown in [(255, expected), (0, (255, 255, 255))]:
        values[-1] = opacity
        stored = values if layout == "separate" else values.transpose(1, 2, 0)
        tifffile.imwrite(tmp_path / "a.tif", stored, compression="zlib", **how)
        assert colour(tmp_path / "a.tif") == shown


def test_planes_are_turned_upright(tmp_path, picture):
    planes = np.asarray(picture.transpose(Image.Transpose.ROTATE_90)).transpose(2, 0, 1)
    orientation = (274, "H", 1, 6)
    how = {"photometric": "rgb", "planarconfig": "separate", "extratags": [orientation]}
    tifffile.imwrite(tmp_path / "a.tif", planes, **how)
    assert np.array_equal(open_image(tmp_path / "a.tif"), picture)


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_pages_that_are_channels_are_bands(tmp_path, dtype, flavour):
    how = {flavour: True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}
    tifffile.imwrite(tmp_path / "a.tif", bands(3, dtype), **how)
    assert colour(tmp_path / "a.tif") == (200, 100, 50)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"metadata": None},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "metadata": {"axes": "TYX"}, "truncate": True},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"volumetric": True},
    ],
)
def test_a_stack_is_refused(tmp_path, dtype, how):
    tifffile.imwrite(tmp_path / "a.tif", bands(6, dtype), photometric="minisblack", **how)
    with pytest.raises(UnreadableImage, match="stack of 6 pictures"):
        open_image(tmp_path / "a.tif")


def test_a_thumbnail_or_a_pyramid_is_not_a_stack(tmp_path, picture):
    smaller = [picture.reduce(2), picture.reduce(4)]
    picture.save(tmp_path / "a.tif", save_all=True, append_images=smaller)
    assert np.array_equal(open_image(tmp_path / "a.tif"), picture)


def test_8_bit_bands_need_no_range_and_do_not_share_a_first_band_s_cache_key(tmp_path):
    file = str(tmp_path / "a.tif")
    tifffile.imwrite(file, bands(3), photometric="minisblack", planarconfig="separate")
    assert choose_scale([file]) == PixelScale()
    assert reader_key(file, PixelScale()) != ""
