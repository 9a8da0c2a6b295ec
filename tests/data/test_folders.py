import pytest

from unspur.data.dataset import read_data, training_classes
from unspur.errors import InputError


def test_clutter_is_never_an_image_or_a_class(tmp_path, make):
    make(tmp_path, "cat/1.jpg", "dog/1.jpg", ".DS_Store", "cat/._1.jpg", "cat/Thumbs.db")
    make(tmp_path, "__MACOSX/cat/1.jpg", ".ipynb_checkpoints/1.jpg", "dog/.ipynb_checkpoints/1.jpg")
    make(tmp_path, "notes/readme.txt")
    data = read_data(tmp_path)
    assert (data.paths, data.labels) == (["cat/1.jpg", "dog/1.jpg"], ["cat", "dog"])
    assert data.files == [str(tmp_path / path) for path in data.paths]


def test_nesting_links_spaces_and_other_scripts(tmp_path, make):
    root = make(tmp_path / "my data", "sea lion/2021/a b.JPG", "猫/写真.webp", "cafe\u0301/1.tif")
    make(tmp_path / "elsewhere", "dogs/1.png", "one.png")
    (root / "dog").symlink_to(tmp_path / "elsewhere/dogs")
    (root / "猫/link.png").symlink_to(tmp_path / "elsewhere/one.png")
    (root / "猫/broken.png").symlink_to(tmp_path / "gone.png")
    (root / "猫/back").symlink_to(root)
    (root / "猫/further").symlink_to(tmp_path)
    (root / "猫/itself").symlink_to("itself")
    data = read_data(root)
    assert data.labels == ["caf\xe9", "dog", "sea lion", "猫", "猫", "猫"]
    assert data.paths[3:] == ["猫/broken.png", "猫/link.png", "猫/写真.webp"]


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "valid", "seg_test")])
def test_splits_are_not_classes(tmp_path, make, names):
    make(tmp_path, *(f"{name}/{label}/1.png" for name in names for label in ("cat", "dog")))
    make(tmp_path, "figures/plot.png")
    for split, name in zip(("train", "val", "test"), names, strict=True):
        data = read_data(tmp_path, split=split)
        assert data.paths == [f"{name}/cat/1.png", f"{name}/dog/1.png"]
        assert data.labels == ["cat", "dog"]
    assert read_data(tmp_path, split=None).labels == ["cat", "dog"] * 3


def test_val_stands_in_for_test_and_nothing_else_stands_in(tmp_path, make):
    make(tmp_path / "a", "train/cat/1.png", "val/cat/2.png")
    assert read_data(tmp_path / "a", split="test").paths == ["val/cat/2.png"]
    make(tmp_path / "b", "train/cat/1.png", "test/2.png")
    assert read_data(tmp_path / "b", split="test", labelled=False).paths == ["test/2.png"]
    with pytest.raises(InputError, match="no single val split"):
        read_data(tmp_path / "b", split="val")
    with pytest.raises(InputError, match="no single test split"):
        read_data(make(tmp_path / "c", "train/cat/1.png"), split="test")


@pytest.mark.parametrize(
    "classes", [["car", "train"], ["freight_train", "steam_train"], ["blood_test", "car", "train"]]
)
def test_a_class_may_be_called_train(tmp_path, make, classes):
    make(tmp_path, *(f"{name}/{i}.png" for name in classes for i in range(2)))
    assert training_classes(read_data(tmp_path)) == classes


def test_a_flat_folder_has_no_labels(tmp_path, make):
    data = read_data(make(tmp_path, "b.png", "a.png"), labelled=False)
    assert (data.paths, data.labels) == (["a.png", "b.png"], None)
    with pytest.raises(InputError, match="no class folders"):
        read_data(tmp_path)


def test_loose_images_are_left_out_aloud(tmp_path, make, caplog):
    assert read_data(make(tmp_path, "cat/1.png", "preview.png")).paths == ["cat/1.png"]
    assert "preview.png" in caplog.text


def test_pictures_in_other_formats_are_left_out_aloud(tmp_path, make, caplog):
    make(tmp_path, "cat/1.png", "cat/2.SVG", "cat/3.nii.gz", "cat/1.txt")
    assert read_data(tmp_path).paths == ["cat/1.png"]
    assert "2 pictures" in caplog.text and "2.SVG" in caplog.text


def test_an_empty_or_missing_folder(tmp_path):
    (tmp_path / "labels.csv").touch()
    with pytest.raises(InputError, match=r"no images.*labels\.csv"):
        read_data(tmp_path)
    for source in (tmp_path / "gone", "x" * 5000, ""):
        with pytest.raises(InputError, match="path"):
            read_data(source)
