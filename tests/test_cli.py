"""The command line's contract: commands, files, columns, streams and exit status."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pandas as pd
import pytest
import tiny_models
import typer
from PIL import Image
from squares import CLASSES, write_squares

import unspur
from unspur import cli

TINY = "--encoder encoder --vocabulary words.txt"
OUTPUTS = "--predictions data/outputs.csv"
COMMANDS = typer.main.get_command(cli.app).commands
HEAVY = {"torch", "transformers", "timm", "sklearn", "openvino", "onnxruntime", "ray", "fastapi"}


def read(file):
    return pd.read_csv(file, keep_default_na=False, dtype=str)


def marks():
    return json.loads(Path("run/marks.json").read_text())


def check_findings(run):
    findings = read(f"{run}/findings.csv")
    assert list(findings)[:5] == ["class", "rank", "concept", "strength", "flagged"]
    assert set(findings["class"]) == set(CLASSES)
    for _, ranks in findings.groupby("class")["rank"]:
        assert ranks.astype(int).tolist() == list(range(1, len(ranks) + 1))
    assert set(findings.flagged) <= {"true", "false"}
    assert np.isfinite(findings.strength.astype(float)).all()
    assert findings.concept[0] in Path(run, "report.html").read_text()
    return findings


def imported_by(*arguments):
    line = [sys.executable, "-X", "importtime", "-m", "unspur", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported_by("--help")
    assert "typer" in modules
    assert not modules & {*HEAVY, "numpy", "pandas", "PIL"}


def test_mark_imports_nothing_heavy(found):
    modules = imported_by("mark", "run", "ruler")
    assert marks() == [{"concept": "ruler", "class": None, "verdict": "shortcut"}]
    assert not modules & {*HEAVY, "pandas", "scipy"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_has_help(command, name):
    assert f" {name} " in command(f"{name} --help").stdout
    assert COMMANDS[name].help
    assert all(option.help for option in COMMANDS[name].params)


def test_version(command):
    assert command("--version").stdout.startswith("unspur 0.")


@pytest.mark.parametrize("given", ["data/train.csv", "data/train", "data"])
@pytest.mark.parametrize("model", ["", OUTPUTS])
def test_the_loop(work, command, given, model):
    shown = command(f"find {given} --out run {TINY} {model}").stdout
    assert check_findings("run").concept[0] in shown
    assert "must not matter" in command("mark run brightness").stdout
    fixed = command("fix run")
    assert "Repaired with" in fixed.stdout and "split" not in fixed.stderr
    command(f"predict run data/test.csv --out out.csv {model}")
    right = read("out.csv").prediction == read("data/test.csv").label
    after = json.loads(command(f"evaluate run data/test.csv --json {model}").stdout)["after"]
    assert after["accuracy"] == pytest.approx(right.mean())
    assert after["worst_group"] > 0.6
    assert "worst group" in command(f"evaluate run data/test.csv {model}").stdout
    assert "Prediction: red" in command(f"explain run data/test/red/1.png {model}").stdout
    assert {file.suffix for file in Path("run/parts").rglob("*.*")} == {
        ".json",
        ".parquet",
        ".safetensors",
    }


def test_a_model_is_repaired_so_that_it_needs_no_encoder(work, command, monkeypatch):
    tiny_models.save("onnx", work, ["red", "blue"])
    command(f"find data/train.csv --out run --model model.onnx {TINY}")
    check_findings("run")
    command("mark run column:site")
    command("fix run --method last-layer")  # the model is random, so the default leaves it alone
    monkeypatch.setattr("unspur.encode.encoder.Encoder.images", None)
    command("predict run data/test --out out.csv")
    assert set(read("out.csv").prediction) <= set(CLASSES)
    assert "repaired.onnx" in command("export run --out repaired.onnx").stdout
    assert tiny_models.changed(*map(tiny_models.tensors, work.glob("*.onnx")))


@pytest.mark.parametrize("kind", ["concepts", "prototypes"])
def test_train(work, command, kind):
    more = ""
    if kind == "prototypes":
        more = f"--backbone {tiny_models.save_transformers(work / 'vit').name} --epochs 20"
    command(f"train data/train.csv --out run --kind {kind} {TINY} {more}")
    concept = check_findings("run").concept[0]
    assert concept.startswith("prototype:") == (kind == "prototypes")
    assert concept in command("mark run", concept).stdout.splitlines()[1]
    command("fix run --method remove")
    assert concept not in set(read("run/findings.csv").concept)
    command("predict run data/test.csv --out out.csv")
    assert list(read("out.csv")) == ["path", "prediction", *CLASSES]
    assert "Prediction:" in command("explain run data/test/red/0.png").stdout
    # Accepting one concept can spare it from another mark, so that changes the fix too.
    command("mark run fog --accept")
    assert "marks changed" in command("evaluate run data/test.csv", status=2).stderr


def test_the_gate_fails_until_every_flagged_concept_is_accepted(work, command):
    line = f"find data/train.csv --out run --column site --fail-on-shortcut {TINY} {OUTPUTS}"
    assert "column:site" in command(line, status=1).stdout
    flagged = check_findings("run").query("flagged == 'true'").concept.unique()
    command("mark run", *flagged)
    command(line, status=1)
    command("mark run --accept", *flagged)
    command(line)


def test_mark_accept_and_undo(found, command):
    command("mark run", "a phrase that is not listed", "column:site", "--reason", "why")
    command("mark run sky --class red --accept")
    assert [tuple(mark.values()) for mark in marks()] == [
        ("a phrase that is not listed", None, "shortcut", "why"),
        ("column:site", None, "shortcut", "why"),
        ("sky", "red", "fine"),
    ]
    command("mark run column:site sky --undo")
    assert [mark["concept"] for mark in marks()] == ["a phrase that is not listed"]


def test_a_concept_made_of_examples_outlives_them(found, command):
    command("mark run glare --examples", *(f"data/val/red/{n}.png" for n in (1, 3, 5)))
    for file in Path("data/val/red").iterdir():
        file.unlink()
    assert [Path("run", file).is_file() for file in marks()[0]["examples"]] == [True] * 3
    command("fix run")
    assert [mark.concept for mark in found.last_fix.marks] == ["glare"]


def test_find_again_keeps_the_marks(found, command):
    command("mark run ruler")
    before = marks()
    command(f"find data/val.csv --out run {TINY}")
    assert marks() == before


def test_predict_keeps_each_row_as_the_table_spelled_it(found, command):
    Path("data/test/red/0.png").write_text("not an image")
    paths = ["../test/blue/1.png", "../test/red/0.png", "./../test/blue/0.png", "../test/gone.png"]
    paths.append(paths[0])
    Path("data/lists").mkdir()
    Path("data/lists/new.csv").write_text("\n".join(["path", *paths]))
    for ground in (["red", "", "blue", "", "red"], None):
        done = command(f"predict run data/lists/new.csv --out out.csv {OUTPUTS}")
        table = read("out.csv")
        assert list(table) == ["path", "prediction", *CLASSES]
        assert table.path.tolist() == paths
        assert (table.prediction == "").tolist() == [False, True, False, True, False]
        assert ground in (None, table.prediction.tolist())
        assert np.allclose(table.loc[[0, 2], CLASSES].astype(float).sum(axis=1), 1)
        assert "No prediction for 2 images" in done.stderr
        command("fix run")


def test_evaluate_prints_json_alone_on_stdout(found, command):
    done = command(f"evaluate run data/train.csv --json {OUTPUTS}")
    result = json.loads(done.stdout, parse_constant=pytest.fail)
    assert "also training images" in done.stderr
    assert result["after"] is None
    figures = [result["before"][name] for name in ("accuracy", "mean_group", "worst_group")]
    assert figures == pytest.approx([40 / 48, 1, 1])
    assert "There are 2, with 0% right together" in result["conclusions"][-1]
    assert [group["n"] for group in result["before"]["groups"]] == [20, 4, 4, 20]


def test_export_weights(work, find, command):
    write_squares(work / "data", {"train": 180})
    find()
    command("mark run column:site")
    command("export run --weights --out weights.csv")
    table = read("weights.csv")
    assert list(table) == ["path", "weight", "estimated_group"]
    assert table.path.tolist() == read("data/train.csv").path.tolist()
    weight = table.weight.astype(float)
    assert weight[:30].min() > weight[30:].max()


def test_embed_fills_the_cache_and_nothing_else(work, command, monkeypatch):
    monkeypatch.setenv("UNSPUR_CACHE", str(work.parent / "elsewhere"))
    Path("data/val/red/0.png").write_bytes(b"")
    before = set(work.rglob("*"))
    shown = command("embed data/val.csv --encoder encoder").stdout
    assert "15 images" in shown and "val/red/0.png: the file is empty" in shown
    assert set(work.rglob("*")) == before
    assert any((work.parent / "elsewhere").glob("images*"))


def test_deep_images_share_one_range(work, command):
    for name, peak in zip("abc", (60000, 3000, 9000), strict=True):
        Image.fromarray(np.uint16([[1, peak]])).save(f"data/val/red/{name}.png")
    assert "from 0 (black) to 65535 (white)" in command("embed data/val --encoder encoder").stderr


def test_report_is_written_again(found, command):
    for name in ("report.html", "findings.csv"):
        Path("run", name).unlink()
    command("report run --embed-images")
    check_findings("run")
    assert "data:image/jpeg" in Path("run/report.html").read_text()


def test_demo_prints_its_result(command, monkeypatch):
    monkeypatch.setitem(vars(unspur), "demo", lambda out: f"The story of {out}.")
    assert command("demo --out here").stdout == "The story of here.\n"


def test_review_prints_its_address_once_it_answers(found, program):
    line = [program, "review", "run", "--no-browser", "--val", "data/val.csv", *OUTPUTS.split()]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert urlsplit(url).hostname == "127.0.0.1"
            page = httpx.get(url, follow_redirects=True, trust_env=False, timeout=60)
            assert found.findings.concept[0] in page.text
            assert httpx.get(url.partition("?")[0], trust_env=False).status_code in (401, 403)
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"find nowhere --out new {TINY}", "no file or folder nowhere"),
        (f"find data/train.csv --out data {TINY}", "not a run"),
        (f"find data/train.csv --out words.txt {TINY}", "is a file"),
        (f"find data/train.csv --out words.txt/new {TINY}", "Check the path"),
        (f"find data/train.csv --out run --unit ward {TINY}", "no column 'ward'"),
        (f"find data/train.csv --out run --column ward {TINY}", "no column 'ward'"),
        (f"find data/train.csv --out run --predictions data/val.csv {TINY}", "no column for 2"),
        (f"find data/train.csv --out run --model m.onnx {OUTPUTS} {TINY}", "not both"),
        (f"find data/train.csv --out run --ranking best {TINY}", "best"),
        ("train data/train.csv --out run --kind forest", "no kind 'forest'"),
        ("review data", "not a run"),
        ("mark nowhere sky", "not a run"),
        ("mark run sky --class green", "no class 'green'"),
        ("mark run sky column:ward", "no column 'ward'"),
        ("mark run prototype:1", "no prototypes"),
        ("mark run sky --undo", "no such mark"),
        ("mark run glare --examples words.txt", "not an image"),
        ("fix run --method magic", "no method 'magic'"),
        ("fix run --threshold 2", "from 0 to 1"),
        ("fix run --epochs 2", "does not take 'epochs'"),
        (f"fix run {OUTPUTS}", "--val"),
        ("fix run --val data/train.csv", "training image"),
        ("predict run data/test.csv --out new.csv", "--predictions"),
        (f"predict run data/test.csv --out data/val.csv {OUTPUTS}", "Choose a new name"),
        (f"predict run data/test.csv --out data {OUTPUTS}", "Choose a new name"),
        ("evaluate run data/test.csv", "--predictions"),
        (f"evaluate run data/test/red {OUTPUTS}", "class folders"),
        (f"explain run data/test {OUTPUTS}", "one at a time"),
        ("export run --out new.onnx", "unspur fix"),
        ("export run --weights --out words.txt", "overwrites nothing"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(found, work, command, line, message):
    def files():
        return {f: f.read_bytes() for f in work.rglob("*.*") if f.suffix != ".lock"}

    before = files()
    done = command(line, status=2)
    assert done.stdout == ""
    assert done.stderr.startswith("unspur: ") and done.stderr.count("\n") == 1
    assert message in done.stderr
    assert files() == before


@pytest.mark.parametrize("line", ["find data", "fix run --seed many", "repair run"])
def test_bad_usage_is_status_2(command, line):
    done = command(line, status=2)
    assert not done.stdout and "--help" in done.stderr
