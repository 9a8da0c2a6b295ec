import io
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from starlette.testclient import TestClient

from unspur.errors import InputError
from unspur.page.app import build_app
from unspur.page.guard import Keys
from unspur.page.server import start
from unspur.page.session import Review
from unspur.store.marks_file import Mark

VIEWS = ["/", "/?class=1", "/search?q=sand", "/search?q=column:site", "/pick", "/fix", "/marks"]


def signed_in(run, **options):
    keys = Keys()
    app = build_app(Review(run, **options), keys)
    headers, cookies = {"X-CSRF-Token": keys.csrf}, {keys.cookie: keys.token}
    return TestClient(app, base_url="http://127.0.0.1", headers=headers, cookies=cookies)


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
        assert Image.open(io.BytesIO(jpeg)).size == (48, 40)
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
    [("/search?q=+", "empty"), ("/search?q=column:ward", "no column"), ("/?class=7", "no such")],
)
def test_bad_input_gets_a_page_that_says_what_is_wrong(run, address, says):
    response = signed_in(run).get(address, headers={"Accept": "text/html"})
    assert response.status_code == 400
    assert says in response.text
    assert "Back to the cards" in response.text


def test_a_search_gives_each_class_its_share_and_only_images_that_have_the_value(run):
    lookup = Review(run).look_up("column:site=a", [])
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
        put = {"concept": concept, "class_name": None, "verdict": "shortcut"}
        return clients[number % 3].post("/marks", json={"put": put}).raise_for_status()

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(mark, range(10)))
    assert sorted(run.marks.concept) == sorted(run.context.settings.vocabulary)


def test_undo_restores_what_a_mark_replaced_and_keeps_later_marks(run):
    review, (first, second) = Review(run), run.classes
    run.mark("sand", class_name=first, reason="beach")
    step = review.change(Mark("sand", accepted=True), None, [])
    run.mark("sand", class_name=second)
    review.undo(step)
    assert sorted(run.marks["class"]) == [first, second]
    assert "beach" in list(run.marks.reason)


def test_the_chart_is_what_evaluate_says(run, data):
    run.mark("column:site")
    run.fix()
    shown = Review(run, val=data / "val.csv").outcome()
    scored = run.evaluate(data / "val.csv", predictions=data / "outputs.csv")
    worst, _, overall = shown.headline
    assert (worst.before.value, worst.after.value) == (0, scored.after.worst_group)
    assert (overall.after.low, overall.after.high) == scored.after.accuracy_interval
    gained, lost = (strip.count for strip in shown.changed)
    assert gained - lost == round(20 * (scored.after.accuracy - scored.before.accuracy))
    assert shown.held_out and not shown.estimated
    assert Review(run).outcome().headline == shown.headline  # from the record of that evaluation


def test_on_training_rows_the_groups_are_estimates_and_the_page_says_so(run):
    run.mark("sand")
    run.fix()
    run.mark("fog")  # the result stays on show while the next round is marked
    client = signed_in(run)
    text = client.get("/fix").text
    assert "Measured on the training images" in text
    assert "estimated from what you marked" in text
    assert "truly" not in text
    assert client.get("/marks").json()["stale"]
    assert "After the fix" in client.get("/why/0").text


@pytest.mark.parametrize("run", ["embeddings"], indirect=True)
def test_a_run_without_images_works_without_pictures(run):
    run.mark("sand")
    run.fix()
    client = signed_in(run)
    for view in ("/", "/search?q=sand", "/fix"):
        assert 'src="image' not in client.get(view).raise_for_status().text
    assert 'class="card bare"' in (run.path / "report.html").read_text()
    assert client.get("/image/0").status_code == 404


def test_the_command_prints_an_address_that_is_ready_and_stops_on_ctrl_c(run):
    code = "from unspur.cli import main; main()"
    command = [sys.executable, "-c", code, "review", run.path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=\w{48}", address)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"plain" in direct.open(address).read()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_busy_port_and_a_bad_proxy_address_are_bad_input(run):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="--port"):
        start(run, port=busy.getsockname()[1])
    with pytest.raises(InputError, match="--proxy-url"):
        start(run, proxy_url="hub/proxy")
