"""The page with more classes than fit on a screen, and many images of each unit."""

import time

import pandas as pd
import pytest
from browsing import search, visit
from PIL import Image
from playwright.sync_api import expect

from unspur.page.server import start
from unspur.page.session import Review
from unspur.run.records import Findings

pytestmark = [
    pytest.mark.parametrize("run", ["many classes"], indirect=True),
    pytest.mark.parametrize("served", [False], indirect=True),
]


def test_a_class_with_something_to_review_is_in_sight_on_a_phone(served, tab, run):
    run.store.commit(Findings(run.findings.assign(flagged=run.findings["class"] == "sign 13")))
    tab.set_viewport_size({"width": 375, "height": 700})
    tab.goto(served.url)
    expect(tab.locator(".side a", has_text="sign 13")).to_be_in_viewport(ratio=1)


def test_a_card_shows_one_image_of_each_unit_first(page, run):
    search(page, "bright pictures")
    buttons = page.locator(".card[data-class='sign 13'] .evidence [data-opens]").all()
    rows = [int(button.get_attribute("data-opens").removeprefix("why/")) for button in buttons]
    assert len(set(run.training.rows.units[rows[:4]])) == 4


def test_teaching_lists_its_own_class_and_accounts_for_the_rest(page):
    visit(page, "teach?concept=sand")
    listed = page.locator("#taught .bar > span").all_inner_texts()
    expect(page.locator(".unlisted")).to_contain_text("In 8 other classes")
    other = next(name for name in (f"sign {n:02}" for n in range(14)) if name not in listed)
    visit(page, f"teach?concept=sand&class={other}")
    expect(page.locator("#taught .bar > span")).to_have_text([*listed, other])
    expect(page.locator(".unlisted")).to_contain_text("In 7 other classes")


def test_a_slow_answer_is_announced(page, monkeypatch):
    why = Review.why
    monkeypatch.setattr(Review, "why", lambda *asked: time.sleep(2) or why(*asked))
    page.locator("[data-opens]").first.click()
    expect(page.locator("#said")).to_have_text("Asking the model…")
    expect(page.locator("#why")).to_be_visible()
    expect(page.locator("#toast")).to_be_hidden()


def test_a_class_of_one_image_is_not_the_headline_nor_said_to_be_left_out(
    served, tab, run, tmp_path
):
    labels = ["sign 00"] + 6 * ["sign 13"]
    paths = [f"{number}.png" for number in range(len(labels))]
    for number, path in enumerate(paths):
        Image.new("RGB", (32, 32), (200 + number,) * 3).save(tmp_path / path)
    table = pd.DataFrame({"path": paths, "label": labels, "group": "clean"})
    table.to_csv(tmp_path / "val.csv", index=False)
    run.fix("none")
    with start(run, val=tmp_path / "val.csv") as measuring:
        tab.goto(measuring.url)
        visit(tab, "fix")
        expect(tab.locator(".tile").first).to_contain_text("sign 13, clean (6 images)")
        expect(tab.locator("#outcome")).not_to_contain_text("too small to judge")
