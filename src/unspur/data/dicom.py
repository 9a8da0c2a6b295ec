"""DICOM pixels as a viewer shows them. Needs the ``dicom`` extra.

The steps are those of the standard (PS3.3, C.11): stored values, through the rescale or modality
table to values with a meaning, then through a window or a look-up table to grey.
"""

from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydicom
from pydicom import pixels, uid
from pydicom.multival import MultiValue

from unspur.data.scale import (
    CT_WINDOW,
    Extent,
    Kind,
    PixelScale,
    Window,
    guess_white,
    measure_extent,
)

SizeCheck = Callable[[int, int], None]

# Their values have no unit, so the detector's own range makes two makers' pictures comparable.
_PROJECTIONS = ("CR", "DX", "MG", "XA", "RF", "PX", "IO", "RG", "US")
# Their values fill little of the range that the file states.
_QUANTITATIVE = ("MR", "PT", "NM")
# A film is shown by its first frame. No one slice stands for a volume.
_TIMING_TAGS = ("FrameTime", "FrameTimeVector", "CineRate")


def read_dicom(
    stream: BinaryIO, check_size: SizeCheck, scale: PixelScale | None
) -> tuple[np.ndarray, float]:
    """The first frame as uint8, (height, width) or (height, width, 3), and the guess at white or 0.

    ``check_size(width, height)`` is called before any pixel is decoded.
    """
    header = _header(stream, check_size)
    stored = _first_frame(stream, header)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, header)[..., :3]
        return Window(0, guess_white(colours)).apply(colours), 0.0
    padding = _padding(stored, header)
    shown, guess = _levels(stored, padding, header, scale)
    inverse = header.get("PresentationLUTShape") == "INVERSE"
    if inverse or header.PhotometricInterpretation == "MONOCHROME1":
        shown = 255 - shown
    shown[padding] = 0
    return shown, guess


def dicom_extent(stream: BinaryIO, check_size: SizeCheck) -> Extent | None:
    """What the file adds to its data set's range; None if it is shown by its own tags alone."""
    header = _header(stream, check_size)
    if header.PhotometricInterpretation == "PALETTE COLOR" or _voi_table(header):
        return None
    kind = _kind(header)
    window = _own_window(header)
    if window:
        return Extent(kind, window.black, window.white, window) if kind == "ct" else None
    if _spans_its_bits(header):
        return None
    stored = _first_frame(stream, header)
    values = np.where(_padding(stored, header), np.nan, _values(stored, header))
    extent = measure_extent(kind, values)
    bits = header.get("BitsStored", 16)
    counts = kind == "integer" and not header.get("PixelRepresentation") and _is_unscaled(header)
    if counts and bits < 16 and header.get("Modality") not in _QUANTITATIVE:
        return Extent(kind, 0, 2.0**bits - 1)
    return extent


def _header(stream: BinaryIO, check_size: SizeCheck) -> pydicom.Dataset:
    header = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise ValueError("this DICOM file holds no picture")
    frames = int(_number(header, "NumberOfFrames") or 1)
    is_film = any(tag in header for tag in _TIMING_TAGS)
    if frames > 1 and not is_film:
        raise ValueError(
            f"it is a stack of {frames} pictures; save the one to use, or a projection, as its "
            "own file"
        )
    check_size(header.Columns, header.Rows)
    return header


def _first_frame(stream: BinaryIO, header: Any) -> np.ndarray:
    stream.seek(0)
    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax and syntax.is_compressed and not pixels.get_decoder(syntax).is_available:
        raise ValueError(f"{syntax.name} needs a decoder: pip install 'unspur[dicom]'")
    if syntax and header.preamble and not syntax.is_deflated:
        return pixels.pixel_array(stream, index=0)
    whole = pydicom.dcmread(stream, force=True)  # these cannot be read a frame at a time
    whole.file_meta.TransferSyntaxUID = syntax or uid.ImplicitVRLittleEndian
    return pixels.pixel_array(whole, index=0)


def _levels(
    stored: np.ndarray, padding: np.ndarray, header: pydicom.Dataset, scale: PixelScale | None
) -> tuple[np.ndarray, float]:
    if table := _voi_table(header):
        entries, bits = _look_up(_values(stored, header), table, header)
        return Window(0, 2.0**bits - 1).apply(entries), 0.0

    kind = _kind(header)
    own = _own_window(header)
    shared = scale.windows.get(kind) if scale else None
    if scale and kind == "ct":
        window: Window | None = shared or own or CT_WINDOW  # equal density, equal grey
    else:
        window = own if _spans_its_bits(header) else own or shared
    if window:
        return window.apply(_values(stored, header)), 0.0

    # Trust BitsStored unless it merely repeats the size of a 16-bit container.
    bits = header.get("BitsStored", 16)
    is_signed = bool(header.get("PixelRepresentation"))
    value_bits = bits - 1 if is_signed else bits
    guess = guess_white(np.where(padding, 0, stored)) if bits >= 16 else 0.0
    white = guess or 2.0**value_bits - 1
    black = -white if is_signed else 0
    shown = Window(black, white).apply(stored)
    if _rescale(header).slope < 0:
        shown = 255 - shown
    return shown, guess


def _kind(header: pydicom.Dataset) -> Kind:
    is_ct = header.get("Modality") == "CT" or _transform(header).get("RescaleType") == "HU"
    if is_ct and not _spans_its_bits(header):  # a screen capture of a scan holds no densities
        return "ct"
    is_whole = "BitsStored" in header and _rescale(header).slope.is_integer()
    return "integer" if is_whole else "float"


def _spans_its_bits(header: pydicom.Dataset) -> bool:
    """Whether the range that the file states is the one to show."""
    bits = header.get("BitsStored", 16)
    is_projection = header.get("Modality") in _PROJECTIONS
    return _is_unscaled(header) and (bits <= 8 or (bits < 16 and is_projection))


def _group(header: pydicom.Dataset, sequence: str) -> pydicom.Dataset:
    """Where the first frame's tags are: enhanced files keep them in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        frames = header.get(groups)
        items = frames[0].get(sequence) if frames else None
        if items:
            return items[0]
    return header


def _transform(header: pydicom.Dataset) -> pydicom.Dataset:
    return _group(header, "PixelValueTransformationSequence")


def _number(tags: pydicom.Dataset, name: str) -> float | None:
    """A tag's first value; None if it is absent, empty or not a number."""
    try:
        value = tags.get(name)
        return float(value[0] if isinstance(value, MultiValue) else value)
    except (TypeError, ValueError, IndexError):
        return None


class _Rescale(NamedTuple):
    slope: float
    intercept: float


def _rescale(header: pydicom.Dataset) -> _Rescale:
    tags = _transform(header)
    return _Rescale(_number(tags, "RescaleSlope") or 1.0, _number(tags, "RescaleIntercept") or 0.0)


def _is_unscaled(header: pydicom.Dataset) -> bool:
    return _rescale(header) == (1, 0) and not header.get("ModalityLUTSequence")


def _values(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    if tables := header.get("ModalityLUTSequence"):
        entries, _ = _look_up(stored, tables[0], header)
        return entries
    slope, intercept = _rescale(header)
    return stored.astype(np.float32) * slope + intercept


def _voi_table(header: pydicom.Dataset) -> pydicom.Dataset | None:
    tables = _group(header, "FrameVOILUTSequence").get("VOILUTSequence")
    if tables and tables[0].get("LUTData") and header.get("SamplesPerPixel", 1) == 1:
        return tables[0]
    return None


def _own_window(header: pydicom.Dataset) -> Window | None:
    tags = _group(header, "FrameVOILUTSequence")
    centre = _number(tags, "WindowCenter")
    width = _number(tags, "WindowWidth")
    if centre is None or not width or width < 0 or header.get("SamplesPerPixel", 1) > 1:
        return None
    function = tags.get("VOILUTFunction") or "LINEAR"
    span = width - 1 if function == "LINEAR" and width > 1 else width
    black = centre - width / 2
    return Window(black, black + span, sigmoid=function == "SIGMOID")


def _look_up(values: np.ndarray, table: pydicom.Dataset, header: Any) -> tuple[np.ndarray, int]:
    """The table's entry for each value, and how many bits its entries use."""
    count, first, bits = table.LUTDescriptor
    count = count % 2**16 or 2**16  # the standard writes 65536 as 0
    data = table.LUTData
    if isinstance(data, bytes):  # 8-bit entries take one byte or two, by the writer
        _, is_little_endian = header.original_encoding
        two_bytes = ">u2" if is_little_endian is False else "<u2"
        entries = np.frombuffer(data, "u1" if len(data) < 2 * count else two_bytes)[:count]
    else:
        entries = np.array(data, np.uint16, ndmin=1)
    if first >= 2**15 and (header.get("PixelRepresentation") or _rescale(header).intercept < 0):
        first -= 2**16  # a signed value that was written as unsigned
    at = np.clip(np.rint(values.astype(np.float64)) - first, 0, len(entries) - 1).astype(np.intp)
    used = int(entries.max()).bit_length()
    if used > bits or used <= bits - 4:  # the stated number cannot be right
        bits = max(used, 8)
    return entries[at], bits


def _padding(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """Which stored values only fill the picture out to a rectangle."""

    def read(name: str) -> int | None:
        value = header.get(name)
        if isinstance(value, bytes):
            value = int.from_bytes(value, "little")
        if not isinstance(value, int):
            return None
        if stored.dtype.itemsize != 2:
            return value
        return int(np.uint16(value % 2**16).astype(stored.dtype))  # writers mix up the sign

    value = read("PixelPaddingValue")
    limit = read("PixelPaddingRangeLimit")
    if value is None or stored.ndim > 2:
        return np.zeros(stored.shape, bool)
    low, high = sorted((value, value if limit is None else limit))
    return (stored >= low) & (stored <= high)
