"""The Fix view shows the run's true state, whatever happens to the fix."""

import re
import shutil
import threading
import time
from dataclasses import replace

import pandas as pd
import pytest
from browsing import press, visit
from playwright.sync_api import expect

import unspur
from unspur import methods, progress
from unspur.errors import InputError
from unspur.page.server import start
from unspur.report.without_commands import names_command
from unspur.run.records import Fix


@pytest.fixture
def fixed(page, run):
    """The Fix view, on a fix that works."""
    run.mark("column:site")
    run.fix()
    visit(page, "fix")
    expect(page.locator(".tile").first).to_be_visible()
    return page


@pytest.fixture
def hold(monkeypatch):
    """``hold(owner, name, reports)`` makes a step wait for the event that it returns."""
    go_on = threading.Event()

    def hold(owner, name, *, reports):
        step = getattr(owner, name)

        def held(*arguments, **options):
            with progress.bar("Working slowly", 10) as advance:
                advance(4 if reports else 10)
                while not go_on.wait(0.02):
                    if reports:
                        advance(0)
            go_on.wait()
            with progress.listen(lambda *heard: None):
                return step(*arguments, **options)

        monkeypatch.setattr(owner, name, held)
        return go_on

    yield hold
    go_on.set()


def test_the_result_leads_with_a_conclusion_and_compares_each_group_with_itself(page, run):
    run.mark("pixels:brightness")
    run.fix()
    visit(page, "fix")
    conclusion = page.locator("#outcome > :first-child")
    expect(conclusion.locator("h2")).to_contain_text("The repaired model is better")
    expect(conclusion.locator("dt")).to_contain_text(["Better for", "Worse for", "Did the marks"])
    for tile in (page.locator(".tile").first, page.locator(".tile").last):
        group = re.search(r": (.*) \(", tile.locator(".label").inner_text())[1]
        row = page.locator(".chart tr", has_text=group)
        before, after = row.locator("td b").all_inner_texts()
        expect(tile).to_contain_text(f"{before} → {after}")
        expect(conclusion).to_contain_text(f"{group}: {before} → {after}")
    expect(page.locator(".tile").last.locator(".badge.wrong")).to_be_visible()

    run.fix("none")
    expect(conclusion.locator("h2")).to_contain_text("The repaired model is no better")


@pytest.mark.parametrize("run", ["perfect table"], indirect=True)
def test_a_fix_that_spoils_a_perfect_model_is_called_worse(page, run):
    run.mark("column:site")
    run.fix("none", threshold=1.0)
    visit(page, "fix")
    conclusion = page.locator("#outcome > :first-child")
    expect(conclusion.locator("h2")).to_contain_text("The repaired model is worse")
    expect(conclusion.locator("dl div", has_text="Worse for")).to_contain_text("100% → 0%")
    expect(conclusion.locator("dl div", has_text="Better for")).to_contain_text("No group")


def test_a_reason_is_said_to_be_gone_only_once_the_fix_is_shown_to_remove_it(page, run):
    def why():
        visit(page, "fix")
        page.locator(".changed [data-opens]").first.click()
        expect(page.locator("#why .reason").first).to_contain_text("pictures")
        return page.locator("#why")

    run.mark("pixels:brightness")
    fix = run.fix()
    expect(why()).not_to_contain_text("no longer among the reasons")
    expect(page.locator("#why .reason b").first).to_have_text("supports it")
    expect(page.locator("#why")).not_to_contain_text("against")
    checks = [replace(check, outcome="removed") for check in fix.checks]
    run.store.commit(replace(fix, checks=checks))
    expect(why()).to_contain_text("pictures” is no longer among the reasons")


def test_a_fix_survives_two_enters_and_a_reload_and_cancel_keeps_the_earlier(fixed, run, hold):
    earlier, figures = run.store.version(Fix), fixed.locator(".tiles").inner_text()
    hold(methods, "fit", reports=True)
    fixed.locator("#start").focus()
    fixed.keyboard.press("Enter")
    expect(fixed.locator("#doing")).to_have_text("Working slowly")
    fixed.keyboard.press("Enter")
    fixed.reload()
    expect(fixed.locator("progress")).to_have_attribute("value", "4")
    expect(fixed.locator("#working")).to_contain_text(re.compile(r"^\s*Getting ready.*4 of 10"))
    press(fixed, "Cancel")
    expect(fixed.locator("#ended")).to_contain_text("Cancelled")
    expect(fixed.locator(".tiles")).to_have_text(figures, use_inner_text=True)
    assert run.store.version(Fix) == earlier


def test_a_repairs_own_steps_are_shown_and_after_cancel_the_earlier_model_is_offered(
    fixed, run, monkeypatch
):
    chosen = threading.Event()

    def fit(*arguments, **options):
        with progress.steps(["Testing your model", "Repairing", "Checking the repair"]) as begin:
            begin("Repairing")
            progress.doing("Choosing edits")
            chosen.wait(60)
            with progress.bar("Fine-tuning", 100) as advance:
                advance(1)
                advance(1)
                while True:
                    time.sleep(0.02)
                    advance(0)

    monkeypatch.setattr(methods, "fit", fit)
    run.mark("sand")
    press(fixed, "Fix again")
    expect(fixed.locator("#step")).to_have_text("Step 2 of 4: Repairing")
    expect(fixed.locator("#doing")).to_have_text("Choosing edits")
    expect(fixed.locator("#pace")).to_have_text(re.compile(r"^\d+\ss so far$"))
    chosen.set()
    expect(fixed.locator("#doing")).to_have_text("Fine-tuning")
    expect(fixed.locator("#pace")).to_contain_text(re.compile(r"2 of 100 · about \d+\s\w+ left"))
    press(fixed, "Cancel")
    expect(fixed.locator("#ended")).to_contain_text("Cancelled")
    with fixed.expect_download():
        fixed.get_by_role("link", name="Earlier repaired model").click()


def test_fitting_the_control_has_its_own_name_and_blocks_nothing(fixed, hold):
    hold(unspur.Run, "evaluate", reports=True)
    press(fixed, "Test whether the marks helped")
    expect(fixed.locator("#step")).to_contain_text("Checking whether the marks helped")
    expect(fixed.locator("#pace")).to_contain_text("4 of 10")
    expect(fixed.locator("#doing")).to_be_empty()
    expect(fixed.locator("#start")).to_be_enabled()


def test_cancel_when_the_bar_is_full_says_too_late_and_offers_the_way_back(fixed, run, hold):
    earlier, go_on = run.store.version(Fix), hold(methods, "fit", reports=False)
    run.mark("sand")
    press(fixed, "Fix again")
    expect(fixed.locator("progress")).to_have_attribute("value", "10")
    press(fixed, "Cancel")
    expect(fixed.locator("#doing")).to_have_text("Stopping")
    go_on.set()
    expect(fixed.locator("#ended")).to_contain_text("Too late to cancel")
    expect(fixed.get_by_role("button", name="Go back")).to_be_visible()
    assert run.store.version(Fix) != earlier


def test_a_fix_that_is_stored_can_no_longer_be_cancelled(fixed, hold):
    go_on = hold(unspur.Run, "report", reports=True)
    press(fixed, "Fix again")
    expect(fixed.locator("#doing")).to_have_text("Working slowly")
    expect(fixed.get_by_role("button", name="Cancel")).to_be_disabled()
    go_on.set()
    expect(fixed.locator("#working")).to_be_hidden()


def test_a_worse_fix_made_elsewhere_is_shown_with_a_way_back(fixed, run):
    figures, elsewhere = fixed.locator(".tiles").inner_text(), unspur.Run(run.path)
    elsewhere.mark("sand")
    elsewhere.fix(threshold=1.0)
    expect(fixed.locator(".earlier")).to_contain_text("The other fix did better")
    assert fixed.locator(".tiles").inner_text() != figures
    expect(fixed.locator(".tile").last).to_contain_text("Fell most")
    again = run.store.version(Fix)
    press(fixed, "Fix again")
    expect(fixed.locator(".earlier button")).not_to_have_attribute("data-fix", again)
    expect(fixed.locator("#working")).to_be_hidden()
    press(fixed, "Go back to that fix and its marks")
    expect(fixed.locator(".tiles")).to_have_text(figures, use_inner_text=True)
    assert list(run.marks.concept) == ["column:site"] and not run.outdated()


def test_a_server_that_stops_during_a_fix_is_not_shown_as_working(fixed, served, hold):
    hold(methods, "fit", reports=True)
    press(fixed, "Fix again")
    expect(fixed.locator("#doing")).to_have_text("Working slowly")
    served.stop()
    expect(fixed.locator("#stopped")).to_be_visible()
    expect(fixed.locator("#working")).to_be_hidden()


def test_a_failure_is_told_once_and_its_command_goes_to_the_terminal(fixed, monkeypatch, caplog):
    def refuse(self):
        raise InputError("The training data has changed. Run `unspur find` again.")

    monkeypatch.setattr("unspur.run.training_data.TrainingData.check_unchanged", refuse)
    with fixed.expect_response("**/job/dismiss"):
        press(fixed, "Fix again")
    expect(fixed.locator("#ended")).to_have_text(
        "The training data has changed. Whoever started this review can see more in its terminal."
    )
    assert "Run `unspur find` again." in caplog.text
    fixed.reload()
    expect(fixed.locator(".tile").first).to_be_visible()
    expect(fixed.locator("#ended")).to_be_hidden()


def test_no_view_names_a_command(fixed, run):
    run.mark("sand")
    fix = run.fix()
    offer = "It does better with the encoder (`unspur fix --method blend`: 93 million more)."
    run.store.commit(replace(fix, caveats=[*fix.caveats, offer]))
    visit(fixed, "fix")
    expect(fixed.locator("#outcome")).to_contain_text("with the encoder (93 million more).")
    expect(fixed.locator("#outcome")).to_contain_text("Measure the fix on images that break")
    expect(fixed.locator(".tested", has_text="sand").get_by_role("link")).to_have_text("Teach")
    assert not names_command(fixed.locator("main").text_content())
    press(fixed, "Fix with the encoder beside it")
    expect(fixed.locator("#outcome")).not_to_contain_text("93 million more")
    assert run.last_fix.method == "blend"
    for view in ("", "marks", "search?q=sand", "search?q=column:path", "teach?concept=sand"):
        visit(fixed, view)
        assert not names_command(fixed.locator("main").text_content())


@pytest.mark.parametrize("served", [False], indirect=True)
def test_held_out_images_beside_the_data_can_be_chosen(page, run):
    run.mark("column:site")
    run.fix()
    visit(page, "fix")
    page.locator("select").select_option("val.csv")
    press(page, "Measure on these")
    expect(page.locator("#outcome")).to_contain_text("20 held-out images (val.csv)")
    expect(page.locator("#outcome")).to_contain_text("The same fix with no marks")
    by_the_marks = page.locator(".conclusion dl div", has_text="Did the marks do it?")
    expect(by_the_marks).to_contain_text(re.compile("Yes: |No: |Unknown: "))
    expect(page.locator("#working")).to_be_hidden()
    expect(page.locator("option", has_text="val.csv")).to_have_count(0)
    assert "20 held-out images" in (run.path / "report.html").read_text()


def test_an_outdated_result_says_why_and_its_marks_can_be_restored(fixed, run):
    expect(fixed.locator(".conclusion")).to_have_attribute("data-outcome", "better")
    expect(fixed.locator(".conclusion .outdated")).to_be_hidden()
    run.mark("column:site", undo=True)
    run.mark("sand")
    expect(fixed.locator("#stale")).to_contain_text(
        "“sand” is now a shortcut for every class; “site” is no longer a shortcut"
    )
    expect(fixed.locator(".conclusion .outdated")).to_be_visible()
    fixed.locator(".changed [data-opens]").first.click()
    expect(fixed.locator("#why .outdated")).to_be_visible()
    fixed.keyboard.press("Escape")
    report = fixed.context.new_page()
    report.goto((run.path / "report.html").as_uri())
    expect(report.locator(".conclusion .outdated")).to_be_visible()
    expect(report.locator(".cover")).to_contain_text("“site” is no longer a shortcut")
    report.close()
    fixed.set_viewport_size({"width": 375, "height": 700})
    assert fixed.locator(".top").bounding_box()["height"] < 130  # two rows
    expect(fixed.get_by_role("link", name="Earlier repaired model")).to_be_visible()
    press(fixed, "Restore that fix\N{RIGHT SINGLE QUOTATION MARK}s marks")
    expect(fixed.locator("#outdated")).to_be_hidden()
    assert list(run.marks.concept) == ["column:site"] and not run.outdated()


@pytest.mark.parametrize("run", ["model"], indirect=True)
def test_a_small_upload_is_named_kept_and_removed_and_is_not_the_headline(tab, run, data, tmp_path):
    run.mark("column:site")
    run.fix("last-layer")
    table = pd.concat([pd.read_csv(data / "val.csv")[:5], pd.read_csv(data / "train.csv")[:1]])
    table.iloc[3, 1] = "plane"
    (folder := tmp_path / "clinic").mkdir()
    table.to_csv(folder / "labels.csv", index=False)
    for path in table.path:
        shutil.copy(data / path, folder)
    (folder / table.path.iloc[4]).write_text("damaged")

    def shows_both():
        upload = tab.locator("#sets li", has_text="Ward 3")
        expect(upload).to_contain_text("3 images")
        expect(upload).to_contain_text("('plane'), 1 training image, 1 unreadable file.")
        expect(tab.locator(".conclusion")).to_contain_text("20 held-out images")

    with start(run, val=data / "val.csv") as served:
        tab.goto(served.url)
        visit(tab, "fix")
        tab.get_by_text("Measure on other images").click()
        tab.locator("[name=images]").set_input_files(folder)
        tab.get_by_label("Name them").fill("Ward 3")
        press(tab, "Measure on these")
        shows_both()
        expect(tab.locator("#working")).to_be_hidden()
    run.fix("none")
    with start(run, val=data / "val.csv") as served:
        tab.goto(served.url)
        visit(tab, "fix")
        shows_both()
        press(tab, "Remove Ward 3")
        expect(tab.locator("#sets li")).to_have_count(1)
    assert not list(run.path.glob("held-out/**/*.jpg"))
    assert "Ward 3" not in (run.path / "report.html").read_text()
