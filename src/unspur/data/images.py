"""The one place that opens images: for the encoder, the thumbnails and the augmentations alike."""

import io
import os
import random
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from unspur.data.deep import is_deep, read_samples, shown, to_eight_bits
from unspur.data.scale import Extent, PixelScale, measure_extent
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.progress import bar, log

MAX_PIXELS = 120_000_000

# Append only: the cached "format" measurement is an index into this.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "HEIF", "DICOM")

_PILLOW_FORMATS = FORMATS[: FORMATS.index("HEIF")]  # never EPS, which Pillow hands to Ghostscript
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEAD_BYTES = 132
_PNG_BIT_DEPTH_AT = 24
_FILES_LOOKED_AT = 5_000  # for whether they are deep
_FILES_MEASURED = 200
_DEEP_READER_VERSION = 2  # part of the cache keys of deep files, DICOM and scientific TIFFs
_DEEP_SIGNATURES = (b"II", b"MM", b"P2", b"P5", b"Pf", b"\xff\x4f", b"\0\0\0\x0cjP")
# By EXIF orientation. ImageOps.exif_transpose also rewrites the other tags, and fails on bad ones.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)

# Pillow warns a little below MAX_PIXELS, which is checked here for every file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(InputError):
    """One file that cannot be shown. ``reason`` says why, without the file's name."""

    def __init__(self, file: StrPath, reason: str) -> None:
        super().__init__(file, reason)  # so that it survives the trip back from a worker process
        self.file = str(file)
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read {self.file!r}: {self.reason}."


@dataclass(frozen=True)
class Decoded:
    """An upright RGB picture, with the upright size and the format of the file it came from."""

    image: Image.Image
    size: tuple[int, int]
    format: str
    guessed_white: float = 0.0
    """The value taken for white in a deep file that had no range to go by; else 0."""


def open_image(
    file: StrPath, *, at_least: int | None = None, scale: PixelScale | None = None
) -> Image.Image:
    """The whole picture as a viewer shows it: upright, 8-bit RGB, on white, with no metadata.

    With ``at_least``, a large JPEG is decoded at a half, a quarter or an eighth of its size,
    as long as both sides keep that many pixels. ``scale`` is the data set's, from `choose_scale`;
    without one, the range of a deep file is guessed from that file. Raises `UnreadableImage`.
    """
    return decode(file, at_least=at_least, scale=scale).image


def thumbnail(file: StrPath, size: int, *, scale: PixelScale | None = None) -> bytes:
    """A JPEG of the whole picture, at most ``size`` pixels a side, with no metadata."""
    image = open_image(file, at_least=size, scale=scale)
    image.thumbnail((size, size))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def decode(
    file: StrPath, *, at_least: int | None = None, scale: PixelScale | None = None
) -> Decoded:
    """`open_image`, with what the measurements need to know about the original."""
    path = Path(file)
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        with path.open("rb") as stream:
            return _decode(stream, at_least, scale)
    except UnidentifiedImageError:
        reason = "it is not an image in a known format"
    except Image.DecompressionBombError:
        reason = f"it is past the limit of {MAX_PIXELS:,} pixels; scale it down"
    except MemoryError:
        reason = "there is not enough memory to decode it; scale it down"
    except Exception as error:  # decoders raise many kinds of error on damaged files
        message = str(getattr(error, "strerror", None) or error)
        reason = " ".join(message.split()).rstrip(".")
    raise UnreadableImage(file, reason or "it is damaged")


def choose_scale(files: Sequence[str], pixel_range: Any = None) -> PixelScale:
    """The data set's one mapping to grey: ``pixel_range``, or measured on a sample of its files."""
    if pixel_range is not None:
        return PixelScale.from_range(pixel_range)
    ordered = sorted(set(files) - {""})
    sample = random.Random(0).sample(ordered, min(len(ordered), _FILES_LOOKED_AT))
    deep = [file for file in sample if _needs_scale(file)][:_FILES_MEASURED]
    if not deep:
        return PixelScale()
    extents = []
    with bar("Measuring the range of the pixels", len(deep)) as advance:
        for file in deep:
            extents.append(file_extent(file))
            advance(1)
    scale = PixelScale.fit(filter(None, extents))
    for kind, window in scale.windows.items():
        log.info(
            "Showing %s values from %g (black) to %g (white). --pixel-range sets another range.",
            "CT" if kind == "ct" else f"deep {kind}",
            window.black,
            window.white,
        )
    return scale


def reader_key(file: StrPath, scale: PixelScale | None) -> str:
    """What decides a file's pixels besides its bytes, for cache keys; "" for an ordinary one."""
    if scale is None:
        return ""
    if not scale.windows and os.fspath(file).lower().endswith((".jpg", ".jpeg", ".png", ".webp")):
        return ""  # spares a look into each file of an ordinary data set
    return f"@{scale.digest} {_DEEP_READER_VERSION}" if _needs_scale(file) else ""


def is_dicom(head: bytes) -> bool:
    """Whether a file that starts with these bytes (132 or more) is DICOM."""
    # Older scanners write no preamble, and begin with a low-numbered tag of group 2 or 8.
    bare = head[:2] in (b"\2\0", b"\x08\0") and head[3:4] == b"\0" and b"1.2." in head
    return head[128:_HEAD_BYTES] == b"DICM" or bare


def _needs_scale(file: StrPath) -> bool:
    """Whether the file is DICOM, a scientific TIFF or deeper than 8 bits, judged by its header."""
    if not os.path.isfile(file):  # noqa: PTH113 (Path raises on a long name)
        return False
    with suppress(Exception), Path(file).open("rb") as stream:  # `decode` reports a bad file
        head = stream.read(_HEAD_BYTES)
        if head.startswith(b"\x89PNG"):
            return head[_PNG_BIT_DEPTH_AT] == 16
        if is_dicom(head) or _is_unusual_tiff(head, stream):
            return True
        if head.startswith(_DEEP_SIGNATURES):
            return is_deep(Image.open(stream, formats=_PILLOW_FORMATS))
    return False


def file_extent(file: str) -> Extent | None:
    """The range of a deep file's values; None for one that needs no range, or is unreadable."""
    if not _needs_scale(file):
        return None
    with suppress(Exception), Path(file).open("rb") as stream:  # `decode` reports a bad file
        head = stream.read(_HEAD_BYTES)
        stream.seek(0)
        if is_dicom(head):
            from unspur.data.dicom import dicom_extent

            return dicom_extent(stream, _check_size)
        if _is_unusual_tiff(head, stream):
            from unspur.data.tiff import read_tiff

            samples = read_tiff(stream, _check_size)
        else:
            opened = Image.open(stream, formats=_PILLOW_FORMATS)
            _check_size(*opened.size)
            samples = read_samples(opened, stream)
        if samples.kind:
            return measure_extent(samples.kind, samples.values)
    return None


def _decode(stream: BinaryIO, at_least: int | None, scale: PixelScale | None) -> Decoded:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    if not head:
        raise ValueError("the file is empty")
    if is_dicom(head):
        _require("pydicom", extra="dicom")
        from unspur.data.dicom import read_dicom

        levels, white = read_dicom(stream, _check_size, scale)
        picture = Image.fromarray(levels).convert("RGB")
        return Decoded(picture, picture.size, "DICOM", white)
    if _is_unusual_tiff(head, stream):
        from unspur.data.tiff import read_tiff

        samples = read_tiff(stream, _check_size)
        picture, white = shown(samples, scale)
        picture = _upright(_as_rgb(picture), samples.orientation)
        return Decoded(picture, picture.size, "TIFF", white)

    formats = _PILLOW_FORMATS
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head[:40]:
        _require("pillow_heif", extra="heic")
        _register_heif()
        formats = ("HEIF",)
    opened = Image.open(stream, formats=formats)
    width, height = opened.size
    _check_size(width, height)
    if at_least:
        opened.draft(None, (at_least, at_least))
    image: Image.Image = opened
    white = 0.0
    if is_deep(opened):
        image, white = to_eight_bits(opened, stream, scale)
    image.load()
    orientation = _orientation(opened)
    if orientation in _SIDEWAYS:
        width, height = height, width
    image = _upright(_as_rgb(image), orientation)
    image.info = {}
    kind = "JPEG" if opened.format == "MPO" else str(opened.format)
    return Decoded(image, (width, height), kind, white)


def _is_unusual_tiff(head: bytes, stream: BinaryIO) -> bool:
    if not head.startswith((b"II", b"MM")):
        return False
    from unspur.data.tiff import is_unusual

    return is_unusual(stream)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _require(module: str, *, extra: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"{extra.upper()} needs an extra: pip install 'unspur[{extra}]'")


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _orientation(opened: Image.Image) -> Any:
    """The EXIF orientation still to apply. Viewers show a picture whose EXIF block is damaged."""
    try:
        return opened.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError):
        return 1


def _upright(image: Image.Image, orientation: Any) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(rgba, mask=rgba)
        return white
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and profile:
        return _from_inks(image, profile)
    return image.convert("RGB")


def _from_inks(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        screen = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
    except ImageCms.PyCMSError:  # viewers ignore a profile that is damaged or not for inks
        converted = None
    return converted or image.convert("RGB")
