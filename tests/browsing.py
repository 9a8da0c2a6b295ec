"""Steps that the browser tests share."""

from playwright.sync_api import expect


def marks(run):
    table = run.marks.astype(object).fillna("")
    return table[["concept", "class", "verdict", "reason"]].to_numpy().tolist()


def home(page):
    return page.url.split("?")[0].rpartition("/")[0] + "/"


def visit(page, view):
    page.goto(home(page) + view)


def search(page, phrase):
    page.get_by_label("Look for a phrase").fill(phrase)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(phrase)
    page.wait_for_load_state()


def loaded(image, part=""):
    """Wait until the image is drawn, from an address that holds ``part``."""
    image.scroll_into_view_if_needed()
    check = """async (i, part) => {
        for (let tries = 0; tries < 1200; tries++) {
            if (i.src.includes(part) && i.complete && i.naturalWidth > 0) return true;
            await new Promise((done) => setTimeout(done, 50));
        }
    }"""
    assert image.evaluate(check, part)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
