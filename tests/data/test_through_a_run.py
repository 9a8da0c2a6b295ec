"""What the readers decide at `find` holds for every later command."""

import shutil

import numpy as np
import pandas as pd
import pytest
from squares import by_the_ground

import unspur
from unspur.errors import InputError

TINY = "--encoder encoder --vocabulary words.txt"


@pytest.fixture
def table(work):
    """All the rows of the squares, with the black box's logits."""
    parts = [
        pd.read_csv(f"data/{s}.csv").assign(split=i) for i, s in enumerate(("train", "val", "test"))
    ]
    return pd.concat(parts).merge(pd.read_csv("data/outputs.csv"))


def test_ids_one_hot_labels_and_numbered_splits(table, command, work):
    table["image"] = table["path"].str.replace("/", "_").str.removesuffix(".png")
    for folder in ("scans", "masks"):
        (work / "set" / folder).mkdir(parents=True)
        for path, name in zip(table["path"], table["image"], strict=True):
            source = path if folder == "scans" else "val/red/0.png"
            shutil.copy(f"data/{source}", f"set/{folder}/{name}.png")
    one_hot = pd.concat(
        [table[["image", "split"]], pd.get_dummies(table["label"], dtype=float)], axis=1
    )
    one_hot.to_csv("set/all.csv", index=False)
    one_hot[one_hot["split"] == 2].to_csv("set/new.csv", index=False)
    table[["image", "red", "blue"]].to_csv("outputs.csv", index=False)

    find = f"find set/all.csv --out run --predictions outputs.csv {TINY}"
    assert "--images" in command(find, status=2).stderr
    assert "--splits" in command(find + " --images set/scans", status=2).stderr
    command(find + " --images set/scans --splits train=0,val=1,test=2")
    run = unspur.Run("run")
    assert (run.classes, run.training.counts.tolist()) == (["blue", "red"], [24, 24])
    run.mark("pixels:brightness")
    run.fix(val="set/all.csv")
    for source in ("set/all.csv", "set/new.csv"):
        assert (
            run.evaluate(source, predictions="outputs.csv").to_dict()["before"]["accuracy"] == 0.5
        )
    predicted = run.predict("set/all.csv", predictions="outputs.csv")
    assert predicted["path"].tolist() == table["image"].tolist()


def test_an_array_keeps_the_order_that_find_gave_it(table, find):
    train = table[table["split"] == 0]
    files = "data/" + train["path"]
    labels = pd.Categorical(train["label"], ["red", "blue"])
    perfect = np.eye(2)[labels.codes]
    find(pd.DataFrame({"path": files, "label": labels}), predictions=perfect)
    predicted = unspur.Run("run").predict(list(files), predictions=perfect)
    assert predicted["prediction"].tolist() == list(labels)


def test_a_model_s_two_spellings_stay_apart(table, find):
    table = table[table["split"] == 0].assign(path="data/" + table["path"])
    table["label"] = table["label"].map({"red": "A", "blue": "a"})
    outputs = table[["path", "red", "blue"]].set_axis(["path", "A", "a"], axis=1)
    assert find(table[["path", "label"]], predictions=outputs).classes == ["A", "a"]
    with pytest.raises(InputError, match="only one class"):
        find(table[["path", "label"]])


def test_one_label_from_a_table_of_outputs(table, command):
    light = table["group"] == "light"
    table["Finding Labels"] = table["label"] + np.where(light, "|light", "")
    for split, name in enumerate(("train", "val", "test")):
        table.loc[table["split"] == split, ["path", "Finding Labels"]].to_csv(f"data/{name}.csv")
    outputs = table[["path"]].assign(
        light=light * 0.8 + 0.1, red=1 / (1 + np.exp(-table["red"])), blue=0.25
    )
    outputs.to_csv("data/outputs.csv", index=False)

    given = "--predictions data/outputs.csv"
    command(f"find data/train.csv --out run --target red {given} {TINY}")
    command("mark run pixels:brightness")
    command("fix run")
    command(f"evaluate run data/test.csv {given}")
    command(f"predict run data/test.csv --out new.csv {given}")
    new = pd.read_csv("new.csv")
    assert list(new) == ["path", "prediction", "not red", "red", "light", "blue"]
    old = outputs.set_index("path").loc[new["path"]]
    assert np.allclose(new[["light", "blue"]], old[["light", "blue"]])
    assert not np.allclose(new["red"], old["red"], atol=0.01)


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_function_s_masked_class_reads_as_minus_infinity(find, mask):
    def model(pictures):
        logits = by_the_ground(pictures)
        logits[logits[:, 1] > 0, 0] = mask
        return logits

    assert find(model=model, model_classes=["blue", "red"]).training.rows.logits.min() == -3


def test_a_column_with_thousands_and_gaps(table, find):
    table = table[table["split"] == 0].assign(path="data/" + table["path"])
    doses = 700.0 + np.arange(48) * 10 + 600 * (table["label"] == "red")
    table["dose"] = ["", *(f"{dose:,.0f}" for dose in doses[1:])]
    run = find(table, columns=["dose"])
    concept, rows = run.concepts.named("column:dose"), run.training.rows
    assert np.array_equal(concept.scores(rows)[1:], doses[1:])
    assert concept.missing(rows).tolist() == [True] + [False] * 47
