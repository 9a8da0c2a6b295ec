"""The layouts of well-known data sets and labelling tools, and their relatives."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from unspur.data.dataset import read_data, training_classes
from unspur.data.reading import Reading
from unspur.errors import InputError


@pytest.fixture
def read(tmp_path, make):
    """Rows are separated by `` / ``. With no ``files``, each row gets an image and a path."""

    def read(text, files=None, name="table.csv", **options):
        lines = text.split(" / ")
        if files is None:
            files = " ".join(f"{i}.png" for i in range(1, len(lines)))
            lines = [f"{f'{i}.png' if i else 'path'},{line}" for i, line in enumerate(lines)]
        make(tmp_path, *files.split())
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return read_data(tmp_path / name, **options)

    return read


def found(data, root):
    return " ".join(Path(file).relative_to(root).as_posix() for file in data.files)


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("lesion_id,image_id,label / H1,I_1,a / H1,I_2,b", "part_1/I_1.jpg part_2/I_2.jpg"),
        ("id_code,label / 00c1,a / 1e10,b", "train_images/00c1.png train_images/1e10.png"),
        ("Image Index,label / 1.png,a / 2.png,b", "images_1/images/1.png images_2/images/2.png"),
        ("label,StudyInstanceUID / a,1.2.3 / b,1.2.4", "scans/1.2.3.dcm scans/1.2.4.dcm"),
        ("id,label / 7,a / 12,b", "img/0007.JPG img/0012.jpg"),
        ("path,label / x/1,a / y/1,b", "all/x/1.png all/y/1.png"),
        ("photo,label / a.dcm,a / b.dcm,b", "png/a.png png/b.png"),
        (
            "image,choice / /data/upload/1/0a1b2c3d-a.jpg,a / /data/local-files/?d=x/b%201.jpg,b",
            None,
        ),
    ],
)
def test_ids_find_their_images(read, tmp_path, make, text, files):
    if files is None:
        make(tmp_path, "img/a.jpg", "img/b 1.jpg")
    data = read(text, files or "")
    assert found(data, tmp_path) == (files or "img/a.jpg img/b 1.jpg")
    assert data.labels == ["a", "b"]


def test_paths_that_begin_with_the_table_s_folder(read, tmp_path):
    files = "Set-v1/train/p1/s1/a.jpg Set-v1/train/p2/s1/a.jpg"
    text = "Path,label / " + " / ".join(f"{file},a" for file in files.split())
    assert found(read(text, files, "Set-v1/train.csv"), tmp_path) == files


def test_an_ambiguous_id_is_refused_until_a_folder_is_named(read, tmp_path):
    text, files = "id,label / a,x / b,y", "images/a.png images/b.png masks/a.png"
    with pytest.raises(InputError, match=r"'a' may be 'images.a.png', 'masks.a.png'.*--images"):
        read(text, files)
    data = read(text, files, images=tmp_path / "images")
    assert found(data, tmp_path) == "images/a.png images/b.png"
    with pytest.raises(InputError, match="ambiguous"):  # another table may mean the others
        read(text, files, "other.csv", reading=data.reading.for_other_data())


def test_copies_and_other_splits_are_not_ambiguous(read, tmp_path, make):
    shutil.copytree(make(tmp_path / "train", "1.png", "2.png"), tmp_path / "train_images")
    for name in ("train", "test"):
        data = read("id,label / 1,x / 2,y", "test/1.png test/2.png", f"{name}.csv")
        assert found(data, tmp_path) == f"{name}/1.png {name}/2.png"


def test_a_missing_file_is_not_replaced_by_a_namesake(read, tmp_path):
    data = read("path,label / a.png,x / b.png,y", "a.png rejected/b.png")
    assert found(data, tmp_path) == "a.png b.png"


def test_images_from_another_computer(read, tmp_path):
    text, files = r"path,label / D:\x\cat\1.png,a / D:\x\dog\1.png,b", "i/cat/1.png i/dog/1.png"
    assert found(read(text, files, "t/a.csv", images=[tmp_path / "i"]), tmp_path) == files


@pytest.mark.parametrize(
    "text",
    [
        "MEL,NV,UNK / 0.0,1.0,0.0 / 1.0,0.0,0.0 / 0.0,1.0,0.0",
        " MEL, NV / 0, 1 / 1, 0 / 0, 1",
        "ruler,label_MEL,label_NV,age / 1,False,True,40 / 1,True,False,50 / 0,False,True,9",
        "MEL,NV / ,x / x, / ,x",
    ],
)
def test_one_hot_columns_are_named_classes(read, text):
    data = read(text)
    assert data.labels == ["NV", "MEL", "NV"]
    assert set(data.columns) <= {"ruler", "age"}


def test_one_hot_metadata_is_not_taken_for_the_labels(read):
    with pytest.raises(InputError, match="--label-column"):
        read("dx,male,female / a,1,0 / b,0,1")
    text = "a,b,male,female / 1,0,1,0 / 0,1,1,0 / 0,1,0,1"
    with pytest.raises(InputError, match="--label-column 'a,b'"):
        read(text)
    assert read(text, label_column="a,b").labels == ["a", "b", "b"]
    assert read(text, label_column="a").labels == ["1", "0", "0"]


@pytest.mark.parametrize(
    "cells",
    [
        ["scab|rust", "rust", "scab", "healthy"],
        ["scab rust", "rust", "scab", "healthy"],
        ["Scab; rust", "rust", "scab", ""],
        ['"rust, scab"', "rust", "scab", "healthy"],
        ['"{""choices"": [""scab"", ""rust""]}"', "rust", "scab", "healthy"],
        ["\"['scab', 'rust']\"", "['rust']", "['scab']", "[]"],
        ["['scab' 'rust']", "['rust']", "['scab']", "[]"],
    ],
)
def test_several_labels_in_a_cell(read, cells):
    text = " / ".join(["labels", *cells])
    with pytest.raises(InputError, match=r"several labels.*--target"):
        read(text)
    data = read(text.replace("labels", "Finding Labels"), target="scab")
    assert data.labels == ["scab", "not scab", "scab", "not scab"]
    assert training_classes(data) == ["not scab", "scab"]
    assert data.exclusive is None


def test_a_class_may_have_another_in_its_name(read):
    text = "label / dog / hot dog / sea lion"
    assert read(text).labels == ["dog", "hot dog", "sea lion"]
    with pytest.raises(InputError, match="--label-separator none or space"):
        read(text, target="dog")
    assert read(text, target="dog", label_separator="none").labels == ["dog", "not dog", "not dog"]
    assert len(read("label / ski / mask / ski mask / sea lion / tiger cat")) == 5
    text = "label / orange / juice / orange juice"
    assert len(read(text, known_names=lambda: ["orange juice"])) == 3


def test_a_column_for_each_finding(read, caplog):
    text = "Edema,Pleural Effusion / 1.0,1.0 / ,0.0 / -1.0, / 0.0,-1.0"
    with pytest.raises(InputError, match="--target 'Edema'"):
        read(text)
    data = read(text, target="edema")
    assert (data.paths, data.labels) == (["1.png", "2.png", "4.png"], ["Edema", *["not Edema"] * 2])
    assert "read as negative. --blank" in caplog.text and "left out. --uncertain" in caplog.text
    data = read(text, target="Edema", blank="skip", uncertain="positive")
    assert (data.paths, data.labels) == (
        ["1.png", "3.png", "4.png"],
        ["Edema", "Edema", "not Edema"],
    )
    assert read("Bald,Young / 1,-1 / -1,-1", target="Bald").labels == ["Bald", "not Bald"]
    with pytest.raises(InputError, match="no row has that label"):
        read(text, target="Oedema")


def test_a_row_for_each_finding(read):
    text = "image_id,class_name / a,mass / a,nodule / b,mass / b,mass"
    data = read(text, "a.png b.png", target="nodule")
    assert (data.paths, data.labels) == (["a", "b"], ["nodule", "not nodule"])


def test_lists_of_class_labels(tmp_path, make):
    datasets = pytest.importorskip("datasets")
    files = [str(make(tmp_path, name) / name) for name in ("a.png", "b.png")]
    kind = datasets.Sequence(datasets.ClassLabel(names=["tree", "road", "car"]))
    features = datasets.Features(path=datasets.Value("string"), labels=kind)
    for labels in ([[0, 2], [1]], [[1, 0, 1], [0, 1, 0]]):
        dataset = datasets.Dataset.from_dict({"path": files, "labels": labels}, features)
        data = read_data(dataset, target="car")
        assert (data.labels, data.order) == (["car", "not car"], ["tree", "road", "car"])


def test_label_studio_s_json(tmp_path, make):
    def task(name, *choices):
        result = [{"type": "choices", "from_name": "choice", "value": {"choices": choices}}]
        return {
            "id": 1,
            "data": {"image": name},
            "annotations": [{"result": result}] * bool(choices),
        }

    tasks = [task("a.png", "cat"), task("b.png", "dog"), task("c.png")]
    file = make(tmp_path, "a.png", "b.png", "c.png") / "export.json"
    file.write_text(json.dumps(tasks))
    with pytest.raises(InputError, match="--blank skip"):
        read_data(file)
    assert read_data(file, blank="skip").labels == ["cat", "dog"]


ROWS = pd.DataFrame(
    {"file_name": ["b1/a.png", "b1/b.png", "b2/c.png"], "label": ["007", "NA", "007"]}
)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_folder_s_metadata_has_the_labels(tmp_path, make, suffix):
    file = make(tmp_path, *ROWS["file_name"]) / f"metadata.{suffix}"
    {
        "csv": lambda: ROWS.to_csv(file, index=False),
        "jsonl": lambda: ROWS.to_json(file, orient="records", lines=True),
        "parquet": lambda: ROWS.to_parquet(file),
        "xlsx": lambda: ROWS.to_excel(file, startrow=2, index=False),
    }[suffix]()
    for source in (file, tmp_path):
        data = read_data(source)
        assert (data.paths, data.labels) == (list(ROWS["file_name"]), ["007", "NA", "007"])


def test_a_workbook_with_notes_and_a_sheet_for_each_split(tmp_path, make):
    with pd.ExcelWriter(make(tmp_path, *ROWS["file_name"]) / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="About")
        ROWS[:2].to_excel(book, sheet_name="Train", index=False)
        ROWS[2:].to_excel(book, sheet_name="Test", index=False)
    assert read_data(tmp_path / "a.xlsx").labels == ["007", "NA"]
    assert read_data(tmp_path / "a.xlsx", split="test").paths == ["b2/c.png"]


def test_a_table_in_each_split_folder(read, tmp_path):
    for split in ("train", "valid"):
        text = "filename, cat, dog / a.jpg, 1, 0 / b.jpg, 0, 1"
        read(text, f"{split}/a.jpg {split}/b.jpg", f"{split}/_classes.csv")
    data = read_data(tmp_path, split="test")
    assert (data.paths, data.labels) == (["valid/a.jpg", "valid/b.jpg"], ["cat", "dog"])


def test_metadata_above_split_folders(read, tmp_path):
    text = "file_name,label / train/1.png,a / train/2.png,b / test/1.png,a"
    read(text, "train/1.png train/2.png test/1.png", "metadata.csv", labelled=False)
    assert read_data(tmp_path).paths == ["train/1.png", "train/2.png"]


def test_metadata_without_labels_adds_columns_to_class_folders(read, tmp_path):
    text = "file_name,site,species / dog/1.png,B,canis / cat/1.png,A,felis"
    read(text, "cat/1.png cat/2.png dog/1.png", "metadata.csv", labelled=False)
    data = read_data(tmp_path)
    assert (data.labels, list(data.columns["site"])) == (["cat", "cat", "dog"], ["A", "", "B"])


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [("metadata.csv", "dx", "--label-column"), ("sheet.csv", "class", r"sheet\.csv.*other labels")],
)
def test_folders_are_not_classes_when_a_table_says_otherwise(read, tmp_path, name, column, message):
    text = f"path,{column} / may/1.png,a / may/2.png,b / june/1.png,a / june/2.png,b"
    read(text, "may/1.png may/2.png june/1.png june/2.png", name, labelled=False)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path)
    assert read_data(tmp_path, label_column="folder").labels == ["june", "june", "may", "may"]


@pytest.mark.parametrize(
    "text",
    [
        "Usage / Training / PrivateTest",
        "subset / train / test",
        "anything / TRAIN / val",
        "is_training_image / 1 / 0",
        "is_valid / False / True",
        "data_split / training / testing",
    ],
)
def test_splits_wherever_they_are_spelled(read, text):
    text = " / ".join(f"{a},{b}" for a, b in zip(["label", *"xx"], text.split(" / "), strict=True))
    assert read(text).paths == ["1.png"]
    assert read(text, split="test").paths == ["2.png"]


@pytest.mark.parametrize("column", ["split", "Partition", "set"])
@pytest.mark.parametrize("values", [("0", "2"), ("train", "holdout")])
def test_splits_that_cannot_be_named_are_asked_about(read, column, values):
    text = "label,{} / x,{} / x,{}".format(column, *values)
    splits = "train={},test={}".format(*values)
    with pytest.raises(InputError, match=f"--splits {splits}"):
        read(text)
    stored = json.dumps(read(text, splits=splits).reading.to_json(Path()))
    remembered = Reading.from_json(json.loads(stored), Path())
    assert read(text, split="test", reading=remembered).paths == ["2.png"]
    assert len(read(text, split_column="none")) == 2


def test_other_columns_are_not_splits(read):
    text = "label,dataset,fold,stage,vehicle / x,vienna,0,1,train / y,graz,1,2,bus"
    assert len(read(text)) == 2
    assert len(read("label,patient,original_split / x,train-0,train / y,val-0,test")) == 2


@pytest.mark.parametrize("names", [("train", "holdout"), ("train", "external"), ("fold0", "fold1")])
def test_split_folders_that_cannot_be_named(tmp_path, make, names):
    make(tmp_path, *(f"{name}/{label}/1.png" for name in names for label in ("cat", "dog")))
    with pytest.raises(InputError, match="--splits"):
        read_data(tmp_path)
    data = read_data(tmp_path, split="test", splits={"train": names[0], "test": names[1]})
    assert data.paths == [f"{names[1]}/cat/1.png", f"{names[1]}/dog/1.png"]


@pytest.mark.parametrize("layout", ["{label}/{split}", "seg_{split}/seg_{split}/{label}"])
def test_splits_inside_classes_or_doubled(tmp_path, make, layout):
    paths = [layout.format(label=c, split=s) + "/1.png" for s in ("train", "test") for c in "ab"]
    data = read_data(make(tmp_path, *paths))
    assert (data.paths, data.labels) == (paths[:2], ["a", "b"])


def test_spellings_of_one_class(read, tmp_path, make):
    text = "label / cow / Cow / cow / Sea  lion / sea_lion / sea_lion"
    assert read(text).labels == ["cow"] * 3 + ["sea_lion"] * 3
    assert read(text, known_names=lambda: ["cow", "Cow"]).labels[:3] == ["cow", "Cow", "cow"]
    assert read(text, classes=["COW", "sea lion"]).labels == ["COW"] * 3 + ["sea lion"] * 3
    assert read("label / 1.0 / 007", classes=["1", "7"]).labels == ["1", "007"]


def test_folders_keep_letters_apart(read, tmp_path):
    data = read("path,label / a/1.png,a / A/2.png,A", "a/1.png A/2.png")
    assert data.labels == ["a", "A"]


def test_a_run_folder_is_not_a_class(tmp_path, make):
    make(tmp_path, "cat/1.png", "run/thumbnails/1.jpg")
    (tmp_path / "run/run.json").write_text('{"format": 1, "parts": {}}')
    assert read_data(tmp_path).labels == ["cat"]


def test_a_categorical_column_gives_only_an_order(tmp_path, make):
    files = [str(make(tmp_path, name) / name) for name in ("a.png", "b.png", "c.png")]
    frame = pd.DataFrame({"path": files, "site": pd.Categorical(["cow", "Cow", "cow"])})
    with pytest.raises(InputError, match="no 'label' column"):
        read_data(frame)
    assert read_data(frame, label_column="site").labels == ["cow"] * 3


@pytest.mark.parametrize("column", ["holdout / 0 / 1", "train / True / False", "fold / tr / te"])
def test_flags_and_abbreviations_that_may_be_splits(read, column):
    name, train, test = column.split(" / ")
    text = f"label,{name} / x,{train} / x,{test}"
    with pytest.raises(InputError, match="--splits"):
        read(text)
    assert read(text, splits=f"train={train}").paths == ["1.png"]


def test_a_holdout_is_not_passed_over_for_val(read):
    with pytest.raises(InputError, match="--splits train=train,val=val,test=holdout"):
        read("label,split / x,train / x,val / x,holdout", split="test")


def test_splits_that_are_spelled_in_the_paths(read):
    text, files = "path,label / train/1.png,x / test/1.png,x", "train/1.png test/1.png"
    with pytest.raises(InputError, match="--splits train=train"):
        read(text, files)
    assert read(text, files, splits="train=train", split="test").paths == ["test/1.png"]
    assert len(read(text, files, "train.csv")) == len(read(text, files, split_column="none")) == 2
