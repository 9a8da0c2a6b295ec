import io
import struct
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from unspur.data.images import UnreadableImage, choose_scale, decode, open_image, thumbnail

Turn = Image.Transpose


def difference(one, other):
    assert one.mode == "RGB" and one.size == other.size
    return np.abs(np.asarray(one, float) - np.asarray(other.convert("RGB"), float)).mean()


def colour_png(samples):
    """A 48-bit PNG, which Pillow cannot write."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, channels = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    head = chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, 16, (4, 2, 6)[channels - 2], 0, 0, 0)
    )
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def colour_tiff(samples, order, deflate):
    """A 48-bit TIFF in one strip, which Pillow cannot write either."""
    height, width, _ = samples.shape
    strip = samples.astype(order + "u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3}
    tags |= {278: height, 279: len(strip)}
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, len(tags))
    entries = b"".join(struct.pack(order + "HHIH2x", tag, 3, 1, v) for tag, v in tags.items())
    return head + entries + bytes(4) + strip


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, Turn.FLIP_LEFT_RIGHT),
        (3, Turn.ROTATE_180),
        (4, Turn.FLIP_TOP_BOTTOM),
        (5, Turn.TRANSPOSE),
        (6, Turn.ROTATE_90),
        (7, Turn.TRANSVERSE),
        (8, Turn.ROTATE_270),
    ],
)
def test_exif_rotation_gives_the_upright_picture(tmp_path, picture, suffix, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    file = tmp_path / f"phone.{suffix}"
    picture.transpose(stored).save(file, exif=exif)
    decoded = decode(file)
    assert difference(decoded.image, picture) < 6
    assert decoded.size == picture.size
    assert not decoded.image.getexif()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_damaged_exif_block_does_not_hide_the_picture(tmp_path, picture, suffix):
    picture.save(tmp_path / f"a.{suffix}", exif=b"Exif\0\0not really exif")
    assert difference(open_image(tmp_path / f"a.{suffix}"), picture) < 6


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("P", "a.png"), ("P", "a.gif")]
)
def test_colours_are_those_a_viewer_shows(tmp_path, picture, mode, name):
    picture.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert difference(open_image(tmp_path / name), picture) < 3


def test_cmyk_follows_its_profile(tmp_path):
    """Under this profile cyan ink prints mid grey. Without it, the picture would be cyan."""
    ramp, corners = bytes(range(256)), [255, 0] * 4 + [128, 0] * 4
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0])
    table += struct.pack(">9i", *np.eye(3, dtype=int).ravel() * 65536)
    table += ramp * 4 + b"".join(bytes([light, 128, 128]) for light in corners) + ramp * 3
    head = (
        struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    )
    profile = head.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=profile)
    assert open_image(tmp_path / "a.jpg").getpixel((0, 0)) == pytest.approx((119,) * 3, abs=3)


def test_cmyk_with_a_profile_that_does_not_fit(tmp_path, picture):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture.convert("CMYK").save(tmp_path / "a.jpg", icc_profile=profile)
    assert difference(open_image(tmp_path / "a.jpg"), picture) < 3


@pytest.mark.parametrize(
    ("mode", "colour", "options", "shown"),
    [
        ("RGBA", (9, 200, 30, 0), {}, (255, 255, 255)),
        ("RGBA", (0, 0, 255, 128), {}, (127, 127, 255)),
        ("LA", (40, 0), {}, (255, 255, 255)),
        ("LA", (40, 255), {}, (40, 40, 40)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, (255, 255, 255)),
    ],
)
def test_transparency_is_composited_on_white(tmp_path, mode, colour, options, shown):
    Image.new(mode, (4, 4), colour).save(tmp_path / "a.png", **options)
    assert open_image(tmp_path / "a.png").getpixel((0, 0)) == shown


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("white", [255, 4095, 65535])
@pytest.mark.parametrize("exposure", [1.0, 0.5, 0.1])
def test_deep_grey_is_scaled_and_keeps_its_exposure(tmp_path, name, white, exposure):
    ramp = np.tile(np.linspace(0, exposure, 32), (4, 1))
    Image.fromarray(np.rint(ramp * white).astype(np.uint16)).save(tmp_path / name)
    assert np.abs(np.asarray(open_image(tmp_path / name))[..., 0] - ramp * 255).max() <= 1


@pytest.mark.parametrize(("name", "step"), [("a.png", 257), ("a.tif", 257), ("a.pgm", 250)])
def test_a_very_dark_picture_stays_dark_where_the_file_shows_its_depth(tmp_path, name, step):
    dark = np.tile(np.arange(12, dtype=np.uint16), (4, 1))
    Image.fromarray(dark * step).save(tmp_path / name)
    assert np.array_equal(np.asarray(open_image(tmp_path / name))[..., 0], dark)


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("kind", ["png", ("<", False), (">", False), ("<", True), (">", True)])
def test_deep_colour_is_scaled(tmp_path, picture, kind, white):
    samples = np.rint(np.asarray(picture) / 255 * white)
    content = colour_png(samples) if kind == "png" else colour_tiff(samples, *kind)
    (tmp_path / "a").write_bytes(content)
    assert difference(open_image(tmp_path / "a"), picture) < 1


@pytest.mark.parametrize(
    "samples",
    [np.float32([[0, 0.2, np.nan]]), np.float32([[0, 51, -3]]), np.int32([[0, 819, -5]])],
)
def test_float_and_signed_tiff(tmp_path, samples):
    Image.fromarray(samples).save(tmp_path / "a.tif")
    assert np.asarray(open_image(tmp_path / "a.tif"))[0, :, 0].tolist() == [0, 51, 0]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.JPG", "JPEG"),
        ("a.jpeg", "JPEG"),
        ("a.tif", "TIFF"),
        ("a.bmp", "BMP"),
        ("a.webp", "WEBP"),
        ("a.ppm", "PPM"),
        ("a.jpg", "PNG"),
    ],
)
def test_the_content_decides_the_format(tmp_path, picture, name, kind):
    picture.save(tmp_path / name, kind)
    decoded = decode(tmp_path / name)
    assert decoded.format == kind
    assert difference(decoded.image, picture) < 6


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "MPO"), ("a.gif", "GIF")])
def test_several_frames_give_the_first(tmp_path, picture, name, kind):
    picture.save(tmp_path / name, kind, save_all=True, append_images=[picture.rotate(180)])
    assert difference(open_image(tmp_path / name), picture) < 6


def test_a_wide_picture_keeps_its_edges(tmp_path):
    wide = Image.new("RGB", (2000, 200), "white")
    wide.paste("black", (1900, 0, 2000, 200))
    wide.save(tmp_path / "a.jpg")
    small = Image.open(io.BytesIO(thumbnail(tmp_path / "a.jpg", 100)))
    assert small.size == (100, 10)
    for image in (small, open_image(tmp_path / "a.jpg", at_least=40)):
        assert image.getpixel((image.width - 1, 0))[0] < 20 < 235 < image.getpixel((0, 0))[0]


def test_a_large_photo_decodes_small_but_never_too_small(tmp_path, picture):
    picture.resize((1600, 1200)).save(tmp_path / "a.jpg")
    decoded = decode(tmp_path / "a.jpg", at_least=224)
    assert (decoded.image.size, decoded.size) == ((400, 300), (1600, 1200))


def test_a_thumbnail_carries_no_metadata(tmp_path, picture):
    exif = Image.Exif()
    exif[270] = "patient 4711"
    picture.save(tmp_path / "a.jpg", exif=exif, comment="patient 4711", xmp=b"patient 4711")
    assert b"4711" not in thumbnail(tmp_path / "a.jpg", 200)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        ("JPEG", "truncated"),
        ("PNG", "truncated"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, reason):
    file = tmp_path / "bad.jpg"
    if isinstance(content, str):
        Image.effect_noise((64, 64), 50).save(file, content)
        content = file.read_bytes()[:1200]
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(UnreadableImage, match=rf"bad\.jpg.*{reason}"):
        open_image(file)


def test_the_refusal_comes_back_from_a_worker_process(tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        error = pool.submit(open_image, tmp_path / "gone.png").exception()
    assert isinstance(error, UnreadableImage)
    assert error.reason == "there is no such file"


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    kind=st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF"]),
    cut=st.integers(0, 900),
    damage=st.lists(st.tuples(st.integers(30, 900), st.integers(0, 255)), max_size=4),
)
def test_any_damage_gives_a_picture_or_a_refusal(tmp_path_factory, kind, cut, damage):
    file = tmp_path_factory.getbasetemp() / "damaged"
    Image.radial_gradient("L").resize((16, 16)).convert("RGB").save(file, kind)
    content = bytearray(file.read_bytes())
    for at, byte in damage:
        content[at % len(content)] = byte
    file.write_bytes(content[: max(0, len(content) - cut)])
    try:
        assert open_image(file).mode == "RGB"
    except UnreadableImage as error:
        assert error.reason and "\n" not in str(error)


def test_heic(tmp_path, picture):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[274] = 6
    sideways = pillow_heif.from_pillow(picture.transpose(Turn.ROTATE_90))
    sideways.save(tmp_path / "a.HEIC", quality=95, exif=exif.tobytes())
    decoded = decode(tmp_path / "a.HEIC")
    assert (decoded.format, decoded.size) == ("HEIF", picture.size)
    assert difference(decoded.image, picture) < 6


@pytest.mark.parametrize(
    ("module", "extra", "head"),
    [("pillow_heif", "heic", b"\0\0\0\x18ftypheic"), ("pydicom", "dicom", bytes(128) + b"DICM")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, extra, head):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "scan").write_bytes(head)
    with pytest.raises(UnreadableImage, match=rf"pip install 'unspur\[{extra}\]'"):
        open_image(tmp_path / "scan")


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_deep_colour_and_alpha_share_the_data_set_s_scale(tmp_path, channels):
    files = [tmp_path / "dark.png", tmp_path / "bright.png"]
    for file, value in zip(files, (2000, 14000), strict=True):
        samples = np.full((4, 4, channels), value)
        samples[0, 0, :] = 0
        if channels != 3:
            samples[1:, :, -1] = 65535
        file.write_bytes(colour_png(samples))
    scale = choose_scale(list(map(str, files)))
    assert [open_image(f, scale=scale).getpixel((2, 2)) for f in files] == [(31,) * 3, (218,) * 3]
