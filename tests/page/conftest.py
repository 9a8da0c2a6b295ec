import os
import shutil

import pytest
from shown_runs import cache, data, make, run  # noqa: F401

from unspur.page.server import start

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PATIENCE = 45_000


@pytest.fixture(scope="module")
def browser():
    """Chromium from PATH, or the Firefox that ``UNSPUR_TEST_FIREFOX`` names.

    A stock Firefox needs Playwright 1.58, and saves downloads where Playwright cannot read them.
    """
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    firefox = os.environ.get("UNSPUR_TEST_FIREFOX")
    if not (chromium or firefox):
        pytest.skip("Chromium is not on PATH.")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        if firefox:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        else:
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
def served(request, run, data):  # noqa: F811
    """The page with held-out images, or without them if the test's parameter is False."""
    with start(run, val=data / "val.csv" if getattr(request, "param", True) else None) as served:
        yield served


@pytest.fixture
def page(served, tab):
    tab.goto(served.url)
    return tab
