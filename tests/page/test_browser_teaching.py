"""Teaching a concept in a browser, by picking images and by yes and no."""

import pytest
from browsing import loaded, marks, press, search, visit
from playwright.sync_api import expect

from unspur.run.records import Findings


def said(run, name):
    """The answers, by training row."""
    rows = {key.decode(): row for row, key in enumerate(run.training.rows.keys)}
    return {rows[key]: shows for key, shows in run.store.answers()[name].shows.items()}


def ids_of(tiles):
    return tiles.evaluate_all("(all) => all.map((one) => +one.dataset.id)")


def asked(page):
    expect(page.locator("#questions .question")).to_have_count(10)
    return ids_of(page.locator("#questions .question"))


def test_answers_by_key_and_click_are_saved_counted_and_can_be_corrected(page, run):
    search(page, "sand")
    page.keyboard.type("t")
    first = asked(page)
    loaded(page.locator("#closer img"), "large")
    page.keyboard.type("ynx")
    press(page.locator(".question").nth(3), "Yes")
    expect(page.locator(".tally")).to_have_text("3 answers 2 yes, 1 no, 1 not sure")
    assert said(run, "sand") == {first[0]: True, first[1]: False, first[3]: True}

    page.keyboard.type("nnnnnn")
    expect(page.locator("#questions .question[data-answer]")).to_have_count(0)
    assert not set(asked(page)) & set(first)
    page.keyboard.press("Backspace")
    page.keyboard.type("y")
    expect(page.locator(".tally")).to_have_text("9 answers 3 yes, 6 no, 1 not sure")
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

    ids = pick_and_name("Tint", "low contrast", "Bench B")
    expect(page.locator("h1")).to_contain_text("Bench B")
    assert list(run.store.answers()) == ["bench b"]
    asked(page)
    page.locator(".card").scroll_into_view_if_needed()
    page.keyboard.type("scf")
    expect(page.locator(".card")).to_have_attribute("data-verdict", "fine")
    search(page, "Bench B")
    expect(page.locator("a.teach").first).to_contain_text("3 answers")
    assert said(run, "bench b") == dict.fromkeys(ids, True)
    assert not list(run.path.glob("examples/*.jpg"))

    pick_and_name("bench b")
    expect(page.locator("#said")).to_contain_text("Choose another name")
    expect(page.locator("#picked img")).to_have_count(3)


def test_teaching_marks_its_own_class_and_its_answers_can_be_taken_back_or_changed(page, run):
    other, own = run.classes
    run.mark("sand", class_name=other, accept=True)
    visit(page, f"teach?concept=sand&class={own}")
    expect(page.locator(".card h3")).to_contain_text(f"sand in {own}")
    first = asked(page)
    press(page, "Shortcut")
    page.keyboard.type("ynyu")
    expect(page.locator("#said")).to_have_text("The last answer was taken back.")
    assert said(run, "sand") == {first[0]: True, first[1]: False}
    assert marks(run) == [["sand", other, "fine", ""], ["sand", own, "shortcut", ""]]
    expect(page.locator("#lesson")).to_contain_text("Keep going")

    page.reload()
    page.get_by_text("Review or change your answers").click()
    press(page.locator(f"#answered [data-id='{first[1]}']"), "Yes")
    expect(page.locator(".tally")).to_have_text("2 answers 2 yes, 0 no")
    page.keyboard.type("u")
    expect(page.locator(".tally")).to_have_text("2 answers 1 yes, 1 no")

    paths = run.training.rows.data.paths
    run.teach("sand", {path: row % 2 == 0 for row, path in enumerate(paths)})
    page.reload()
    expect(page.locator("#lesson")).to_contain_text("You can stop")


def test_a_word_of_the_vocabulary_can_name_a_concept_that_is_renamed_and_deleted(page, run):
    run.store.commit(Findings(run.findings.query("concept != 'snow'")))
    visit(page, "pick")
    page.locator("[data-action=pick]").first.click()
    page.get_by_label("Name what the picked images share").fill("snow")
    press(page, "Teach it")
    expect(page.locator("h1")).to_have_text("Do these show “snow”?")
    visit(page, "marks")
    press(page, "Rename")
    page.get_by_label("New name").fill("frost")
    page.keyboard.press("Enter")
    expect(page.locator(".card h3 a")).to_have_text("frost")
    search(page, "frost")
    expect(page.locator("a.teach").first).to_contain_text("1 answer")
    visit(page, "marks")
    page.get_by_text("Delete", exact=True).click()
    press(page, "Delete it, with its marks and answers")
    expect(page.locator(".card")).to_have_count(0)
    assert not run.store.answers() and not run.store.names()
