import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unspur.data.dataset import read_data, training_classes
from unspur.data.images import UnreadableImage, open_image
from unspur.data.predictions import read_predictions
from unspur.errors import InputError
from unspur.files import cache_dir

PATHS = ["cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"]
LABELS = ["cat", "cat", "dog", "dog"]
X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def root(tmp_path, make, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make(tmp_path, *PATHS)


def same_pixels(data, root):
    return [open_image(f).tobytes() for f in data.files] == [
        open_image(root / path).tobytes() for path in PATHS
    ]


def test_one_image_or_a_list_of_them(root):
    assert read_data("cat/1.png", labelled=False).files == [str(root / "cat/1.png")]
    assert read_data([Path(path) for path in PATHS], labelled=False).paths == PATHS
    assert read_data(tuple(PATHS[:2]), labelled=False).paths == PATHS[:2]
    assert read_data((PATHS, LABELS)).labels == LABELS
    with pytest.raises(InputError, match="no labels"):
        read_data(PATHS)


def test_a_dataframe_becomes_text(root):
    frame = pd.DataFrame({"path": PATHS, "label": [0.0, 0.0, 1.0, 1.0], "Group": [1, None, 2, 2]})
    for source in (frame.set_axis([9, 9, 2, 1]), frame.set_index("path")):
        data = read_data(source)
        assert (data.paths, data.labels) == (PATHS, ["0", "0", "1", "1"])
        assert data.columns.to_dict("list") == {"group": ["1", "", "2", "2"]}
    with pytest.raises(InputError, match=r"several labels.*--target"):
        read_data(frame.assign(label=[["a", "b"]] * 4))


def test_parquet_with_paths_relative_to_itself(root):
    pd.DataFrame({"path": ["../" + path for path in PATHS], "label": LABELS}).to_parquet("cat/a.pq")
    data = read_data("cat/a.pq")
    assert (data.files, data.labels) == ([str(root / path) for path in PATHS], LABELS)


def test_embedded_images_are_written_once(root):
    images = [(root / path).read_bytes() for path in PATHS]
    pd.DataFrame({"jpg": images, "label": LABELS}).to_parquet("a.parquet")
    data = read_data("a.parquet")
    assert same_pixels(data, root)
    assert data.paths == ["0", "1", "2", "3"]
    assert list(data.columns) == []
    assert all(Path(file).is_relative_to(cache_dir()) for file in data.files)

    untouched = Path(data.files[0]).stat().st_ino
    Path(data.files[1]).write_bytes(b"damaged")
    assert same_pixels(read_data("a.parquet"), root)
    assert Path(data.files[0]).stat().st_ino == untouched


def test_pil_images_and_a_gap(root, picture):
    data = read_data([picture, None, picture.convert("CMYK")], labelled=False)
    assert open_image(data.files[0]).tobytes() == open_image(data.files[2]).tobytes()
    with pytest.raises(UnreadableImage):
        open_image(data.files[1])
    assert read_data(picture, labelled=False).files == data.files[:1]


def test_hugging_face(root):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        image=datasets.Image(), kind=datasets.ClassLabel(names=["dog", "cat"])
    )
    embedded = [{"bytes": (root / path).read_bytes(), "path": path} for path in PATHS]
    for images in (embedded, [str(root / path) for path in PATHS]):
        dataset = datasets.Dataset.from_dict({"image": images, "kind": [1, 1, 0, 0]}, features)
        data = read_data(dataset)
        assert data.labels == LABELS
        assert same_pixels(data, root)

    dataset = datasets.Dataset.from_dict({"image": embedded, "kind": [1, 1, 0, 0]}, features)
    parts = datasets.DatasetDict(train=dataset, validation=dataset.select([3, 0]))
    assert read_data(parts, split="test").labels == ["dog", "cat"]
    assert len(read_data(parts, split=None)) == 6

    dataset.to_parquet("hub.parquet")
    data = read_data("hub.parquet")
    assert (data.paths, data.labels) == (PATHS, LABELS)
    outputs = pd.DataFrame({"path": PATHS, "cat": -X[:, 0], "dog": X[:, 1]})[::-1]
    assert read_predictions(outputs, data, ["cat", "dog"])[:, 1].tolist() == X[:, 1].tolist()


def test_image_folder_and_a_subset_of_it(root):
    from torch.utils.data import Subset
    from torchvision.datasets import ImageFolder

    data = read_data(ImageFolder(root))
    assert (data.paths, data.labels, data.root) == (PATHS, LABELS, root)
    assert read_data(Subset(ImageFolder(root), [3, 0])).paths == ["dog/2.png", "cat/1.png"]


def test_arrays_of_embeddings(root):
    import torch

    np.savez("a.npz", features=X, y=[0, 0, 1, 1], site=np.array([b"a", b"b", b"a", b"b"]))
    tensors = torch.tensor(X, requires_grad=True).bfloat16(), torch.tensor([0, 0, 1, 1])
    for source in ((X, [0, 0, 1, 1]), (pd.DataFrame(X), pd.Series([0, 0, 1, 1])), tensors, "a.npz"):
        data = read_data(source)
        assert training_classes(data) == ["0", "1"]
        assert data.files == [""] * 4
        assert np.array_equal(data.embeddings, X)
    assert data.columns.to_dict("list") == {"site": list("abab")}
    assert read_data(X, labelled=False).labels is None


def test_embeddings_beside_a_table_need_no_images(root):
    frame = pd.DataFrame({"path": ["gone/" + path for path in PATHS], "label": LABELS})
    np.savez("a.npz", x=X[::-1], path=np.array(frame["path"][::-1], dtype=str))
    np.save("a.npy", X)
    for embeddings in (X, "a.npy", "a.npz"):
        data = read_data(frame, embeddings=embeddings)
        assert np.array_equal(data.embeddings, X)
        assert data.files == [""] * 4
    assert len(read_data(frame[["label"]], embeddings=X)) == 4
    with pytest.raises(InputError, match="lacks 4 of the images"):
        read_data(root, embeddings="a.npz")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((X, LABELS[:3]), "3 labels for 4 rows"),
        ((np.where(X == 4, np.nan, X), LABELS), "1 embeddings hold NaN"),
        ((np.zeros((4, 8, 8, 3)), LABELS), "one vector per row"),
        ([], "empty"),
        ({"a": 1}, "from a dict"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(InputError, match=message):
        read_data(source)


def test_object_arrays_are_never_unpickled(root):
    np.savez("a.npz", x=X, label=np.array(LABELS, dtype=object))
    with pytest.raises(InputError, match="pickles are never loaded"):
        read_data("a.npz")


def test_take_keeps_everything_aligned(root):
    data = read_data(pd.DataFrame({"path": PATHS, "label": LABELS, "n": range(4)}), embeddings=X)
    assert read_data(data) is data
    for rows in ([1, 3], np.array([False, True, False, True]), slice(1, None, 2)):
        part = data.take(rows)
        assert (part.paths, part.files, part.labels) == (
            PATHS[1::2],
            data.files[1::2],
            LABELS[1::2],
        )
        assert part.columns["n"].to_dict() == {0: "1", 1: "3"}
        assert np.array_equal(part.embeddings, X[1::2])
    assert len(data.take([])) == 0


def test_reading_imports_nothing_heavy(root):
    code = (
        "import sys, unspur.data.names; assert 'numpy' not in sys.modules;"
        "import unspur.data.dataset, unspur.data.predictions; assert 'pandas' not in sys.modules;"
        "unspur.data.dataset.read_data('.');"
        "print(sorted({'torch', 'datasets', 'pydicom', 'pillow_heif'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
