import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models
from PIL import Image, PngImagePlugin
from squares import CLASSES, WORDS

import unspur
from unspur import InputError

OUTPUTS = "data/outputs.csv"
FIND = "find data/train.csv --out run --encoder encoder --vocabulary words.txt"


def predict(run, **options):
    return run.predict("data/test.csv", predictions=OUTPUTS, **options)


def test_predict_never_replaces_a_table_that_it_did_not_write_just_so(found):
    predict(found, out="ours.csv")
    theirs = Path(shutil.copy("ours.csv", "theirs.csv"))
    predict(found, out="ours.csv")
    with Path("ours.csv").open("a") as edited:
        edited.write("checked.png,red,0,1\n")
    for out in (theirs, Path("ours.csv"), Path("run/findings.csv")):
        before = out.read_bytes()
        with pytest.raises(InputError, match="not an unchanged result of predict"):
            predict(found, out=out)
        assert out.read_bytes() == before


def test_predict_never_replaces_the_runs_own_table_of_outputs(found, find):
    found.predict("data/train.csv", predictions=OUTPUTS, out="data/first.csv")
    second = find(out="second", predictions="data/first.csv")
    Path("link.csv").symlink_to("data/first.csv")
    for out in ("data/first.csv", "link.csv"):
        with pytest.raises(InputError, match="an input of this run"):
            predict(second, out=out)


def test_scores_gives_every_listed_or_marked_concept_and_blanks_for_the_rest(found, command):
    found.mark("column:site", "a scratch", accept=True)
    Path("data/test/blue/0.png").write_bytes(b"")
    command("scores run data/test.csv --out scores.csv")
    scores, table = pd.read_csv("scores.csv"), pd.read_csv("data/test.csv")
    marked = ["a scratch", "column:site=a", "column:site=b"]
    assert scores.path.equals(table.path)
    assert set(scores.columns[1:]) == {*found.findings.concept, *marked}
    assert scores["column:site=b"].tolist() == (table.site == "b").tolist()
    assert scores.iloc[0].notna().sum() == 3  # the path and the site
    expected = found.concepts.scores(["a scratch"], found.rows("data/test.csv"))[1:, 0]
    assert scores["a scratch"][1:].to_numpy() == pytest.approx(expected, abs=1e-6)
    from_folder = found.scores("data/val")
    assert from_folder["column:site=a"].isna().all()
    assert from_folder["a scratch"].notna().all()
    with pytest.raises(InputError, match="result of predict"):
        predict(found, out="scores.csv")


def patients_image(kind):
    pixels = np.asarray(Image.open("data/train/red/3.png"))
    file = Path(f"Lovelace.{kind}")
    if kind == "dcm":
        from pydicom import Dataset, uid

        scan = Dataset()
        scan.PatientName, scan.SOPInstanceUID = "Lovelace^Ada", uid.generate_uid()
        scan.SOPClassUID = uid.SecondaryCaptureImageStorage
        scan.set_pixel_data(pixels, "RGB", 8)
        scan.save_as(file, enforce_file_format=True)
    else:
        exif, text = Image.Exif(), PngImagePlugin.PngInfo()
        exif[0x013B] = "Lovelace"
        text.add_text("Patient", "Lovelace")
        Image.fromarray(pixels).save(file, exif=exif, pnginfo=text, icc_profile=b"Lovelace")
    assert b"Lovelace" in file.read_bytes()
    return file


@pytest.mark.parametrize("kind", ["dcm", "jpg", "png"])
def test_example_images_keep_their_pixels_alone_and_go_with_their_last_mark(found, kind):
    file = patients_image(kind)
    found.mark("tag", class_name="red", examples=[file])
    found.mark("tag", class_name="blue")
    (copy,) = Path("run/examples").iterdir()
    assert b"Lovelace" not in copy.read_bytes() + Path("run/marks.json").read_bytes()
    assert Image.open(copy).info == {}
    if kind != "jpg":
        assert np.array_equal(Image.open(copy), Image.open("data/train/red/3.png"))
    found.mark("tag", class_name="red", undo=True)
    assert copy.exists()
    found.mark("tag", undo=True)
    assert not copy.exists()


def test_new_examples_replace_the_old_copies_but_not_a_file_listed_by_hand(found):
    Path("run/examples").mkdir()
    shutil.copy("data/train/red/1.png", "run/examples/mine.png")
    Path("run/marks.json").write_text('[{"concept": "tag", "examples": ["examples/mine.png"]}]')
    for number in (2, 3):
        found.mark("tag", examples=[f"data/train/red/{number}.png"])
    assert len(list(Path("run/examples").iterdir())) == 2
    assert Path("run/examples/mine.png").exists()


@pytest.mark.parametrize("committed", [False, True])
def test_a_run_inside_its_own_data_is_no_class(work, monkeypatch, committed):
    monkeypatch.chdir("data/train")
    options = {"encoder": work / "encoder", "vocabulary": WORDS}
    unspur.find(".", "run", **options).mark("tag", examples=["red/1.png", "red/2.png"])
    if committed:  # as a colleague's checkout has it
        for entry in set(Path("run").iterdir()) - {Path("run/marks.json"), Path("run/examples")}:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    run = unspur.find(".", "run", **options)
    run.fix()
    assert run.classes == CLASSES
    assert len(run.predict(".")) == 48


@pytest.mark.parametrize("kind", ["table", "model"])
def test_a_copied_run_follows_the_files_that_were_copied_with_it(find, work, kind, caplog):
    if kind == "table":
        run, reading = find(predictions=OUTPUTS), {"predictions": "../copy/data/outputs.csv"}
    else:
        model = tiny_models.save_onnx(work / "own.onnx", tiny_models.module(2), labels=CLASSES)
        run, reading = find(model=model, trust_outputs=True), {}
    run.mark("column:site")
    copy = shutil.copytree(work, work.parent / "copy", symlinks=True)
    shutil.copy("data/val/red/0.png", "data/train/red/0.png")
    Path(OUTPUTS).unlink()
    Path("own.onnx").unlink(missing_ok=True)

    copied = unspur.Run(copy / "run")
    copied.fix(val=copy / "data/val.csv")
    copied.evaluate(copy / "data/test.csv", **reading)
    assert "changed" not in caplog.text
    assert all(Path(file).is_relative_to(copy) for file in copied.training.rows.files)
    with pytest.raises(InputError, match="training data has changed"):
        run.fix()
    shutil.copy(copy / "data/val/red/0.png", copy / "data/train/red/1.png")
    with pytest.raises(InputError, match="training data has changed"):
        copied.fix()


def test_the_gate_cannot_pass_on_a_class_that_it_could_not_read(find, command):
    Path("data/train/red/0.png").write_bytes(b"")
    run = find()
    run.mark(*run.findings.concept.unique(), accept=True)
    command(f"{FIND} --fail-on-shortcut")
    for number in range(22):
        Path(f"data/train/red/{number}.png").write_bytes(b"")
    assert "22 of the 24 images of 'red'" in command(f"{FIND} --fail-on-shortcut", status=2).stderr


def program(arguments, *, before="", **environment):
    code = f"{before}\nfrom unspur.__main__ import main\nmain()"
    source = str(Path(unspur.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": source} | environment
    command = [sys.executable, "-c", code, *arguments.split()]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")


def test_an_accented_class_works_in_an_ascii_locale(work):
    Path("data/train/red").rename("data/train/écarlate")
    bare = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = program(FIND.replace("train.csv", "train"), **bare)
    assert result.returncode == 0, result.stderr
    assert program("mark run sky --class écarlate", **bare).returncode == 0
    assert unspur.Run("run").marks["class"].tolist() == ["écarlate"]


@pytest.mark.parametrize(
    "module, failure, said",
    [
        ("typer", "raise MemoryError", "Out of memory"),
        ("numpy", "raise ImportError", "ImportError"),
        ("numpy", "os._exit(1)", ""),
    ],
)
def test_a_crash_is_never_the_status_of_the_gate(work, module, failure, said):
    failing = f"""import os, sys
class Failing:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {failure}
sys.meta_path.insert(0, Failing())"""
    result = program(f"{FIND} --fail-on-shortcut", before=failing)
    assert result.returncode == 2
    assert said in result.stderr


def test_the_program_exits_1_for_a_shortcut_and_0_once_it_is_accepted(work):
    gate = f"{FIND} --column site --fail-on-shortcut"
    assert program(gate).returncode == 1
    run = unspur.Run("run")
    run.mark(*run.suspects.concept.unique(), accept=True)
    assert program(gate).returncode == 0
