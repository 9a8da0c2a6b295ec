"""Patterns and experiments on a card, before a fix and after."""

import re

import pytest
from browsing import loaded, press, search, visit
from playwright.sync_api import expect
from tagged import CLASSES, by_the_tag, tag_pattern, write_tagged

from unspur.page.server import start
from unspur.report.cards import Cards
from unspur.run.records import Experiments, Findings


@pytest.fixture
def run(find, work):
    write_tagged(work / "tagged")
    return find("tagged/train.csv", model=by_the_tag, model_classes=CLASSES)


def test_a_pattern_has_close_ups_a_map_and_its_experiments_before_and_after(tab, run):
    name = tag_pattern(run)
    run.probe(name)
    with start(run) as served:
        tab.goto(served.url)
        search(tab, name.replace(":", " "))
        card = tab.locator(".card[data-class=down]")
        loaded(card.locator(".close img").first, "box=0.0000&box=0.0000")
        loaded(card.locator(".map img"), "drawing")
        loaded(card.locator(".pair.flipped img").first, "drawing")
        expect(card.locator(".uses")).to_have_text("Yes")
        expect(card).to_contain_text(run.store.read(Experiments).verdicts[name].evidence)

        expect(card).to_contain_text(re.compile(r"made the model answer \S+ for \d+ of them"))
        expect(card).to_contain_text("A control is the same picture")
        card.locator(".evidence button").first.click()
        expect(tab.locator(".in-image")).to_contain_text("which this model uses in experiments")
        tab.keyboard.press("Escape")
        card.locator(".pair button").first.click()
        expect(tab.locator("#enlarged img")).to_have_count(2)
        tab.keyboard.press("Escape")

        press(card, "Wrong: this image does not show it")
        expect(tab.locator(".lookup .teach")).to_contain_text("1 answer")
        assert list(run.store.answers()[name].shows.values()) == [False]
        press(tab, "Undo")
        expect(tab.locator(".lookup .teach")).to_have_text("Teach")

        press(card, "Shortcut")
        expect(tab.locator("#tally")).to_have_text("1 shortcut")
        [check] = run.fix().checks
        expect(card.locator(".uses").last).to_have_text(f"{check.outcome.capitalize()} after it")
        card.locator(".evidence button").first.click()
        expect(tab.locator(".stage")).to_have_count(3)
        loaded(tab.locator(".stage img").nth(1), "looks=before")
        loaded(tab.locator(".stage img").nth(2), "looks=after")
        visit(tab, "marks")
        loaded(tab.locator(".row img"), "close=1")
        visit(tab, "fix")
        press(tab, "Give it a name")
        tab.get_by_label("New name").fill("white tag")
        tab.keyboard.press("Enter")
        expect(tab.locator(".conclusion")).to_contain_text("white tag")
        expect(tab.locator("#unnamed")).to_be_hidden()
        expect(tab.locator(".tested")).to_contain_text(check.after.evidence)
        expect(tab.locator("#outcome")).not_to_contain_text("follow the marks")
        assert tab.locator(".tile").count() == 0

        search(tab, "low contrast")
        press(tab, "Test it on the model")
        expect(tab.get_by_role("button", name="Test it")).to_have_count(0)
        assert "pixels:contrast" in run.store.read(Experiments).verdicts

        search(tab, "white tag")
        expect(card.locator(".outdated")).to_be_hidden()
        press(card, "Unmark")
        expect(card.locator(".outdated")).to_be_visible()
        press(tab, "Undo")
        expect(card.locator(".outdated")).to_be_hidden()

    tab.goto((run.path / "report.html").as_uri())
    loaded(tab.locator(".tested .pair img").last, "thumbnails/")
    expect(tab.locator(".cover .entries b")).to_have_text("white tag")
    loaded(tab.locator(".cover img"), "thumbnails/")
    expect(tab.locator("main")).not_to_contain_text(name)
    expect(tab.locator(".tested .pairs").first).to_have_css("display", "grid")


def test_a_search_says_how_far_to_trust_it_and_links_the_card_with_that_caption(tab, run):
    name = tag_pattern(run)
    table = run.findings
    run.store.commit(Findings(table.assign(name=table["name"].mask(table.concept == name, "tag"))))
    with start(run) as served:
        tab.goto(served.url)
        search(tab, "qwerty")
        doubt = re.compile("cannot be counted from its words|Trust these shares only if")
        expect(tab.locator("#found > .notice")).to_contain_text(doubt)
        search(tab, "white tags")
        expect(tab.locator("#found")).not_to_contain_text("Not seen")
        tab.locator(".related a").click()
        expect(tab.locator(".lookup")).to_have_attribute("data-concept", name)


def test_a_search_links_the_card_that_its_pictures_show(tab, run, monkeypatch):
    name, scores = tag_pattern(run), Cards.scores
    run.store.commit(Findings(run.findings.assign(flagged=run.findings.concept == name)))

    def seeing_the_tag(cards, concept):
        return scores(cards, run.concepts.named(name) if concept.name == "a badge" else concept)

    monkeypatch.setattr(Cards, "scores", seeing_the_tag)
    with start(run) as served:
        tab.goto(served.url)
        search(tab, "a badge")
        tab.locator(".pictured a").click()
        expect(tab.locator(".lookup")).to_have_attribute("data-concept", name)
        expect(tab.locator(".pictured")).to_have_count(0)
