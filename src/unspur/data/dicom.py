"""DICOM pixels as a viewer shows them. Needs the ``dicom`` extra."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import pixels

from unspur.data.depth import full_scale, to_bytes


def read_dicom(
    stream: BinaryIO, check_size: Callable[[int, int], None]
) -> tuple[np.ndarray, float]:
    """The first frame as uint8, (height, width) or (height, width, 3), and the guess at white or 0.

    ``check_size(width, height)`` is called before any pixel is decoded.
    """
    header = pydicom.dcmread(stream, stop_before_pixels=True)
    if "Rows" not in header:
        raise ValueError("this DICOM file holds no picture")
    check_size(header.Columns, header.Rows)
    stream.seek(0)
    if header.file_meta.TransferSyntaxUID.is_deflated:  # cannot be read a frame at a time
        stored = pixels.pixel_array(pydicom.dcmread(stream), index=0)
    else:
        stored = pixels.pixel_array(stream, index=0)

    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, header)[..., :3]
        return to_bytes(colours, 0, full_scale(colours)), 0.0
    shown, guess = _windowed(stored, header) if stored.ndim == 2 else None, 0.0
    if shown is None:
        # Trust BitsStored unless it merely repeats the size of a 16-bit container.
        bits, signed = header.get("BitsStored", 16), header.get("PixelRepresentation", 0)
        guess = full_scale(stored) if bits >= 16 else 0.0
        white = guess or 2.0 ** (bits - signed) - 1
        shown = to_bytes(stored, -white if signed else 0, white)
    return 255 - shown if header.PhotometricInterpretation == "MONOCHROME1" else shown, guess


def _windowed(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray | None:
    """Grey through the file's own look-up table or window, if it has one."""
    if header.get("VOILUTSequence"):
        values = np.rint(pixels.apply_modality_lut(stored, header)).astype(np.int32)
        bits = header.VOILUTSequence[0].LUTDescriptor[2]
        return to_bytes(pixels.apply_voi(values, header), 0, 2**bits - 1)
    if header.get("WindowCenter") is not None and header.get("WindowWidth"):
        black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), header)
        values = pixels.apply_modality_lut(stored, header)
        return to_bytes(pixels.apply_windowing(values, header), black, white)
    return None
