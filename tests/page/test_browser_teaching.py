"""Teaching a concept in a browser, by picking images and by yes and no."""

import pytest
from browsing import loaded, press, search, visit
from playwright.sync_api import expect


def said(run, name):
    """The answers, by training row."""
    rows = {key.decode(): row for row, key in enumerate(run.training.rows.keys)}
    return {rows[key]: shows for key, shows in run.store.answers()[name].shows.items()}


def asked(page):
    expect(page.locator(".question")).to_have_count(10)
    return page.locator(".question").evaluate_all("(all) => all.map((one) => +one.dataset.id)")


def test_answers_by_key_and_click_are_saved_counted_and_can_be_corrected(page, run):
    search(page, "sand")
    page.keyboard.type("t")
    first = asked(page)
    loaded(page.locator("#closer img"), "large")
    page.keyboard.type("ynx")
    press(page.locator(".question").nth(3), "Yes")
    expect(page.locator(".tally")).to_have_text("3 answers 2 yes, 1 no")
    assert said(run, "sand") == {first[0]: True, first[1]: False, first[3]: True}

    page.keyboard.type("nnnnnn")
    expect(page.locator(".question[data-answer]")).to_have_count(0)
    assert not set(asked(page)) & set(first)
    page.keyboard.press("Backspace")
    page.keyboard.type("y")
    expect(page.locator(".tally")).to_have_text("9 answers 3 yes, 6 no")
    assert said(run, "sand")[first[9]]
    visit(page, "marks")
    expect(page.locator(".card")).to_contain_text("9 answers")


@pytest.mark.parametrize("served", [False], indirect=True)
def test_picked_images_need_a_free_name_and_outlast_any_marking(page, run):
    def pick_and_name(*names):
        visit(page, "pick")
        picks = [page.locator("[data-action=pick]").nth(place) for place in (0, 3, 5)]
        for button in picks:
            button.click()
        ids = [int(button.get_attribute("data-id")) for button in picks]
        for name in names:
            page.get_by_label("Name what the picked images share").fill(name)
            with page.expect_response("**/concepts"):
                press(page, "Teach it")
            expect(page.locator("#tray .primary[aria-busy=true]")).to_have_count(0)
        return ids

    ids = pick_and_name("Tint", "Sand", "low contrast", "Bench B")
    expect(page.locator("h1")).to_contain_text("Bench B")
    assert list(run.store.answers()) == ["bench b"]
    asked(page)
    page.keyboard.type("scf")
    expect(page.locator(".card")).to_have_attribute("data-verdict", "fine")
    search(page, "Bench B")
    expect(page.locator("a.teach").first).to_contain_text("3 answers")
    assert said(run, "bench b") == dict.fromkeys(ids, True)
    assert not list(run.path.glob("examples/*.jpg"))

    pick_and_name("bench b")
    expect(page.locator("#said")).to_contain_text("Choose another name")
    expect(page.locator("#picked img")).to_have_count(3)
