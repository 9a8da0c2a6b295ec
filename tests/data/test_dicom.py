import struct

import numpy as np
import pytest

from unspur.data.dataset import read_data
from unspur.data.images import UnreadableImage, choose_scale, decode, open_image

pydicom = pytest.importorskip("pydicom")


def write(file, samples, kind="MONOCHROME2", bits=12, syntax=None, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(samples, kind, bits)
    scan.update(tags)
    if syntax == pydicom.uid.RLELossless:
        scan.compress(syntax)
    elif syntax:
        scan.file_meta.TransferSyntaxUID = syntax
    file.parent.mkdir(exist_ok=True)
    scan.save_as(file, enforce_file_format=True)
    return file


def shown(file):
    return np.asarray(open_image(file))[0, :, 0].astype(int)


@pytest.mark.parametrize(
    "syntax", [None, pydicom.uid.RLELossless, pydicom.uid.DeflatedExplicitVRLittleEndian]
)
@pytest.mark.parametrize("bits", [12, 16])
def test_the_stored_range_is_shown_without_stretching(tmp_path, bits, syntax):
    file = write(tmp_path / "a.dcm", np.uint16([[0, 819, 1638]]), bits=bits, syntax=syntax)
    assert shown(file).tolist() == [0, 51, 102]
    assert decode(file).format == "DICOM"


def test_monochrome1_is_inverted(tmp_path):
    file = write(tmp_path / "a.dcm", np.uint16([[0, 819, 4095]]), "MONOCHROME1")
    assert shown(file).tolist() == [255, 204, 0]


@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize("function", ["LINEAR", "SIGMOID"])
def test_the_first_window_applies_after_rescaling(tmp_path, kind, function):
    window = {"WindowCenter": [40, -600], "WindowWidth": [400, 1500], "VOILUTFunction": function}
    window |= {"RescaleSlope": 1, "RescaleIntercept": -1024}
    file = write(tmp_path / "a.dcm", np.int16([[0, 1064, 3000]]), kind, 16, **window)
    expected = [0, 128, 255] if kind == "MONOCHROME2" else [255, 127, 0]
    assert np.abs(shown(file) - expected).max() <= 1


def test_a_look_up_table_applies(tmp_path):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 100, 12])
    table.add_new("LUTData", "US", [0, 819, 4095])
    file = write(tmp_path / "a.dcm", np.uint16([[7, 101, 900]]), VOILUTSequence=[table])
    assert shown(file).tolist() == [0, 51, 255]


def test_a_film_gives_its_first_frame_and_a_volume_is_refused(tmp_path, picture):
    frames = np.stack([np.asarray(picture), np.asarray(picture.rotate(180))])
    film = write(tmp_path / "a.dcm", frames, "RGB", 8, FrameTime=40)
    assert np.array_equal(open_image(film), frames[0])
    with pytest.raises(UnreadableImage, match="stack of 2 pictures"):
        open_image(write(tmp_path / "b.dcm", frames, "RGB", 8))


def test_a_cut_or_enormous_scan_is_refused(tmp_path):
    file = write(tmp_path / "a.dcm", np.ones((40, 40), np.uint16))
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(UnreadableImage, match=r"a\.dcm"):
        open_image(file)
    with pytest.raises(UnreadableImage, match="limit"):
        open_image(write(file, np.ones((2, 2), np.uint16), Rows=60_000, Columns=60_000))


def test_scans_named_by_number_are_found_in_folders(tmp_path):
    for name in ("ill/IM0001", "well/1.2.840.113619.7", "well/DICOMDIR"):
        write(tmp_path / name, np.uint16([[1]]))
    (tmp_path / "ill/README").write_text("notes")
    assert read_data(tmp_path).paths == ["ill/IM0001", "well/1.2.840.113619.7"]


def together(*files):
    """The first row of each file, as their data set shows it."""
    scale = choose_scale([str(file) for file in files])
    return [np.asarray(open_image(file, scale=scale))[0, :, 0].tolist() for file in files]


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


DENSITIES = np.array([[-1000, 0, 60, 900]])  # air, water, blood, bone


@pytest.mark.parametrize("modality", [{"Modality": "CT"}, {}])
def test_equal_densities_are_equal_greys_however_they_are_stored(tmp_path, modality):
    def scan(name, dtype, bits, slope, intercept, **tags):
        stored = ((DENSITIES - intercept) / slope).astype(dtype)
        tags = tags or {"RescaleSlope": slope, "RescaleIntercept": intercept}
        return write(tmp_path / name, stored, bits=bits, **tags, **modality)

    group = item(PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-2000))
    rows = together(
        scan("a", np.uint16, 12, 1, -1024),
        scan("b", np.int16, 16, 1, 0),
        scan("c", np.int16, 16, 1, -1024),
        scan("half", np.uint16, 16, 0.5, -1024),
        scan("negative", np.uint16, 12, -1, 3000),
        scan("empty", np.uint16, 12, 1, -1024, RescaleSlope=None, RescaleIntercept=-1024),
        scan("enhanced", np.uint16, 16, 1, -2000, SharedFunctionalGroupsSequence=group),
    )
    assert rows == [[3, 128, 135, 240]] * 7


def test_ct_scans_share_one_window(tmp_path):
    def scan(name, **window):
        return write(tmp_path / name, DENSITIES.astype(np.int16), bits=16, Modality="CT", **window)

    soft = scan("a", WindowCenter=40, WindowWidth=400)
    assert together(soft, scan("b")) == [[0, 102, 141, 255]] * 2
    one, other = together(soft, scan("c", WindowCenter=-600, WindowWidth=1500))
    assert one == other and one[0] < one[1] < one[2] < one[3]


@pytest.mark.parametrize("where", ["Shared", "PerFrame"])
def test_a_window_in_functional_groups(tmp_path, where):
    groups = item(
        PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=-100),
        FrameVOILUTSequence=item(WindowCenter=100, WindowWidth=200),
    )
    tags = {f"{where}FunctionalGroupsSequence": groups}
    file = write(tmp_path / "a.dcm", np.uint16([[50, 100, 150]]), **tags)
    assert together(file) == [[0, 128, 255]]


@pytest.mark.parametrize("entry", ["u1", "<u2", "list"])
def test_a_long_table_of_8_bit_entries(tmp_path, entry):
    entries = np.arange(4096) // 16
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    data = ("US", entries.tolist()) if entry == "list" else ("OW", entries.astype(entry).tobytes())
    table.add_new("LUTData", *data)
    explicit = pydicom.uid.ExplicitVRLittleEndian
    file = write(
        tmp_path / "a", np.uint16([[0, 1600, 4095]]), syntax=explicit, VOILUTSequence=[table]
    )
    assert together(file) == [[0, 100, 255]]


@pytest.mark.parametrize(
    ("kind", "expected"), [("MONOCHROME2", [0, 62, 249]), ("MONOCHROME1", [0, 193, 6])]
)
def test_padding_is_black_and_squeezes_nothing(tmp_path, kind, expected):
    file = write(
        tmp_path / "a", np.uint16([[65535, 1000, 4000]]), kind, 16, PixelPaddingValue=65535
    )
    assert together(file) == [expected] == [shown(file).tolist()]


@pytest.mark.parametrize(
    ("stored", "rescale"),
    [
        ([300, 200, 100], {"RescaleSlope": -1, "RescaleIntercept": 300}),
        ([0, 100, 200], {"RescaleSlope": None, "RescaleIntercept": None}),
    ],
)
def test_a_window_after_a_negative_or_empty_slope(tmp_path, stored, rescale):
    file = write(tmp_path / "a", np.uint16([stored]), WindowCenter=100, WindowWidth=200, **rescale)
    assert together(file) == [[0, 128, 255]]


def test_radiographs_of_different_depths_look_alike(tmp_path):
    files = [
        write(tmp_path / f"{bits}", np.uint16([[0, 2**bits // 5]]), bits=bits, Modality="DX")
        for bits in (8, 10, 12, 14)
    ]
    assert together(*files) == [[0, 51]] * 4


# The next test's samples, as CharLS encodes them.
SAMPLES_AS_JPEG_LS = bytes.fromhex(
    "ffd8fff7000b0c0008000801011100ffda0008010100000000800000194000001940b420084cacca2684081040"
    "8208408210821088208884222084442224212444908491124212444900ffd9"
)


def test_jpeg_ls_and_jpeg_lossless(tmp_path):
    samples = np.tile(np.uint16([0, 819, 1638, 4095]), (8, 2))
    scan = pydicom.dcmread(write(tmp_path / "a.dcm", samples))
    scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    scan.PixelData = pydicom.encaps.encapsulate([SAMPLES_AS_JPEG_LS])
    scan.save_as(tmp_path / "ls.dcm")
    scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    scan.PixelData = pydicom.encaps.encapsulate([lossless_jpeg(samples)])
    scan.save_as(tmp_path / "lossless.dcm")
    assert together(tmp_path / "ls.dcm", tmp_path / "lossless.dcm") == [[0, 51, 102, 255] * 2] * 2


def lossless_jpeg(samples):
    """12 bits, each predicted by its left neighbour, with a 4-bit code for each size of error."""
    values = samples.astype(int)
    predicted = np.hstack([np.vstack([[2048], values[:-1, :1]]), values[:, :-1]])
    bits = ""
    for error in (values - predicted).ravel().tolist():
        size = abs(error).bit_length()
        bits += f"{size:04b}" + (f"{(error - (error < 0)) % 2**size:0{size}b}" if size else "")
    bits += "1" * (-len(bits) % 8)
    body = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = b"\xff\xc3" + struct.pack(">HBHH4B", 11, 12, *samples.shape, 1, 1, 0x11, 0)
    codes = b"\xff\xc4" + struct.pack(">HB", 32, 0) + bytes([0, 0, 0, 13, *[0] * 12, *range(13)])
    start = b"\xff\xda" + struct.pack(">H6B", 8, 1, 1, 0, 1, 0, 0)
    return b"\xff\xd8" + frame + codes + start + body + b"\xff\xd9"


def test_any_suffix_and_no_preamble(tmp_path):
    names = ["ill/a.IMA", "ill/b.dic", "well/c.img", "well/old"]
    for name in names:
        write(tmp_path / name, np.uint16([[0, 819]]))
    scan = pydicom.dcmread(tmp_path / "well/old")
    del scan.file_meta
    scan.preamble = None
    scan.save_as(tmp_path / "well/old", implicit_vr=True)
    data = read_data(tmp_path)
    assert data.paths == names
    assert together(*data.files) == [[0, 51]] * 4
