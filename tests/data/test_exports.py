"""Data sets as the Hugging Face hub, Label Studio and Roboflow hand them out."""

import json

import pandas as pd
import pytest

from unspur.data.dataset import read_data
from unspur.errors import InputError


@pytest.mark.parametrize("above", [["data"], ["set/images"], ["data/north", "data/south"]])
def test_split_folders_with_metadata_below_the_top(tmp_path, make, above):
    make(tmp_path, "assets/banner.png")
    for folder in above:
        for split in ("train", "test"):
            make(tmp_path / folder / split, "1.png", "2.png")
            (tmp_path / folder / split / "metadata.csv").write_text(
                "file_name,label\n1.png,cat\n2.png,dog"
            )
    for split, labelled in [("train", True), ("test", True), ("test", False)]:
        data = read_data(tmp_path, split=split, labelled=labelled)
        assert data.paths == [f"{folder}/{split}/{n}.png" for folder in above for n in (1, 2)]
    assert read_data(tmp_path).labels == ["cat", "dog"] * len(above)


@pytest.mark.parametrize("above", ["data", "images", "pets/pets"])
def test_split_folders_of_classes_below_the_top(tmp_path, make, above):
    make(tmp_path / above, "train/cat/1.png", "train/dog/1.png", "val/dog/1.png")
    assert read_data(tmp_path).labels == ["cat", "dog"]
    assert read_data(tmp_path, split="test").paths == [f"{above}/val/dog/1.png"]


def test_one_table_above_split_folders_that_are_below_the_top(tmp_path, make):
    make(tmp_path, "data/train/1.png", "data/test/1.png")
    (tmp_path / "metadata.csv").write_text("file_name,label\ndata/train/1.png,a\ndata/test/1.png,b")
    assert read_data(tmp_path).labels == ["a"]
    assert read_data(tmp_path, split="test").labels == ["b"]


def test_splits_with_other_names_below_the_top_are_asked_about(tmp_path, make):
    make(tmp_path / "data", "train/cat/1.png", "holdout/cat/1.png")
    with pytest.raises(InputError, match="--splits"):
        read_data(tmp_path)
    data = read_data(tmp_path, split="test", splits="train=train,test=holdout")
    assert data.paths == ["data/holdout/cat/1.png"]


def full_export(folder, make, control, imported, kind="choices"):
    """Three tasks that came in as cats. The second was corrected, and the third not looked at."""
    tasks = []
    for name, chosen in {"a.png": "cat", "b.png": "dog", "c.png": None}.items():
        value = {kind: [chosen] if kind == "choices" else [["animal", chosen]]}
        result = [{"type": kind, "from_name": control, "value": value}]
        annotations = [{"result": result}] if chosen else []
        tasks.append({"data": {"image": name, imported: "cat"}, "annotations": annotations})
    file = make(folder, "a.png", "b.png", "c.png") / "export.json"
    file.write_text(json.dumps(tasks))
    return file


@pytest.mark.parametrize("kind", ["choices", "taxonomy"])
@pytest.mark.parametrize("control", ["choice", "label"])
@pytest.mark.parametrize("imported", ["label", "Labels", "choice"])
def test_a_choice_wins_over_an_imported_label(tmp_path, make, control, imported, kind):
    data = read_data(full_export(tmp_path, make, control, imported, kind), blank="skip")
    assert data.labels == ["cat", "dog"]
    assert data.columns[f"{imported} (imported)"].tolist() == ["cat", "cat"]


def test_a_control_with_a_name_of_its_own_is_asked_about(tmp_path, make):
    file = full_export(tmp_path, make, "animal", "label")
    with pytest.raises(InputError, match=r"'animal'.*--label-column"):
        read_data(file, blank="skip")
    assert read_data(file, blank="skip", label_column="animal").labels == ["cat", "dog"]


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_label_studio_s_flat_exports(tmp_path, make, suffix):
    file = make(tmp_path, "a.png", "b.png") / f"export.{suffix}"

    def read(**columns):
        table = pd.DataFrame({"image": ["a.png", "b.png"], "annotation_id": [1, 2], "annotator": 1})
        table = table.assign(label="cat", site="north", **columns)
        if suffix == "csv":
            table.to_csv(file, index=False)
        else:
            table.to_json(file, orient="records")
        return read_data(file)

    assert read().labels == ["cat", "cat"]
    for name in ("choice", "Choice"):
        assert read(**{name: ["cat", "dog"]}).labels == ["cat", "dog"]
    with pytest.raises(InputError, match=r"'label' or 'animal'.*--label-column"):
        read(animal=["cat", "dog"])


@pytest.fixture(params=["column", "folder"])
def roboflow(request, tmp_path, make):
    """A cat, a dog, and an image that nobody has labelled."""
    if request.param == "folder":
        return make(tmp_path, "train/cat/a.jpg", "train/dog/b.jpg", "train/Unlabeled/c.jpg")
    make(tmp_path / "train", "a.jpg", "b.jpg", "c.jpg")
    rows = ["filename, cat, Unlabeled, dog", "a.jpg, 1, 0, 0", "b.jpg, 0, 0, 1", "c.jpg, 0, 1, 0"]
    (tmp_path / "train/_classes.csv").write_text("\n".join(rows))
    return tmp_path


def test_unlabeled_is_no_class(roboflow, caplog):
    assert read_data(roboflow).labels == ["cat", "dog"]
    assert "Left out 1 images" in caplog.text
    assert read_data(roboflow, target="cat").labels == ["cat", "not cat"]
    assert len(read_data(roboflow, target="cat", blank="negative")) == 3
    assert len(read_data(roboflow, labelled=False)) == 3


def test_unlabeled_is_a_class_of_a_model_or_a_run_that_has_it(roboflow):
    classes = ["Unlabeled", "cat", "dog"]
    assert sorted(read_data(roboflow, known_names=lambda: classes).labels) == classes
    assert sorted(read_data(roboflow, classes=classes).labels) == classes
