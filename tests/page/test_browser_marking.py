"""Marking in a browser loses nothing, and acts on what the person sees."""

import pytest
from browsing import marks, press, search, visit
from playwright.sync_api import expect

from unspur.api import Run
from unspur.errors import InputError
from unspur.page import session
from unspur.run.records import Findings


@pytest.fixture
def flagged(run):
    """Four cards, all possible shortcuts."""
    tables = [run.search(name).nlargest(1, "strength") for name in ("sand", "fog", "sky", "wall")]
    table = tables[0].iloc[:0].reindex(range(4)).astype(object)
    table[:] = [one.iloc[0] for one in tables]
    run.store.commit(Findings(table.infer_objects().assign(flagged=True, priority=range(1, 5))))


pytestmark = pytest.mark.usefixtures("flagged")


def test_the_keyboard_marks_widens_gives_a_reason_and_undoes(page, run):
    card = page.locator(".card").nth(1)
    class_name = card.get_attribute("data-class")
    page.keyboard.type("jsa")
    expect(card.locator(".marked")).to_contain_text("Shortcut for every class")
    page.keyboard.type("rsurface\nf")
    expect(card).to_have_attribute("data-verdict", "fine")
    assert marks(run) == [["fog", "", "fine", "surface"]]

    page.keyboard.type("uuu")
    expect(card.locator(".marked")).to_contain_text("Shortcut for this class")
    assert marks(run) == [["fog", class_name, "shortcut", ""]]
    search(page, "sand")
    page.keyboard.type("/")
    page.keyboard.press("Escape")
    page.keyboard.type("u")
    expect(page.locator("#said")).to_contain_text("Undone. “fog” is no longer marked")
    assert marks(run) == []


def test_a_reason_outlives_a_reload_and_a_failed_save(page, run, monkeypatch):
    page.keyboard.type("s")
    expect(page.locator("#tally")).to_have_text("1 shortcut")
    page.keyboard.type("rhalf")
    page.reload()
    reason = page.get_by_label("Reason").first
    expect(reason).to_have_attribute("value", "half")
    assert marks(run)[0][3] == "half"

    def refuse(*arguments):
        raise InputError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(Run, "amend", refuse)
        reason.fill("whole")
        page.keyboard.press("Enter")
        expect(page.locator("#said")).to_have_text("The disk is full.")
        expect(reason).to_have_value("whole")
    expect(reason).to_have_attribute("value", "whole")
    assert marks(run)[0][3] == "whole"


def test_two_tabs_and_the_library_keep_each_others_work(page, run):
    page.keyboard.type("s")
    expect(page.locator("#tally")).to_have_text("1 shortcut")
    page.keyboard.type("r")
    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_label("Reason").first.fill("from B")
    other.keyboard.press("Enter")
    expect(other.locator("#said")).to_contain_text("from B")
    run.mark("a shadow")
    page.bring_to_front()
    press(page, "Fine")
    expect(page.get_by_label("Reason").first).to_have_value("from B")
    expect(page.locator(".card").first).to_have_attribute("data-verdict", "fine")
    assert [row[2:] for row in marks(run)] == [["fine", "from B"], ["shortcut", ""]]


def test_keys_act_on_the_card_that_fills_the_view_and_a_double_click_marks(page, run):
    page.set_viewport_size({"width": 1280, "height": 600})
    page.locator(".card").nth(1).evaluate("(card) => scrollTo(0, card.offsetTop - 170)")
    page.keyboard.type("s")
    page.locator("[data-action=shortcut]").nth(3).dblclick()
    expect(page.locator("#tally")).to_have_text("2 shortcuts")
    page.reload()
    assert list(run.marks.concept) == ["fog", "wall"]


def test_still_to_review_leads_to_the_first_unmarked_card(served, tab, run, monkeypatch):
    monkeypatch.setattr(session, "CARDS_A_PAGE", 2)
    run.mark("sand", "fog", "sky")
    tab.goto(served.url)
    visit(tab, "marks")
    tab.get_by_role("link", name="Still to review: 1").click()
    expect(tab.locator(".card:focus .priority")).to_have_text("4")
    expect(tab.locator(".card:focus")).to_have_attribute("data-concept", "wall")


def test_j_goes_on_to_the_next_page_and_the_end_says_all_reviewed(served, tab, run, monkeypatch):
    monkeypatch.setattr(session, "CARDS_A_PAGE", 2)
    run.store.commit(Findings(run.findings))
    tab.goto(served.url)
    tab.keyboard.type("sjf")
    expect(tab.locator("[data-left]")).to_have_text("2")
    tab.keyboard.type("j")
    expect(tab.locator(".card").first).to_have_attribute("data-concept", "sky")
    tab.wait_for_load_state()
    tab.keyboard.type("fjf")
    expect(tab.get_by_text("All reviewed.")).to_be_visible()

    visit(tab, "marks")
    run.mark("a shadow")
    expect(tab.locator(".card")).to_have_count(5)
    press(tab, "Unmark")
    expect(tab.locator(".card")).to_have_count(4)
    expect(tab.get_by_text("All reviewed.")).to_be_hidden()


def test_a_saved_reason_outlives_the_browsers_undo_and_an_unmarking(page, run):
    page.keyboard.type("srsurface\n")
    expect(page.locator("#said")).to_contain_text("surface")
    page.keyboard.press("Control+z")
    page.keyboard.type("c")
    expect(page.locator("#said")).to_contain_text("no longer marked")
    expect(page.get_by_label("Reason").first).to_have_value("surface")
    page.keyboard.type("f")
    expect(page.locator(".card").first).to_have_attribute("data-verdict", "fine")
    assert marks(run)[0][2:] == ["fine", "surface"]


def test_a_mark_that_reaches_another_card_says_so_first_and_back_returns(served, tab, run):
    run.store.commit(Findings(run.findings.assign(also=["", "", "grit", ""])))
    tab.goto(served.url)
    tab.keyboard.type("jj")
    search(tab, "grit")
    expect(tab.locator(".lookup .reaches")).to_contain_text("also decides “sky”")
    expect(tab.locator(".related a")).to_have_text("“sky”")
    tab.get_by_role("link", name="Back to the cards").click()
    expect(tab.locator(".card:focus")).to_have_attribute("data-concept", "sky")


def test_the_cards_start_in_the_order_of_priority_and_can_be_renamed(served, tab, run):
    run.store.commit(Findings(run.findings.assign(priority=[3, 1, 4, 2])))
    tab.goto(served.url)
    expect(tab.locator(".card h3")).to_contain_text(["fog", "wall", "sand", "sky"])
    press(tab, "Rename")
    tab.get_by_label("New name").fill("haze")
    tab.keyboard.press("Enter")
    expect(tab.locator(".card h3").first).to_contain_text("haze")
    assert run.store.names() == {"fog": "haze"}
