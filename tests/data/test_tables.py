import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unspur.data.dataset import read_data, training_classes
from unspur.data.tables import open_table, write_csv
from unspur.errors import InputError

CLEAN = "path,label,age\nimg/a.png,NA,3.5\nimg/b c.png,007,4\nimg/é.png,None,\n"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.fixture
def read(tmp_path, make):
    make(tmp_path, "img/a.png", "img/b c.png", "img/é.png")

    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("3.5", "3,5"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", '"Path", "LABEL"'),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("None,\n", "None"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("img/", "./img/../img//"),
        CLEAN.replace("é", "e\u0301"),
        "Scans, spring\n# path and label, by site\n\n" + CLEAN + "# end\n",
        CLEAN.replace("img/b", "\ufeffpath,label,age\nimg/b"),
        "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines(keepends=True))),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, tmp_path, text):
    data = read(text)
    assert data.files == [str(tmp_path / "img" / name) for name in ("a.png", "b c.png", "é.png")]
    assert data.labels == ["NA", "007", "None"]
    assert data.columns.to_dict("list") == {"age": ["3.5", "4", ""]}


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "a.csv.gz").labels == ["NA", "007", "None"]


def test_paths_keep_their_spelling_and_a_missing_file_stays_a_row(read, tmp_path):
    paths = [".\\img\\a.png", "gone.png", str(tmp_path / "img/a.png")]
    data = read("path\n" + "\n".join(paths), labelled=False)
    assert data.paths == paths
    assert data.files[0] == data.files[2]


def test_other_column_names(read):
    text = CLEAN.replace("path,label", "filename,class")
    with pytest.raises(InputError, match=r"'filename', 'class', 'age'.*--label-column"):
        read(text)
    with pytest.raises(InputError, match=r"'filename', 'class', 'age'.*--path-column"):
        read(text, path_column="name")
    assert read(text, path_column="filename", label_column="class").labels[0] == "NA"


def test_a_split_column_keeps_test_rows_out_of_training(read):
    text = "path,label,Split\nimg/a.png,x,train\nimg/b c.png,y,Test\nimg/é.png,,holdout\n"
    assert read(text).paths == ["img/a.png"]
    assert read(text, split="test", embeddings=np.eye(3)).embeddings.tolist() == [[0, 1, 0]]
    assert len(read(text, labelled=False)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN.replace("007", "dog, small"), "Line 3 .* 4 cells"),
        (CLEAN.replace("007", '"dog'), "Line 3 .* stray double quote"),
        (CLEAN + "\nTotal,,7.5\n", r"no label on line 6 \('Total'\)"),
        (CLEAN + ",cat,1\n", "no usable path on line 5"),
        (CLEAN + "./img/a.png,cat,1\n", r"'img/a.png' the labels 'NA' and 'cat' \(lines 2, 5\)"),
        (CLEAN.replace("age", "label"), "2 columns named 'label'"),
        (CLEAN.replace("img/", "https://example.org/"), "URLs"),
        (CLEAN.replace("img/", "C:\\scans\\"), "another computer"),
        (CLEAN.replace("img/", "other/"), "read relative to"),
    ],
)
def test_the_message_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_paths_relative_to_the_current_folder_are_explained(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels").mkdir()
    with pytest.raises(InputError, match="relative to the current folder"):
        read(CLEAN, "labels/table.csv")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xlsx", "workbook"), ("a.jsonl", "object for each"), ("a.parquet", "Parquet")],
)
def test_other_or_damaged_formats(read, name, message):
    with pytest.raises(InputError, match=message):
        read(b"PK\3\4", name)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("cat cat", "only one class, 'cat'"),
        ("cat cat dog", "only one image: 'dog'"),
        ("cat cat dog dog cat;dog", "several labels: 'cat;dog'"),
        ("cat cat cat|bed cat|bed", "--target 'cat'"),
        ("cat " + "x" * 201, "limited to 200"),
    ],
)
def test_labels_that_nothing_can_be_learned_from(read, labels, message):
    rows = [f"img/{i or 'a'}.png,{label}\n" for i, label in enumerate(labels.split())]
    with pytest.raises(InputError, match=message):
        training_classes(read("path,label\n" + "".join(rows)))


def written(folder, frame):
    write_csv(frame, folder / "out.csv")
    with (folder / "out.csv").open(encoding="utf-8", newline="") as text:
        return list(csv.reader(text))


@pytest.mark.parametrize(
    "text", ["=1+1", "+SUM(A1)", "-2+3", "@SUM(1)", "\t=1", "-cmd|' /C calc'!A0.jpg", "=a.png"]
)
def test_formulas_are_written_as_text(tmp_path, text):
    assert written(tmp_path, pd.DataFrame({text: [text]})) == [["'" + text]] * 2


@pytest.mark.parametrize(
    "text", ["-1", "+", "--", "+ve", "-1.5e-3", "-xY_9.jpg", "-1/a (2).png", "@2x/a.png", "'tis"]
)
def test_ordinary_names_and_paths_are_written_unchanged(tmp_path, text):
    assert written(tmp_path, pd.DataFrame({text: [text]})) == [[text]] * 2


def test_numbers_booleans_gaps_and_repeated_names(tmp_path):
    frame = pd.DataFrame([["a", True, -0.5, 1], [None, False, np.nan, 2]], [7, 7], list("pfxp"))
    before = frame.copy()
    assert written(tmp_path, frame)[1:] == [["a", "true", "-0.5", "1"], ["", "false", "", "2"]]
    assert frame.equals(before)


cells = st.text("ab1 ,;\t|\"'=+-@#.()é猫\n", min_size=1, max_size=8).map(str.strip).filter(bool)
rows = st.lists(st.tuples(cells, cells), min_size=1, max_size=5)


def read_back(file):
    table = open_table(file, ("path", "label"))
    return [
        row for b in table.batches() for row in zip(*(table.text(b[i]) for i in b), strict=True)
    ]


@seeded
@given(rows)
def test_we_read_back_what_we_write(tmp_path_factory, rows):
    folder = tmp_path_factory.getbasetemp()
    raw = written(folder, pd.DataFrame(rows, columns=["path", "label"]))
    assert not any(cell.startswith("=") for row in raw for cell in row)
    assert read_back(folder / "out.csv") == rows


@seeded
@given(
    rows.filter(lambda rows: not any(cell[0] == "'" for row in rows for cell in row)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_every_dialect_reads_alike(tmp_path_factory, rows, delimiter, ending, encoding, quoting):
    file = tmp_path_factory.getbasetemp() / "dialect.csv"
    with file.open("w", encoding=encoding, newline="") as text:
        writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([("path", "label"), *rows])
    assert read_back(file) == rows


@seeded
@given(st.lists(st.sampled_from([*'\n\r,;"\0 ~/é', "path", "label", "a.png", ".."]), max_size=25))
def test_any_text_gives_aligned_rows_or_one_line(tmp_path_factory, make, pieces):
    folder = make(tmp_path_factory.getbasetemp(), "a.png")
    for start in ("", "path,label\n", "path,label\na.png,x\n"):
        (folder / "any.csv").write_bytes((start + "".join(pieces)).encode())
        try:
            data = read_data(folder / "any.csv")
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert len(data.paths) == len(data.files) == len(data.labels) == len(data.columns)
