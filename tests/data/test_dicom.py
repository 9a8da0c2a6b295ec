import numpy as np
import pytest

from unspur.data.dataset import read_data
from unspur.data.images import UnreadableImage, decode, open_image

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


def test_colour_and_several_frames(tmp_path, picture):
    frames = np.stack([np.asarray(picture), np.asarray(picture.rotate(180))])
    assert np.array_equal(open_image(write(tmp_path / "a.dcm", frames, "RGB", 8)), frames[0])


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
