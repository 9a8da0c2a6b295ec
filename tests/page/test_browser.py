"""The page as a person uses it, in Chromium (``apt-get install chromium``)."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from unspur import progress
from unspur.api import Run
from unspur.page.server import start

HOSTILE = "<img src=x onerror=alert(1)>"
QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run"),
]
PATIENCE = 60_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH.")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def tab(browser):
    """A tab that fails the test on any alert, script error, or request to another machine."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(PATIENCE)
    context.on("dialog", lambda dialog: (faults.append("an alert"), dialog.dismiss()))
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    local = ("http://127.0.0.1:", "file:", "data:")
    context.on("request", lambda asked: asked.url.startswith(local) or faults.append(asked.url))
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture
def page(tab, run, data):
    with start(run, val=data / "val.csv") as served:
        tab.goto(served.url)
        yield tab
        tab.goto("about:blank")


def marks(run):
    table = run.marks.astype(object).fillna("")
    return table[["concept", "class", "verdict", "reason"]].to_numpy().tolist()


def search(page, phrase):
    page.get_by_label("Look for a phrase").fill(phrase)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(phrase)
    page.wait_for_load_state()


def loaded(page, image, part=""):
    check = "([i, part]) => i.src.includes(part) && i.complete && i.naturalWidth > 0"
    page.wait_for_function(check, arg=[image.element_handle(), part])


@pytest.mark.parametrize("run", ["table", "prototypes", "concepts"], indirect=True)
def test_open_search_mark_reload_fix_and_see_the_result(page, run):
    assert "token" not in page.url
    first = page.locator(".card").first
    concept, class_name = first.get_attribute("data-concept"), first.get_attribute("data-class")
    loaded(page, first.locator(".evidence img").first, "box=" * (run.kind == "prototypes"))
    first.get_by_role("button", name="Shortcut").click()
    expect(first).to_have_attribute("data-verdict", "shortcut")

    search(page, "a dark table top")
    page.get_by_role("button", name="Show where").first.click()
    loaded(page, page.locator(".gallery img").first, "heat=")
    page.get_by_label("Reason").first.fill("It is the room")
    page.get_by_role("button", name="Fine").first.click()
    expect(page.locator(".verdict").first).to_contain_text("Fine for every class")
    page.reload()
    expect(page.get_by_label("Reason").first).to_have_value("It is the room")
    assert marks(run) == [
        [concept, class_name, "shortcut", ""],
        ["a dark table top", "", "fine", "It is the room"],
    ]

    page.get_by_role("link", name="Fix 1 marked").click()
    page.get_by_role("button", name="Fix", exact=True).click()
    expect(page.locator("h1")).to_have_text("Before and after")
    expect(page.locator(".chart tbody tr")).to_have_count(4)
    expect(page.locator("#outcome")).to_contain_text("20 held-out images")
    expect(page.locator(".command").first).to_contain_text("unspur export")
    assert [mark.concept for mark in run.last_fix.marks if not mark.accepted] == [concept]
    assert page.locator(".shift").count() == 2 * run.context.settings.is_bottleneck

    page.get_by_role("link", name="Review").click()
    page.locator(".shot button").first.click()
    why = page.get_by_role("dialog", name="Why this image got its prediction")
    expect(why).to_contain_text("After the fix")
    loaded(page, why.locator("img"))


@pytest.mark.parametrize(
    "run, drawn", [("table", "heat="), ("prototypes", "box=")], indirect=["run"]
)
def test_an_explanation_shows_where(page, drawn):
    page.locator(".shot button").first.click()
    where = page.locator("#why").get_by_role("button", name="Show where")
    expect(page.locator(".reason").first).to_be_visible()
    where.first.click()
    loaded(page, page.locator(".stage img"), drawn)


def test_the_keyboard_marks_widens_gives_a_reason_and_undoes(page, run):
    card = page.locator(".card").nth(1)
    concept, class_name = card.get_attribute("data-concept"), card.get_attribute("data-class")
    page.keyboard.type("jsa")
    expect(card.locator(".verdict")).to_contain_text("Shortcut for every class")
    page.keyboard.type("rsurface\n")
    expect(page.locator("#said")).to_contain_text("every class")
    page.keyboard.type("f")
    expect(card).to_have_attribute("data-verdict", "fine")
    assert marks(run) == [[concept, "", "fine", "surface"]]

    page.keyboard.type("uuu")
    expect(card.locator(".verdict")).to_contain_text("Shortcut for this class")
    assert marks(run) == [[concept, class_name, "shortcut", ""]]
    page.reload()
    page.keyboard.type("u")
    expect(card.locator(".verdict")).to_be_empty()
    assert marks(run) == []


def test_two_tabs_and_the_library_keep_each_others_marks(page, run):
    other = page.context.new_page()
    other.goto(page.url)
    run.mark("a shadow")
    page.locator("[data-action=shortcut]").nth(0).click()
    other.locator("[data-action=shortcut]").nth(1).click()
    for tab in (page, other):
        expect(tab.locator("#tally")).to_have_text("3 marked")
    page.keyboard.type("u")
    expect(page.locator("#tally")).to_have_text("2 marked")
    second = other.locator(".card").nth(1).get_attribute("data-concept")
    assert list(run.marks.concept) == ["a shadow", second]


def test_picked_images_define_a_concept(page, run):
    page.get_by_role("link", name="Pick images").click()
    page.wait_for_load_state()
    for place in (0, 3, 5):
        page.locator("[data-action=pick]").nth(place).click()
    page.get_by_label("Name what the picked images share").fill("the odd glow")
    page.get_by_role("button", name="Find more like these").click()
    expect(page.locator("h1")).to_contain_text("the odd glow")
    page.wait_for_load_state()
    page.get_by_role("button", name="Shortcut").first.click()
    expect(page.locator("#tally")).to_have_text("1 marked")
    assert run.marks.concept[0] == "the odd glow"
    assert len(run.marks.examples[0]) == 3


def test_a_fix_shows_progress_survives_a_reload_and_can_be_cancelled(page, run, monkeypatch):
    def endless(self, **options):
        with progress.bar("Fitting slowly", 10) as advance:
            advance(4)
            while not threading.Event().wait(0.02):
                advance(0)

    monkeypatch.setattr(Run, "fix", endless)
    run.mark("sand")
    page.goto(page.url + "fix")
    page.get_by_role("button", name="Fix", exact=True).click()
    expect(page.locator("#doing")).to_have_text("Fitting slowly")
    page.reload()
    expect(page.locator("progress")).to_have_attribute("value", "4")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("Cancelled")


def test_markup_in_names_stays_text_and_controls_are_labelled(page, run):
    run.mark(HOSTILE + " too", class_name=HOSTILE, reason="</script>" + HOSTILE)
    run.fix()
    home = page.url
    views = ["", "?class=0", "pick", "fix", f"search?q={HOSTILE}", f"search?q=column:{HOSTILE}"]
    for address in [*(home + view for view in views), (run.path / "report.html").as_uri()]:
        page.goto(address)
        expect(page.locator(".side")).to_contain_text(HOSTILE)
        assert page.locator("img[src=x], [onerror]").count() == 0
        nameless = """[...document.querySelectorAll("input:not([type=hidden]), button, img, a")]
            .filter((e) => !(e.ariaLabel || e.alt || e.labels?.length || e.textContent.trim()
                || e.querySelector("img[alt]")))"""
        assert page.evaluate(nameless + ".map((e) => e.outerHTML)") == []
    loaded(page, page.locator(".card img").first, "thumbnails/")
    page.goto(home + "fix")
    expect(page.locator("#marks")).to_contain_text(f"shortcut for {HOSTILE}")


def test_a_browser_without_the_token_sees_nothing(page, browser):
    stranger = browser.new_context().new_page()
    for view in ("", "image/0", "marks"):
        assert stranger.goto(page.url + view).status == 403
        expect(stranger.locator("body")).to_contain_text("with its token")
    stranger.context.close()


def test_every_link_works_behind_a_proxy_that_adds_a_prefix(tab, run):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    with start(run, proxy_url="http://127.0.0.1:{port}/user/ada/proxy") as served:
        tab.goto(served.url)
        tab.locator("[data-action=shortcut]").first.click()
        expect(tab.locator("#tally")).to_have_text("1 marked")
        search(tab, "sand")
        loaded(tab, tab.locator(".gallery img").first)
        assert all("/user/ada/proxy/" in url for url in asked)
        assert [cookie["path"] for cookie in tab.context.cookies()] == ["/user/ada/proxy"]
        tab.goto("about:blank")
