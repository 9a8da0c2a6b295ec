"""The page as a person uses it, from its address to a model (``apt-get install chromium``)."""

import re
import shutil
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pytest
from browsing import home, loaded, marks, press, search, visit
from PIL import Image
from playwright.sync_api import expect

import unspur
from unspur.evaluate.audit_record import repair_hash
from unspur.page.server import start
from unspur.run.records import Findings

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.mark.parametrize("run", ["model"], indirect=True)
@pytest.mark.parametrize("served", [False], indirect=True)
def test_the_whole_loop_needs_no_terminal(page, run, data, tmp_path):
    assert "token" not in page.url
    search(page, "bright pictures")
    press(page, "Shortcut")
    expect(page.locator("#tally")).to_have_text("1 shortcut")
    page.get_by_role("link", name="Fix", exact=False).first.click()
    with page.expect_download() as report:
        page.get_by_role("link", name="Report with pictures").click()
    assert "has not been repaired" in report.value.path().read_text()
    press(page, "Fix")
    expect(page.locator("h1")).to_have_text("Before and after")
    expect(page.locator("#outcome")).to_contain_text("Measure it on images")
    expect(page.locator(".conclusion h2")).to_contain_text("Unknown whether")

    (folder := tmp_path / "clinic").mkdir()
    for file in (data / "val.csv", *data.glob("*-val-*.jpg")):
        shutil.copy(file, folder)
    chooser = page.locator("[name=images]")
    if page.context.browser.browser_type.name == "chromium":
        chooser.set_input_files(folder)
    else:  # Firefox's driver can give an input files, but not a folder
        chooser.evaluate("(input) => (input.webkitdirectory = false, input.multiple = true)")
        chooser.set_input_files(list(folder.iterdir()))
    press(page, "Measure on these")
    expect(page.locator("#outcome")).to_contain_text("20 held-out images")
    expect(page.locator(".chart tbody tr")).to_have_count(4)

    with page.expect_download() as download:
        page.get_by_role("link", name="Repaired model").click()
    assert download.value.suggested_filename == "run-repaired.zip"
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    encoder = run.context.settings.encoder["name"]
    how = {"model": tmp_path / "run-repaired", "encoder": encoder, "vocabulary": ["sand", "fog"]}
    downloaded = unspur.find(data / "train.csv", tmp_path / "again", trust_outputs=True, **how)
    expected = run.predict(data / "val.csv").plain
    assert list(downloaded.predict(data / "val.csv").plain) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("run", ["table", "prototypes", "concepts"], indirect=True)
def test_open_search_mark_fix_and_see_why(page, run):
    first = page.locator(".card").first
    concept, class_name = first.get_attribute("data-concept"), first.get_attribute("data-class")
    loaded(first.locator(".evidence img").first, "box=" * (run.kind == "prototypes"))
    press(first, "Shortcut")
    expect(first).to_have_attribute("data-verdict", "shortcut")

    search(page, "a dark table top")
    press(page, "Show where")
    loaded(page.locator(".gallery img").first, "heat=")
    page.get_by_label("Reason").first.fill("It is the room")
    press(page, "Fine")
    expect(page.locator(".marked").first).to_contain_text("Fine for every class")
    visit(page, "marks")
    expect(page.get_by_label("Reason").last).to_have_value("It is the room")
    assert marks(run) == [
        [concept, class_name, "shortcut", ""],
        ["a dark table top", "", "fine", "It is the room"],
    ]

    page.get_by_role("link", name="Go on to the fix").click()
    page.wait_for_load_state()
    press(page, "Fix")
    expect(page.locator("#outcome")).to_contain_text("20 held-out images")
    expect(page.locator("#outcome")).not_to_contain_text("Measure it on images")
    assert [mark.concept for mark in run.last_fix.marks if not mark.accepted] == [concept]
    assert page.locator(".shift").count() == 2 * run.context.settings.is_bottleneck
    if run.kind == "prototypes":
        expect(page.locator(".conclusion .answer")).to_have_text("Removed")
        expect(page.locator(".tested .answer").last).to_have_text("Removed")
        expect(page.locator("#outcome")).not_to_contain_text("not tested")
        expect(page.locator("#outcome")).not_to_contain_text("Cannot tell")

    page.get_by_role("link", name="1 Review").click()
    page.wait_for_load_state()
    page.locator(".shot button").first.click()
    why = page.get_by_role("dialog", name="Why this image got its answer")
    expect(why.locator(".stage")).to_have_count(3)
    loaded(why.locator("img").last)
    if run.kind == "prototypes":
        why.get_by_role("button", name="Show where").last.click()
        loaded(why.locator("img").last, "box=")


def test_markup_in_names_stays_text_and_controls_are_labelled(page, run):
    run.mark(HOSTILE + " too", class_name=HOSTILE, reason="</script>" + HOSTILE)
    run.fix()
    views = ["", "?class=0", "pick", "marks", f"search?q={HOSTILE}", f"search?q=column:{HOSTILE}"]
    addresses = [home(page) + view for view in [*views, "fix"]]
    for address in [*addresses, (run.path / "report.html").as_uri()]:
        page.goto(address)
        expect(page.locator(".frame")).to_contain_text(HOSTILE)
        if address.endswith("fix"):
            expect(page.locator("#outcome")).to_contain_text(HOSTILE)
        assert page.locator("img[src=x], [onerror]").count() == 0
        nameless = """[...document.querySelectorAll("input:not([type=hidden]), button, img, a")]
            .filter((e) => !(e.ariaLabel || e.alt || e.labels?.length || e.textContent.trim()
                || e.querySelector("img[alt]")))"""
        assert page.evaluate(nameless + ".map((e) => e.outerHTML)") == []


def test_the_report_reads_alone_on_a_phone(tab, run, data, tmp_path):
    run.mark("column:site", reason="the clinic", name="the ward")
    run.fix()
    day_before_writing = date.today()
    run.evaluate(data / "val.csv", predictions=data / "outputs.csv")
    tab.set_viewport_size({"width": 375, "height": 700})
    tab.goto((run.path / "report.html").as_uri())
    cover = tab.locator(".cover")
    for text in ("is better", "Worse for", "the ward", repair_hash(run.last_fix), "signature"):
        expect(cover).to_contain_text(text)
    expect(cover).to_contain_text(re.compile(f"Written on ({day_before_writing}|{date.today()})"))
    expect(cover).to_contain_text("Did the marks do it?")
    assert cover.evaluate("(cover) => cover.getBoundingClientRect().bottom <= innerHeight")
    loaded(cover.locator("img"), "thumbnails/")
    loaded(tab.locator(".card .evidence img").first, "thumbnails/")
    expect(tab.locator(".no-pictures")).to_be_hidden()

    shutil.copy(run.path / "report.html", tmp_path)
    tab.goto((tmp_path / "report.html").as_uri())
    expect(tab.locator(".no-pictures")).to_be_visible()
    assert tab.locator("img:visible").count() == 0
    for text in ("A shortcut is", "the clinic", "20 held-out images"):
        expect(tab.locator("main")).to_contain_text(text)
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    sensitivities = re.findall(r"(?i)sensitivity\b.{0,10}", tab.locator("main").text_content())
    assert set(sensitivities) == {"sensitivity for plain"}


def test_the_report_of_200_images_is_under_5_mb_with_its_pictures(tab, run, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(["x", "y"], 200) for name in ["label", *"abcde"]})
    table["path"] = [f"{number}.jpg" for number in table.index]
    for path in table.path:
        noise = rng.integers(256, size=(256, 256, 3), dtype=np.uint8)  # the hardest to compress
        Image.fromarray(noise).save(tmp_path / path)
    table.to_csv(tmp_path / "noise.csv", index=False)
    how = {"encoder": run.context.settings.encoder["name"], "vocabulary": ["sand", "fog"]}
    noisy = unspur.find(tmp_path / "noise.csv", tmp_path / "noisy", **how)
    cards = pd.concat([noisy.search(f"column:{name}") for name in "abcde"], ignore_index=True)
    noisy.store.commit(Findings(cards.assign(flagged=True, strength=1.0, priority=cards.index + 1)))
    with start(noisy) as served:
        tab.goto(served.url)
        visit(tab, "fix")
        with tab.expect_download() as report:
            tab.get_by_role("link", name="Report with pictures").click()
        report.value.save_as(file := tmp_path / "report.html")
    assert 3_000_000 < file.stat().st_size < 5_000_000
    tab.goto(file.as_uri())
    loaded(tab.locator(".card .evidence img").first, "data:image/jpeg")


def test_a_copied_project_offers_its_own_sets_and_has_no_model_to_quote(tab, run, data, tmp_path):
    first = shutil.copytree(data, tmp_path / "first")
    splits = [pd.read_csv(data / f"{name}.csv").assign(split=name) for name in ("train", "val")]
    pd.concat(splits).to_csv(first / "all.csv", index=False)
    how = {"encoder": run.context.settings.encoder["name"], "vocabulary": ["sand", "fog"]}
    unspur.find(first / "all.csv", first / "run", val="none", **how)
    copy = shutil.copytree(first, tmp_path / "copy")
    (first / "val.csv").rename(first / "val-of-the-first.csv")
    copied = unspur.Run(copy / "run")
    with start(copied) as served:
        tab.goto(served.url)
        tab.locator("[data-opens]").first.click()
        expect(tab.locator("#why")).to_contain_text("No model was given")
        expect(tab.locator("#why")).not_to_contain_text("The model")
        copied.fix("none")
        visit(tab, "fix")
        expect(tab.locator("option")).to_have_text(["None", "all.csv, val split", "val.csv"])


def test_images_that_have_moved_get_a_message(served, tab, run):
    run.training.rows.files[:] = [file + ".moved" for file in run.training.rows.files]
    tab.goto(served.url)
    expect(tab.locator("#missing")).to_be_visible()
    expect(tab.locator(".shot").first).to_have_text("No picture")


def test_only_the_browser_that_had_the_token_gets_in(page, browser):
    root = home(page).rsplit("/", 2)[0]
    stranger = browser.new_context().new_page()
    for address in (root, home(page), home(page) + "image/0"):
        stranger.goto(address)
        expect(stranger.locator("body")).to_contain_text("with its token")
    stranger.context.close()
    page.goto(root + "/marks")
    expect(page.locator("h1")).to_have_text("Your marks")


def test_another_local_server_is_sent_no_cookie(page, make, tmp_path):
    with start(make("table", tmp_path / "other")) as other:
        root = other.url.split("?")[0]
        assert page.context.cookies(home(page)) and not page.context.cookies(root)


def test_every_link_works_behind_a_proxy_that_adds_a_prefix(tab, run):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    with start(run, proxy_url="http://127.0.0.1:{port}/user/ada/proxy") as served:
        tab.goto(served.url)
        press(tab, "Shortcut")
        expect(tab.locator("#tally")).to_have_text("1 shortcut")
        search(tab, "sand")
        loaded(tab.locator(".gallery img").first)
        visit(tab, "fix")
        press(tab, "Fix")
        with tab.expect_download() as download:
            tab.get_by_role("link", name="Predictions").click()
        assert download.value.suggested_filename == "run-predictions.csv"
        assert all("/user/ada/proxy/" in url for url in asked)
        assert all(c["path"].startswith("/user/ada/proxy/") for c in tab.context.cookies())
