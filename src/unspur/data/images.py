"""The one place that opens images: for the encoder, the thumbnails and the augmentations alike."""

import io
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from unspur.data.depth import full_scale, to_bytes
from unspur.errors import InputError
from unspur.files import StrPath

MAX_PIXELS = 120_000_000

# Append only: the cached "format" measurement is an index into this.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "HEIF", "DICOM")

_PILLOW_FORMATS = FORMATS[: FORMATS.index("HEIF")]  # never EPS, which Pillow hands to Ghostscript
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEAD_BYTES = 132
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

# Pillow warns a little below MAX_PIXELS, which is checked here for every file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(InputError):
    """One file that cannot be shown. ``reason`` says why, without the file's name."""

    def __init__(self, file: StrPath, reason: str) -> None:
        super().__init__(file, reason)  # so that it survives the trip back from a worker process
        self.file, self.reason = str(file), reason

    def __str__(self) -> str:
        return f"Cannot read {self.file!r}: {self.reason}."


@dataclass(frozen=True)
class Decoded:
    """An upright RGB picture, with the upright size and the format of the file it came from."""

    image: Image.Image
    size: tuple[int, int]
    format: str
    guessed_white: float = 0.0
    """The value taken for white in a deep file that does not state its range; else 0."""


def open_image(file: StrPath, *, at_least: int | None = None) -> Image.Image:
    """The whole picture as a viewer shows it: upright, 8-bit RGB, on white, with no metadata.

    With ``at_least``, a large JPEG is decoded at a half, a quarter or an eighth of its size,
    as long as both sides keep that many pixels. Raises `UnreadableImage`.
    """
    return decode(file, at_least=at_least).image


def thumbnail(file: StrPath, size: int) -> bytes:
    """A JPEG of the whole picture, at most ``size`` pixels a side, with no metadata."""
    image = open_image(file, at_least=size)
    image.thumbnail((size, size))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def decode(file: StrPath, *, at_least: int | None = None) -> Decoded:
    """`open_image`, with what the measurements need to know about the original."""
    path = Path(file)
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        with path.open("rb") as stream:
            return _decode(stream, at_least)
    except UnidentifiedImageError:
        reason = "it is not an image in a known format"
    except Image.DecompressionBombError:
        reason = f"it is past the limit of {MAX_PIXELS:,} pixels; scale it down"
    except MemoryError:
        reason = "there is not enough memory to decode it; scale it down"
    except Exception as error:  # decoders raise many kinds of error on damaged files
        reason = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
    raise UnreadableImage(file, reason or "it is damaged")


def is_dicom(head: bytes) -> bool:
    """Whether a file that starts with these bytes (132 or more) is DICOM."""
    return head[128:_HEAD_BYTES] == b"DICM"


def _decode(stream: BinaryIO, at_least: int | None) -> Decoded:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    if not head:
        raise ValueError("the file is empty")
    if is_dicom(head):
        _require("pydicom", extra="dicom")
        from unspur.data.dicom import read_dicom

        shown, white = read_dicom(stream, _check_size)
        picture = Image.fromarray(shown).convert("RGB")
        return Decoded(picture, picture.size, "DICOM", white)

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
    image, white = _load(opened, stream)
    if (orientation := _orientation(opened)) in (5, 6, 7, 8):
        width, height = height, width
    image = _as_rgb(image)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
    image.info = {}
    kind = "JPEG" if opened.format == "MPO" else str(opened.format)
    return Decoded(image, (width, height), kind, white)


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


def _load(opened: ImageFile.ImageFile, stream: BinaryIO) -> tuple[Image.Image, float]:
    """The first frame with at most 8 bits a sample, and `Decoded.guessed_white`."""
    deep_colour = opened.mode == "RGB" and any(";16" in _raw_mode(tile) for tile in opened.tile)
    opened.load()
    if opened.mode in ("I", "F") or opened.mode.startswith("I;16"):
        samples = np.nan_to_num(np.asarray(opened), posinf=0, neginf=0)
        if opened.format == "PPM" and opened.mode != "F":  # Pillow applies the stated maximum
            return Image.fromarray(to_bytes(samples, 0, 2**16 - 1)), 0.0
        grey = to_bytes(samples, 0, white := full_scale(samples))
        white_is_zero = opened.format == "TIFF" and (
            opened.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
        )
        return Image.fromarray(255 - grey if white_is_zero else grey), white
    if deep_colour and (high := np.asarray(opened)).max() < 16:
        # Pillow keeps the high byte of 16-bit colour, which is near black when 12 bits are used.
        samples = high.astype(np.uint16) << 8 | _low_bytes(stream)
        white = full_scale(samples)
        return Image.fromarray(to_bytes(samples, 0, white)), white
    return opened, 2.0**16 - 1 if deep_colour else 0.0


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _low_bytes(stream: BinaryIO) -> np.ndarray:
    """Decode 16-bit colour again in the opposite byte order, which yields the other byte."""

    def swapped(tile: Any) -> Any:
        mode = _raw_mode(tile)
        mode = mode[:-1] + ("L" if mode.endswith("B") else "B")
        return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)

    stream.seek(0)
    again = Image.open(stream, formats=_PILLOW_FORMATS)
    again.tile = [swapped(tile) for tile in again.tile]
    return np.asarray(again)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(rgba, mask=rgba)
        return white
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        return _from_inks(image, profile)
    return image.convert("RGB")


def _from_inks(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        screen = ImageCms.createProfile("sRGB")
        shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
    except ImageCms.PyCMSError:  # viewers ignore a profile that is damaged or not for inks
        shown = None
    return shown or image.convert("RGB")
