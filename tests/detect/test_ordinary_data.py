"""Many classes, a model that mostly works, and a tag on a minority of one class."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic
from PIL import Image
from tagged import TAG

import unspur
from unspur.run.validation import stored_validation

CLASSES = [f"c{number}" for number in range(6)]
COLOURS = np.random.default_rng(0).integers(60, 200, (len(CLASSES), 3))


def write(name, *, tagged=0.25, size=40, seed=0):
    """A class is the colour of a faint square. The tag is on that share of the first class."""
    rng, rows = np.random.default_rng(seed), []
    Path(name).mkdir()
    for number in range(size * len(CLASSES)):
        turn, c = divmod(number, len(CLASSES))
        pixels = rng.normal(110, 30, (32, 32, 3))
        pixels[12:28, 12:28] += rng.uniform(0.1, 0.5) * (COLOURS[c] - 110)
        has_tag = c == 0 and turn < tagged * size
        if has_tag:
            pixels[1:7, 1:7] = TAG
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{name}/{number}.png")
        rows.append((f"{name}/{number}.png", CLASSES[c], has_tag))
    table = pd.DataFrame(rows, columns=["path", "label", "has_tag"])
    table.drop(columns="has_tag").to_csv(f"{name}.csv", index=False)
    return table


def by_the_tag_or_the_colour(pictures):
    x = np.stack([np.asarray(picture.resize((32, 32)), float) for picture in pictures])
    logits = (x[:, 12:28, 12:28].mean(axis=(1, 2)) - 110) @ (COLOURS - 110).T
    logits /= np.linalg.norm(COLOURS - 110, axis=1)
    logits[:, 0] += 100 * (np.abs(x[:, 1:7, 1:7] - TAG).mean(axis=(1, 2, 3)) < 50)
    return logits


def test_classes_too_small_to_search_are_among_the_conclusions(find):
    write("train", size=8)
    assert "Fewer than 10 independent images of 'c0', " in " ".join(find("train.csv").conclusions)


def test_the_tag_is_first_in_every_list_and_each_flagged_card_is_tested(find, command):
    table = write("train")
    run = find("train.csv", model=by_the_tag_or_the_colour, model_classes=CLASSES)
    findings = run.findings
    assert findings.priority.tolist() == list(range(1, len(findings) + 1))
    assert findings["rank"].equals(findings.groupby("class").cumcount() + 1)
    first = findings.iloc[0]
    assert (first["class"], first.flagged, first.uses) == ("c0", True, "yes")
    assert ((run.scores("train.csv")[first.concept] > 0) == table.has_tag).all()
    assert findings.flagged.sum() <= 3
    assert pd.read_csv("run/findings.csv").concept[0] == first.concept

    printed = command("find train.csv --out other --encoder encoder --vocabulary words.txt").stdout
    assert printed.startswith(f"! 1. {first.concept}, in c0: In 25% of c0 and 0% of the rest")
    assert len(printed.splitlines()) < 10


def test_with_nothing_planted_or_shuffled_labels_no_pattern_is_flagged(find):
    write("fair", tagged=0)
    table = write("train", seed=1)
    shuffled = table.assign(label=np.random.default_rng(0).permutation(table.label))
    assert not find(shuffled).findings.flagged.any()
    assert not find("fair.csv").findings.query("flagged").concept.str.startswith("pattern").any()


def test_near_copies_of_one_image_are_no_pattern(find):
    table = write("train", tagged=1 / 40)
    original = np.asarray(Image.open(table.path[0]), float)
    for number, path in enumerate(table.path[table.label == "c0"][1:12]):
        copy = original + np.random.default_rng(number).normal(0, 2, original.shape)
        Image.fromarray(copy.clip(0, 255).astype(np.uint8)).save(path)
    flagged = find("train.csv").findings.query("flagged and `class` == 'c0'")
    assert not flagged.concept.str.startswith("pattern").any()


def outputs(table, is_right):
    answers = np.where(is_right, table.label, table.label.map({"c0": "c1"}).fillna("c0"))
    return pd.DataFrame({"path": table.path} | {c: 5.0 * (answers == c) for c in CLASSES})


@pytest.fixture
def devices(work):
    """The device has no link with any class. The model fails on ``c2`` from the old one."""
    tables = [write("train", tagged=0), write("val", tagged=0, seed=1)]
    for name, table in zip(("train", "val"), tables, strict=True):
        table["device"] = np.where(table.index // len(CLASSES) % 2, "old", "new")
        table["day"] = table.index // len(CLASSES) // 2 % 2
        table.drop(columns="has_tag").to_csv(f"{name}.csv", index=False)
    train, val = tables
    fails = (val.label == "c2") & (val.device == "old") & (val.index >= 48)
    pd.concat([outputs(train, True), outputs(val, ~fails)]).to_csv("outputs.csv", index=False)


def test_a_large_certain_loss_is_flagged_once_though_the_link_is_nil(find, devices):
    run = find("train.csv", predictions="outputs.csv", columns=["device", "day"])
    (card,) = run.findings.query("flagged and concept.str.startswith('column')").to_dict("records")
    assert card["concept"].startswith("column:device")
    assert (card["class"], card["strength"], abs(card["cost"])) == ("c2", 0, 80)
    assert "20%" in card["cost_evidence"] and "100%" in card["cost_evidence"]
    days = run.findings[run.findings.concept.str.startswith("column:day")]
    assert days.cost.notna().all() and not days.flagged.any()
    assert len(stored_validation(unspur.Run("run").training)) == 240


def test_without_held_out_images_there_is_no_cost(find, devices):
    options = {"predictions": "outputs.csv", "columns": ["device"]}
    assert find("train.csv", val="none", **options).findings.cost.isna().all()
    with pytest.raises(unspur.InputError, match="training image"):
        find("train.csv", val="train.csv", **options)


def test_a_val_table_that_cannot_be_used_stops_only_if_it_was_named(find, devices, caplog):
    pd.read_csv("outputs.csv").head(240).to_csv("outputs.csv", index=False)
    assert find("train.csv", predictions="outputs.csv").findings.cost.isna().all()
    assert "val.csv was not used" in caplog.text
    with pytest.raises(unspur.InputError):
        find("train.csv", predictions="outputs.csv", val="val.csv")


def test_the_val_split_of_one_table_is_the_default(find, devices):
    both = pd.concat(pd.read_csv(f"{name}.csv").assign(split=name) for name in ("train", "val"))
    both.to_csv("all.csv", index=False)
    run = find("all.csv", predictions="outputs.csv", columns=["device"])
    assert run.findings.cost.abs().max() == 80


def test_a_phrase_that_cannot_be_measured_says_so_and_how_to_teach_it(tmp_path, caplog):
    classes = ["horse", "guitar"]
    y, _, z = synthetic.rows(classes, {})
    with caplog.at_level(logging.WARNING):
        data = synthetic.table(y, classes)
        run = unspur.find(data, tmp_path / "run", embeddings=z, phrases=["tractor"])
    assert set(run.findings.query("concept == 'tractor'").role) == {"unseen"}
    assert f"unspur teach {run.path} tractor" in caplog.text


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_outputs_without_paths_are_not_taken_for_those_of_as_many_held_out_images(
    find, devices, caplog, form
):
    by_position = form(pd.read_csv("outputs.csv").head(240)[CLASSES])
    assert find("train.csv", predictions=by_position).findings.cost.isna().all()
    assert "val.csv was not used" in caplog.text
    with pytest.raises(unspur.InputError, match="only for the training images"):
        find("train.csv", predictions=by_position, val="val.csv")


def test_held_out_images_that_cannot_be_read_stop_only_if_they_were_named(find, devices, caplog):
    for file in Path("val").iterdir():
        file.write_text("not an image")
    assert find("train.csv", predictions="outputs.csv").findings.cost.isna().all()
    assert "val.csv was not used" in caplog.text
    with pytest.raises(unspur.InputError, match="No held-out image can be read"):
        find("train.csv", predictions="outputs.csv", val="val.csv")


def test_a_unit_that_spans_a_whole_class_is_named_as_the_reason_for_no_flag(tmp_path, caplog):
    classes = ["horse", "guitar"]
    y, _, z = synthetic.rows(classes, {"ruler": [0.9, 0.1]}, n=50)
    data = synthetic.table(y, classes, site=np.where(y, np.arange(len(y)), 0))
    unspur.find(data, tmp_path / "run", embeddings=z, unit="site")
    assert "--unit site has one value in all of 'horse', so" in caplog.text
