"""What the readers decide at `find` holds for every later command."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from squares import by_the_ground

import unspur
from unspur.data import images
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


@pytest.fixture
def exposed(work):
    """The squares as 16-bit grey, the red class with seven times the exposure."""
    for file in (work / "data").rglob("*.png"):
        grey = np.asarray(Image.open(file).convert("L")).astype(np.uint16) + 100
        Image.fromarray(grey * (77 if file.parent.name == "red" else 11)).save(file)


def by_exposure(pictures):
    return np.array([[0, np.asarray(picture).mean() / 10 - 5] for picture in pictures])


def test_every_reader_of_a_run_uses_its_scale(exposed, find, monkeypatch):
    scales, decode = set(), images._decode

    def spy(stream, at_least, scale):
        if "data" in Path(stream.name).parts:
            scales.add(scale)
        return decode(stream, at_least, scale)

    monkeypatch.setattr(images, "_decode", spy)
    find(model=by_exposure, model_classes=["blue", "red"], tiles=True)
    run = unspur.Run("run", model=by_exposure)
    found = run.search("pixels:brightness").set_index("class")["strength"]
    assert found["red"] > 0 >= found["blue"]
    run.mark("pixels:brightness")
    run.mark("glare", examples=["data/val/red/0.png", "data/val/red/1.png"])
    run.teach("ruler")
    run.probe()
    run.fix()
    run.evaluate("data/test.csv")
    run.explain("data/val/blue/0.png")
    run.report(embed_images=True)
    assert scales == {run.context.scale} and run.context.scale.windows["integer"].white == 32767

    alone = run.scores("data/test/blue")["pixels:brightness"]
    assert alone.max() < run.scores("data/test/red")["pixels:brightness"].min()


def test_another_range_is_not_served_from_the_cache(exposed, find):
    measured = find().training.rows.measurements[:, 0]
    wider = find(pixel_range=(0, 65535)).training.rows.measurements[:, 0]
    assert wider == pytest.approx(measured / 2, abs=0.005)


def test_a_run_made_from_ids_moves_with_its_data(table, find, work):
    table = table[table["split"] == 0]
    table.assign(path=table["path"].str[6:-4]).to_csv("ids.csv", index=False)
    find("ids.csv", images="data/train").mark("pixels:brightness")
    moved = work.rename(work.with_name("moved"))
    run = unspur.Run(moved / "run")
    assert all(Path(file).is_relative_to(moved) for file in run.training.rows.files)
    assert not run.training.has_changed()
    assert len(run.rows(moved / "ids.csv", labelled=False)) == 48
