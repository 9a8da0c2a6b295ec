import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unspur.data.dataset import read_data
from unspur.data.outputs import as_logits
from unspur.data.predictions import choose_layout, other_outputs, read_predictions
from unspur.data.tables import write_csv
from unspur.errors import InputError

CLASSES = ["cat", "dog", "fox"]
PATHS = [f"{name}/{i}.png" for name in CLASSES for i in range(2)]
LOGITS = np.round(np.random.default_rng(0).normal(0, 2, (6, 3)), 3)


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def table(values=LOGITS, classes=CLASSES, paths=PATHS):
    frame = pd.DataFrame(values, columns=classes)
    frame.insert(0, "path", paths, allow_duplicates=True)
    return frame


@pytest.fixture
def data(tmp_path, make):
    return read_data(make(tmp_path / "data", *PATHS))


@pytest.fixture
def read(data):
    def read(frame, classes=CLASSES, file=None, index=False, **options):
        file = file or data.root / "outputs.csv"
        frame.to_csv(file, index=index, **options)
        return read_predictions(file, data, classes)

    return read


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t[["fox", "path", "cat", "dog"]][::-1],
        lambda t: pd.concat([t, t, table(LOGITS * np.nan, paths=[f"{i}.png" for i in range(6)])]),
        lambda t: t.assign(label=1, prediction="cat", confidence=0.93, fold=range(6)),
        lambda t: t.rename(columns=str.upper),
        lambda t: t.add_prefix("p_").assign(prediction="dog", width=640, y_true=1.0),
        lambda t: t.rename(columns={"path": "filename"}),
        lambda t: t.rename(columns={"cat": "logit_cat", "dog": "P(dog)", "fox": "fox score"}),
        lambda t: t.assign(path=t["path"].str.replace("/", "\\")),
        lambda t: t.astype(str).replace("-", "\u2212", regex=True),
    ],
)
def test_rows_match_by_path_and_columns_by_name(read, change):
    logits = read(change(table()))
    assert logits.dtype == np.float64
    assert np.array_equal(logits, LOGITS)


def test_spreadsheet_and_index_forms(read, data):
    assert np.array_equal(read(table(), sep=";", decimal=",", encoding="utf-8-sig"), LOGITS)
    assert np.array_equal(read(table(), index=True), LOGITS)
    indexed = pd.DataFrame(LOGITS, PATHS, CLASSES)[::-1]
    assert np.array_equal(read(indexed, index=True), LOGITS)
    indexed.to_parquet(data.root / "a.parquet")
    for source in (indexed, data.root / "a.parquet", table()[::-1], table()[CLASSES], LOGITS):
        assert np.array_equal(read_predictions(source, data, CLASSES), LOGITS)


def test_paths_resolve_against_the_table_then_the_data(read, tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "data")
    for prefix in ("data/", "", "alias/", f"{tmp_path}/data/"):
        frame = table(paths=[prefix + path for path in PATHS])
        assert np.array_equal(read(frame, file=tmp_path / "a.csv"), LOGITS)


def test_linked_images_join_with_their_targets(data, tmp_path):
    table().to_csv(data.root / "a.csv")
    for i, file in enumerate(data.files):
        (tmp_path / f"{i}.png").symlink_to(file)
    links = read_data([tmp_path / f"{i}.png" for i in range(6)], labelled=False)
    assert np.array_equal(read_predictions(data.root / "a.csv", links, CLASSES), LOGITS)


def test_another_split_with_the_same_names_is_not_joined(data, tmp_path, make):
    table().to_csv(data.root / "a.csv")
    with pytest.raises(InputError, match="no row for 6 of the 6"):
        read_predictions(data.root / "a.csv", read_data(make(tmp_path / "b", *PATHS)), CLASSES)
    copy = read_data(shutil.copytree(data.root, tmp_path / "copy"))
    assert np.array_equal(read_predictions(data.root / "a.csv", copy, CLASSES), LOGITS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t[2:], r"no row for 2 of the 6 images: 'cat/0\.png', 'cat/1\.png'"),
        (lambda t: t.assign(path=t["path"].str[4:]), "a file name alone"),
        (lambda t: t.drop(columns="path"), "no 'path' column"),
        (lambda t: t.drop(columns="dog"), "no column for 1 of the classes: 'dog'"),
        (lambda t: t.set_axis(["path", 0, 1, 2], axis=1), "Name each column"),
        (lambda t: t.assign(owl=0.0, elk=-3), "2 unknown classes"),
        (lambda t: table(np.eye(6, dtype=int)[:, :4], [*CLASSES, "owl"]), "1 unknown classes"),
        (lambda t: t.assign(owl=-0.5), "1 unknown classes: 'owl'"),
        (lambda t: t.assign(dog=[1, 2, np.nan, 4, 5, np.inf]), "2 of the 6.*line 4, column 'dog'"),
        (lambda t: t.assign(fox="#DIV/0!"), "holds '#DIV/0!'"),
        (lambda t: pd.concat([t, t[:1].assign(cat=9)]), "disagree for 1"),
        (lambda t: pd.concat([t, t["cat"]], axis=1), "for one class"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_the_message_counts_and_names(read, change, message):
    with pytest.raises(InputError, match=message):
        read(change(table()))


def test_a_bad_array(data):
    with pytest.raises(InputError, match="in the order 'cat', 'dog', 'fox'"):
        read_predictions(LOGITS.T, data, CLASSES)
    with pytest.raises(InputError, match="NaN or infinite for 6"):
        read_predictions(LOGITS * [1, 1, np.nan], data, CLASSES)


def test_an_unreadable_image_needs_no_output(read, data):
    (data.root / PATHS[1]).write_bytes(b"")
    expected = LOGITS * (np.arange(6) != 1)[:, None]
    assert np.array_equal(read(table().drop(1)), expected)
    assert np.array_equal(read(table(np.where(expected, LOGITS, np.nan))), expected)


@pytest.mark.parametrize(
    "saved",
    [
        lambda p: p,
        lambda p: p.round(2),
        lambda p: (p * 100).round(),
        lambda p: [[f"{value:.1%}" for value in row] for row in p],
        np.log,
    ],
)
def test_probabilities_as_people_save_them(read, saved):
    assert softmax(read(table(saved(softmax(LOGITS))))) == pytest.approx(softmax(LOGITS), abs=0.015)


def test_exact_zeros_are_finite_and_stay_lowest():
    logits = as_logits([[1, 0, 0], [0.9999, 0.0001, 0]])
    assert logits[1, 0] > logits[1, 1] > logits[1, 2] > -11
    assert as_logits([[0, -np.inf], [-0.1, -2.4]])[0].tolist() == [0, -3.4]


@pytest.mark.parametrize("logits", [LOGITS * 10, np.abs(LOGITS), [[0.1, 0.3]], [[0.0, 0.0]]])
def test_logits_are_left_alone(logits):
    assert np.array_equal(as_logits(logits), logits)


def test_one_column_for_two_classes(read, data):
    both = softmax(LOGITS[:, :2])
    for i, name in enumerate(["cat", "dog"]):
        assert softmax(read(table(both[:, i], [name]), ["cat", "dog"])) == pytest.approx(both)
    for column in (both[:, 1], LOGITS[:, 1:2] - LOGITS[:, :1]):
        assert softmax(read_predictions(column, data, ["cat", "dog"])) == pytest.approx(both)
    # Whose probability? And is a lone column of logits complete?
    for frame in (table(both[:, 1], ["probability"]), table(LOGITS[:, 1], ["dog"])):
        with pytest.raises(InputError, match="no column for"):
            read(frame, ["cat", "dog"])


@pytest.mark.parametrize(
    "classes",
    [["label", "path", "prediction"], ["-1", "+", "=x"], ["0", "1", "2"], ["a", "A", "NA"]],
)
def test_our_own_output_reads_back_whatever_the_classes(data, classes):
    frame = table(softmax(LOGITS), classes)
    frame.insert(1, "prediction", np.array(classes)[LOGITS.argmax(axis=1)], allow_duplicates=True)
    write_csv(frame, data.root / "a.csv")
    logits = read_predictions(data.root / "a.csv", data, classes)
    assert softmax(logits) == pytest.approx(softmax(LOGITS))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 2**16),
    k=st.sampled_from([2, 3, 10, 300]),
    scale=st.sampled_from([1, 5, 100]),
    digits=st.sampled_from([2, 4, 17]),
    unit=st.sampled_from([1, 100]),
)
def test_shuffled_rounded_probabilities_keep_the_decisions(seed, k, scale, digits, unit):
    rng = np.random.default_rng(seed)
    classes = [f"c{i}" for i in range(k)]
    data = read_data(np.zeros((6, 1)), labelled=False)
    saved = (softmax(rng.normal(0, scale, (6, k))) * unit).round(digits)
    frame = table(saved, classes, data.paths).iloc[rng.permutation(6), rng.permutation(k + 1)]
    logits = read_predictions(frame, data, classes)
    assert np.exp(logits).sum(axis=1) == pytest.approx(1)
    assert np.array_equal(logits.argmax(axis=1), saved.argmax(axis=1))


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4e38, -1e300])
@pytest.mark.parametrize("cells", [(0, 1), (slice(None), 2), (slice(None), slice(1, None))])
def test_a_masked_class_reads_as_minus_infinity(read, mask, cells):
    masked, infinite = LOGITS.copy(), LOGITS.copy()
    masked[cells], infinite[cells] = mask, -np.inf
    assert np.array_equal(read(table(masked)), as_logits(infinite))


@pytest.mark.parametrize("huge", [1e9, 1e300])
def test_a_huge_logit_wins_its_row_and_no_more(read, huge):
    values = LOGITS.copy()
    values[0, 1] = huge
    logits = read(table(values))
    assert logits[0].argmax() == 1 and logits.max() == LOGITS.max() + 1
    assert np.array_equal(logits[1:], LOGITS[1:])
    assert np.array_equal(as_logits(LOGITS * 1e6), LOGITS * 1e6)


@pytest.mark.parametrize("classes", [["0", "1", "2"], CLASSES])
@pytest.mark.parametrize("names", [("index_", "prob_"), ("label_", "score_")])
def test_top_k_is_refused_by_name(read, classes, names):
    ranks, sizes = np.argsort(-LOGITS), -np.sort(-softmax(LOGITS))
    columns = [f"{name}{i}" for name in names for i in range(3)]
    with pytest.raises(InputError, match="top-k"):
        read(table(np.hstack([ranks, sizes]), columns), classes)
    assert np.allclose(read(table(LOGITS, columns[3:]), ["0", "1", "2"]), LOGITS)


def test_labels_beside_outputs_are_not_taken_for_them(read):
    frame = table(np.eye(3, dtype=int).repeat(2, axis=0))
    frame[[f"logit_{name}" for name in CLASSES]] = LOGITS
    assert np.array_equal(read(frame), LOGITS)


def answers(source, data, **options):
    classes = sorted(set(data.labels))
    layout = choose_layout(source, data, classes, **options)
    return [classes[i] for i in read_predictions(source, data, classes, layout).argmax(axis=1)]


def test_an_array_follows_the_labels_own_order():
    y = np.arange(48) % 12
    data = read_data((np.zeros((48, 1)), y))
    assert answers(np.eye(12)[y], data) == data.labels
    as_text = np.argsort([str(i) for i in range(12)])  # as an ImageFolder numbers them
    assert answers(np.eye(12)[y][:, as_text], data) == data.labels

    names = pd.Categorical.from_codes(y % 2, ["normal", "abnormal"])
    data = read_data((np.zeros((48, 1)), names))
    assert answers(np.eye(2)[y % 2], data) == answers(y % 2 * 0.9, data) == data.labels


def test_an_array_follows_a_class_label(data):
    datasets = pytest.importorskip("datasets")
    kinds = datasets.Features(
        path=datasets.Value("string"), label=datasets.ClassLabel(names=["normal", "abnormal"])
    )
    y = [0, 1, 1, 0, 1, 0]
    data = read_data(datasets.Dataset.from_dict({"path": data.files, "label": y}, kinds))
    assert answers(np.eye(2)[y], data) == data.labels


def test_model_classes_name_numbered_columns(data):
    perfect = np.eye(3).repeat(2, axis=0)[:, ::-1]
    for source in (perfect, table(perfect, ["prob_0", "prob_1", "prob_2"])):
        assert answers(source, data, model_classes=["Fox", "dog", "cat"]) == data.labels


def test_outputs_join_on_the_data_s_ids(tmp_path, make):
    make(tmp_path, *(f"images/{i}.jpg" for i in range(10, 16)))
    pd.DataFrame({"id": range(10, 16), "label": CLASSES * 2}).to_csv(tmp_path / "a.csv")
    data = read_data(tmp_path / "a.csv")
    for name, ids in (("id", data.paths), ("file", [f"{i}.jpg" for i in data.paths])):
        frame = table(paths=ids).rename(columns={"path": name})[::-1]
        assert np.array_equal(read_predictions(frame, data, CLASSES), LOGITS)


@pytest.mark.parametrize("saved", ["logits", "probabilities", "array"])
def test_one_label_of_a_multi_label_model(data, saved):
    labels = ["cat|dog", "dog", "fox", "cat", "fox|dog", "cat"]
    data = read_data(pd.DataFrame({"path": data.files, "label": labels}), target="dog")
    p = 1 / (1 + np.exp(-LOGITS))
    source = table(LOGITS if saved == "logits" else p, paths=data.files)[::-1]
    source = p if saved == "array" else source
    layout = choose_layout(source, data, ["not dog", "dog"])
    logits = read_predictions(source, data, ["not dog", "dog"], layout)
    assert softmax(logits)[:, 1] == pytest.approx(p[:, 1])
    others = other_outputs(source, data, layout)
    assert list(others) == ["cat", "fox"]
    assert np.stack(list(others.values()), axis=1) == pytest.approx(p[:, ::2])


def test_one_class_of_a_softmax_against_the_rest(data):
    data = read_data(data.root, target="dog")
    source = table(paths=data.files)
    layout = choose_layout(source, data, ["not dog", "dog"])
    logits = read_predictions(source, data, ["not dog", "dog"], layout)
    assert softmax(logits)[:, 1] == pytest.approx(softmax(LOGITS)[:, 1])


def test_one_image_finds_its_row_by_id(tmp_path, make):
    ids = [f"ISIC_000{i}" for i in range(6)]
    image = read_data(make(tmp_path, "ISIC_0004.jpg") / "ISIC_0004.jpg", labelled=False)
    assert np.array_equal(read_predictions(table(paths=ids), image, CLASSES), LOGITS[4:5])
