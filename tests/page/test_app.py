import io
import mimetypes
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from starlette.testclient import TestClient
from tiny_models import PLAIN, save_timm

import unspur
from unspur.errors import InputError
from unspur.page.app import build_app
from unspur.page.guard import COOKIE, Keys
from unspur.page.held_out_sources import choices, uploaded
from unspur.page.server import start
from unspur.page.session import Review
from unspur.page.why import _change
from unspur.report import views

VIEWS = [
    "/",
    "/?class=1",
    "/search?q=sand",
    "/search?q=column:site",
    "/pick",
    "/fix",
    "/marks",
    "/state",
]


def signed_in(run, **options):
    keys = Keys()
    app = build_app(Review(run, **options), keys)
    headers, cookies = {"X-CSRF-Token": keys.csrf}, {COOKIE: keys.cookie}
    return TestClient(
        app, base_url=f"http://127.0.0.1/{keys.folder}", headers=headers, cookies=cookies
    )


def test_every_address_needs_the_token(run):
    client = signed_in(run)
    client.cookies.clear()
    paths = {re.sub(r"\{.*\}", "0", route.path) for route in client.app.routes}
    assert {"/image/0", "/marks", "/fix"} <= paths
    for path in paths:
        assert client.get(path).status_code == client.post(path).status_code == 403


def test_images_are_served_by_id_with_no_metadata_and_no_file_name(run):
    client = signed_in(run)
    assert b"Lovelace" in Path(run.training.rows.files[0]).read_bytes()
    for query in ("", "?large=true", "?heat=sand", "?box=0&box=0&box=0.5&box=0.5"):
        jpeg = client.get(f"/image/0{query}").content
        assert Image.open(io.BytesIO(jpeg)).size == ((320, 267) if "box" in query else (48, 40))
        assert b"Lovelace" not in jpeg
    for view in [*VIEWS, "/why/0"]:
        assert "lovelace" not in client.get(view).raise_for_status().text
    for name in ("48", "-1", "9" * 30, "..%2Fmarks.json", "lovelace-train-0.jpg"):
        assert client.get(f"/image/{name}").status_code in (404, 422)


def test_an_image_that_has_gone_is_refused_without_its_name(run):
    run.training.rows.files[0] += ".moved"
    response = signed_in(run).get("/image/0")
    assert response.status_code == 404
    assert "lovelace" not in response.text


@pytest.mark.parametrize(
    "address, says",
    [
        ("/search?q=+", "empty"),
        ("/search?q=column:ward", "no column"),
        ("/?class=7", "no such class"),
        ("/?class=x", "“class” given is not valid"),
        ("/?page=5", "no such page"),
        ("/pick?page=5", "no such page"),
        ("/changed", "no such answers"),
        ("/elsewhere", "no such page"),
    ],
)
def test_bad_input_gets_a_page_that_says_what_is_wrong(run, address, says):
    response = signed_in(run).get(address, headers={"Accept": "text/html"})
    assert response.is_client_error
    assert says in response.text
    assert "Back to the cards" in response.text


def test_a_search_gives_each_class_its_share_and_only_images_that_have_the_value(run):
    lookup = Review(run).search("column:site=a")
    is_a = (run.training.rows.data.columns["site"] == "a").to_numpy()
    shares = [(name, is_a[run.training.rows.y == c].mean()) for c, name in enumerate(run.classes)]
    assert [(link.class_name, link.share) for link in lookup.links] == shares
    assert lookup.gallery and is_a[[picture.id for picture in lookup.gallery]].all()


def test_many_writers_lose_no_mark(run):
    clients = [signed_in(run), signed_in(run)]

    def mark(number):
        concept = run.context.settings.vocabulary[number]
        if number % 3 == 2:
            return run.mark(concept)
        amendment = {"concept": concept, "verdict": "shortcut"}
        return clients[number % 3].post("/marks", json=amendment).raise_for_status()

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(mark, range(10)))
    assert sorted(run.marks.concept) == sorted(run.context.settings.vocabulary)


@pytest.mark.parametrize(
    "text, concept, title",
    [
        ("Low contrast", "pixels:contrast", "low contrast"),
        ("bright pictures", "pixels:brightness", "bright pictures"),
        ("site a", "column:site=a", "site a"),
        ("a low wall", "a low wall", "a low wall"),
    ],
)
def test_a_title_finds_its_concept_and_its_end(run, text, concept, title):
    run.mark("column:site=a")
    lookup = Review(run).search(text)
    assert (lookup.concept, lookup.title, lookup.cards[0].title) == (concept, title, title)
    scores = run.concepts.scores([concept], run.training.rows)[:, 0]
    assert scores[lookup.gallery[0].id] == (scores.min() if lookup.low else scores.max())


def test_scripts_have_their_type_whatever_the_system_says(run):
    mimetypes.add_type("text/plain", ".js")
    assert "text/javascript" in signed_in(run).get("/static/page.js").headers["content-type"]


def test_the_chart_is_what_evaluate_says(run, data):
    run.mark("column:site")
    run.fix()
    outcome = Review(run, val=data / "val.csv").outcome()
    shown = outcome.measured
    scored = run.evaluate(data / "val.csv", predictions=data / "outputs.csv")
    worst, _, overall = shown.headline
    at = scored.before.groups.accuracy.idxmin()
    assert (worst.before.value, worst.after.value) == (0, scored.after.groups.accuracy[at])
    assert (overall.after.low, overall.after.high) == scored.after.accuracy_interval
    gained, lost = (strip.count for strip in outcome.changed)
    assert gained - lost == round(20 * (scored.after.accuracy - scored.before.accuracy))
    assert not shown.estimated
    assert Review(run).outcome().measured.headline == shown.headline  # from the record


@pytest.mark.parametrize("run", ["with val"], indirect=True)
def test_the_held_out_images_that_find_kept_are_the_default(run):
    run.mark("column:site")
    run.fix()
    review = Review(run)
    assert review.outcome().measured.count == 20
    assert "val.csv" in review.sets.choices and "val.csv" not in review.sets.unmeasured()


def test_a_copied_project_offers_its_own_files_and_only_splits_that_exist(run, data, tmp_path):
    first = shutil.copytree(data, tmp_path / "first")
    splits = [pd.read_csv(data / f"{name}.csv").assign(split=name) for name in ("train", "val")]
    pd.concat(splits).to_csv(first / "all.csv", index=False)
    encoder = run.context.settings.encoder["name"]
    unspur.find(first / "all.csv", first / "test-run", encoder=encoder, vocabulary=["sand", "fog"])
    copy = shutil.copytree(first, tmp_path / "copy")
    assert choices(unspur.Run(copy / "test-run").training) == {
        "all.csv, val split": (copy / "all.csv", "val"),
        "val.csv": (copy / "val.csv", "val"),
    }
    review = Review(unspur.Run(copy / "test-run"))
    assert review.why(0).answers[0].title.startswith("No model was given")


def test_without_held_out_images_no_accuracy_is_shown(run):
    run.mark("sand")
    run.fix()
    run.mark("fog")  # the result stays on show while the next round is marked
    client = signed_in(run)
    text = client.get("/result").text
    assert "Measure it on images" in text and "tiles" not in text and "truly" not in text
    assert "Unknown whether" in text and "`unspur" not in text
    assert "Earlier repaired model" in text and "download/predictions" not in text
    assert "fix again" in client.post("/download/predictions").json()["detail"]
    why = client.get("/why/0").text
    assert "Before the fix" in why and "After the fix" in why


def test_both_answers_are_explained_by_suspects_and_what_describes_the_class(run):
    run.mark("pixels:brightness")
    run.fix()
    allowed = {"pixels:brightness", *run.findings.query("flagged or role == 'class'").concept}
    why = Review(run).why(0)  # the first class on light ground, where the black box errs
    before, after = why.answers
    assert before.chances[0][0] == "plain" and before.reasons[0].amount > 0
    assert "bright pictures" in [reason.title for reason in before.reasons]
    assert {reason.concept for reason in before.reasons + after.reasons} <= allowed


def test_a_reason_is_no_longer_one_only_if_it_was_removed_and_is_not_listed():
    ruler = views.Reason("ruler", "a ruler", 1.0)
    before = views.Answer("Before", "before", [("mole", 0.9)], [ruler], looks=False)
    after = views.Answer("After", "after", [("wart", 0.9)], [], looks=False)
    assert "no longer" in _change(before, after, gone={"ruler"})
    assert "no longer" not in _change(before, after, gone=set())
    assert "no longer" not in _change(before, replace(after, reasons=[ruler]), gone={"ruler"})


def test_every_changed_answer_can_be_opened(run, monkeypatch):
    monkeypatch.setattr("unspur.page.app.PICTURES_A_PAGE", 2)
    run.mark("column:site")
    run.fix()
    client, strip = signed_in(run), Review(run).outcome().changed[0]
    pages = [client.get(f"/changed?page={page}").text for page in range(-(-strip.count // 2))]
    assert len(set(re.findall(r"why/(\d+)", "".join(pages)))) == strip.count > 2


@pytest.mark.parametrize("run", ["model"], indirect=True)
def test_downloads_are_what_the_library_writes(run, data):
    run.mark("column:site")
    run.fix("last-layer")
    client = signed_in(run, val=data / "val.csv")
    model = client.get("/download/model")
    assert 'filename="run-repaired.zip"' in model.headers["content-disposition"]
    assert "run-repaired/model.safetensors" in zipfile.ZipFile(io.BytesIO(model.content)).namelist()
    assert "column:site" in client.get("/download/card").text
    predictions = pd.read_csv(io.BytesIO(client.get("/download/predictions").content))
    pd.testing.assert_frame_equal(predictions, run.predict(data / "val.csv"), check_dtype=False)
    assert len(pd.read_csv(io.BytesIO(client.get("/download/weights").content))) == 48
    assert "<img" not in client.get("/download/report").text
    assert "data:image/jpeg" in client.get("/download/report-with-pictures").text
    assert "data:image/jpeg" not in (run.path / "report.html").read_text()


def test_a_file_of_weights_has_a_result_and_comes_back_as_one(run, data, tmp_path):
    saved = save_timm(tmp_path / "saved", run.classes)
    run = unspur.find(
        data / "val.csv",
        tmp_path / "weights",
        model=shutil.copy(saved / "model.safetensors", tmp_path),
        architecture="test_resnet",
        model_classes=run.classes,
        transform=PLAIN,
        trust_outputs=True,
        val="none",
        encoder=run.context.settings.encoder["name"],
        vocabulary=["sand", "fog"],
    )
    run.mark("column:site")
    run.fix("last-layer")
    client = signed_in(run)
    assert "Weights for your architecture" in client.get("/result").raise_for_status().text
    model = client.get("/download/model")
    assert 'filename="weights-repaired.safetensors"' in model.headers["content-disposition"]
    card = client.get("/download/card")
    assert 'filename="weights-model-card.md"' in card.headers["content-disposition"]
    assert "test_resnet" in card.text


@pytest.mark.parametrize("name", ["../a.png", "/a.png", "images\\..\\..\\a.png", "C:a.png", ""])
def test_an_upload_stays_in_its_folder(run, name):
    client = signed_in(run)
    batch = client.post("/uploads", json={"files": 1, "size": 1}).json()["batch"]
    response = client.post(f"/uploads/{batch}", params={"name": name}, content=b"x")
    assert "not the name of a file" in response.json()["detail"]


def test_an_uploaded_table_cannot_name_other_files_and_uploads_go_with_the_server(run, data):
    review = Review(run)
    folder = review.uploads.folder(review.uploads.begin(1, 1))
    table = pd.read_csv(data / "val.csv")
    table.assign(path=[data / path for path in table.path]).to_csv(folder / "labels.csv")
    with pytest.raises(InputError, match="outside the folder"):
        uploaded(run.training, folder)
    review.close()
    assert not folder.exists()


@pytest.mark.parametrize("run", ["embeddings"], indirect=True)
def test_a_run_without_images_works_without_pictures(run):
    run.mark("sand")
    run.fix()
    client = signed_in(run)
    for view in ("/", "/search?q=sand", "/result"):
        assert 'src="image' not in client.get(view).raise_for_status().text
    assert 'class="card bare"' in (run.path / "report.html").read_text()
    assert client.get("/image/0").status_code == 404


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_an_address_and_leaves_no_files_when_stopped(
    run, stop, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = "from unspur.cli import main; main()"
    command = [sys.executable, "-c", code, "review", run.path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=\w{48}", address)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"plain" in direct.open(address).read()
            assert list(tmp_path.glob("unspur-uploads-*"))
            process.send_signal(stop)
            assert process.wait(60) == 0
            assert not list(tmp_path.glob("unspur-*"))
        finally:
            process.kill()


def test_a_busy_port_and_a_bad_proxy_address_are_bad_input(run):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="--port"):
        start(run, port=busy.getsockname()[1])
    with pytest.raises(InputError, match="--proxy-url"):
        start(run, proxy_url="hub/proxy")
