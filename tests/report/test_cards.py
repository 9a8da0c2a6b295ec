import re
from unittest.mock import Mock

import numpy as np
import pytest

from unspur.errors import InputError
from unspur.evaluate.audit_record import repair_hash
from unspur.report import thumbnails
from unspur.report.cards import NEAREST, Cards
from unspur.report.evidence import _verdict
from unspur.report.outcome import repair
from unspur.report.shifts import shifts
from unspur.run.records import Findings


def cards_of(run):
    return Cards(run.training, run.concepts)


def sources(html):
    return re.findall(r'<img src="([^"]*)"', html)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_card_shows_the_strongest_images_and_true_exceptions(run, sign):
    deck = cards_of(run)
    table = run.search("column:site=b").assign(strength=sign, estimated=False)
    for card, level in zip(deck.cards(table), table.level, strict=True):
        scores = run.concepts.scores([card.concept], run.training.rows)[:, 0]
        # Where a class stands out by lacking a concept, it is the others that show it.
        usual = (run.training.rows.y == run.classes.index(card.class_name)) != card.absent
        shows = scores > level
        strips = [card.evidence, *card.exceptions]
        for strip, rows in zip(
            strips, [usual & shows, usual & ~shows, ~usual & shows], strict=True
        ):
            assert strip.count == rows.sum()
            assert bool(strip.pictures) == rows.any()
            assert rows[[picture.id for picture in strip.pictures]].all()
        best = np.sort(scores[usual & shows])[::-1][:5]
        np.testing.assert_allclose(scores[[p.id for p in card.evidence.pictures]], best)


def test_a_class_that_is_low_on_a_quantity_shows_its_own_lowest_images(run):
    table = run.search("pixels:brightness").sort_values("strength")
    dark, bright = cards_of(run).cards(table)
    assert (dark.title, bright.title) == ("dark pictures", "bright pictures")
    assert not dark.absent
    assert dark.here == pytest.approx(1 - bright.elsewhere)
    scores = run.concepts.scores([dark.concept], run.training.rows)[:, 0]
    own = scores[run.training.rows.y == run.classes.index(dark.class_name)]
    assert list(scores[[p.id for p in dark.evidence.pictures]]) == sorted(own)[:5]


def test_a_class_counts_the_suspects_that_no_mark_has_decided(run):
    run.store.commit(Findings(run.search("sand").assign(flagged=True, strength=1.0)))
    deck = cards_of(run)
    assert deck.unanswered(deck.marks()) == [1, 1]
    run.mark("sand", class_name=run.classes[1], accept=True)
    assert deck.unanswered(deck.marks()) == [1, 0]
    run.mark("sand")
    assert deck.unanswered(deck.marks()) == [0, 0]


def test_of_two_classes_an_absence_that_mirrors_a_finding_is_not_put_first(run):
    table = run.search("column:site").assign(flagged=True, priority=range(1, 5))
    run.store.commit(Findings(table))
    first = cards_of(run).highlights()
    assert sorted(first.concept) == ["column:site=a", "column:site=b"]
    assert (first.strength > 0).all()
    html = run.report().read_text()
    assert re.findall(r'id="card-(\d+)"', html) == list(map(str, first.priority))


@pytest.mark.parametrize("flagged", [0, 2])
def test_the_report_and_the_notebook_show_a_few_cards_by_priority_with_their_cost(run, flagged):
    table = run.findings.query("strength > 0")[::-1]
    order = np.arange(1, len(table) + 1)
    costs = [f"It costs {number}." for number in order]
    run.store.commit(
        Findings(table.assign(priority=order, flagged=order <= flagged, cost_evidence=costs))
    )
    assert len(table) > NEAREST
    report, notebook = run.report().read_text(), run._repr_html_()
    assert re.findall(r"It costs \d+\.", report) == costs[: flagged + NEAREST]
    assert re.findall(r"It costs \d+\.", notebook) == costs[: flagged or NEAREST]
    for html in (report, notebook):
        assert ("Nothing stands out" in html) == (not flagged)


def test_the_report_reuses_its_thumbnails_or_holds_them_itself(run, monkeypatch):
    linked = sources((run.path / "report.html").read_text())
    assert linked and all((run.path / source).is_file() for source in linked)
    monkeypatch.setattr("unspur.report.document.drawn", lambda *how: 1 / 0)
    whole = run.report(embed_images=True).read_text()
    assert len(sources(whole)) == len(linked)
    assert all(source.startswith("data:image/jpeg") for source in sources(whole))
    assert not re.search("lovelace|<script|<link|https?:", re.sub(r"base64,[^\"]*", "", whole))


def test_the_pictures_inside_a_report_have_a_budget(run, monkeypatch):
    whole = sum(map(len, sources(run.report(embed_images=True).read_text())))
    monkeypatch.setattr("unspur.report.document._MOST_BYTES_INSIDE", whole // 4)
    # Some of it is kept for the pictures beside marks that are yet to be made.
    assert whole // 12 < sum(map(len, sources(run.report().read_text()))) <= whole // 4


def test_a_name_titles_a_concept_and_changes_neither_its_mark_nor_the_fix(run):
    run.mark("sand", reason="a beach")
    run.mark("fog", accept=True)
    run.fix()
    run.mark("sand", name="the <shore>")
    run.mark("fog", name="haze")
    run.mark("sky", name="blue", accept=True)
    assert list(run.marks.verdict) == ["shortcut", "fine", "fine"] and not run.outdated()
    assert [mark.title for mark in cards_of(run).marks()] == ["the <shore>", "haze", "blue"]
    assert "the &lt;shore&gt;" in (run.path / "report.html").read_text()
    with pytest.raises(InputError, match="Another concept"):
        run.rename("sky", "Haze")
    run.rename("sand", "")
    assert run.store.names() == {"fog": "haze", "sky": "blue"}


def test_repeating_a_fix_keeps_the_way_back_and_the_hash(run):
    run.mark("sand")
    first = repair_hash(run.fix())
    run.mark("column:site")
    second = repair_hash(run.fix())
    run.fix()
    assert repair_hash(run.last_fix) == second != first
    assert repair_hash(run.revert()) == first


def test_the_report_follows_the_marks_and_a_fix_keeps_its_pictures(run):
    def section():
        return (
            run.path.joinpath("report.html").read_text().split('id="marks"')[1].split("</sect")[0]
        )

    run.report(embed_images=True)
    run.mark("sand", reason="</section> a beach")
    run.mark("fog")
    run.fix()
    assert all(s.startswith("data:") for s in sources((run.path / "report.html").read_text()))
    assert "a beach" in section() and "changed since" not in section()
    run.mark("sand", undo=True)
    assert "<b>sand" not in section() and "<b>fog" in section()
    assert "“sand” is no longer a shortcut" in section()


@pytest.mark.parametrize("limit, value", [("MOST_PICTURES", 6), ("MOST_BYTES", 4000)])
def test_thumbnails_are_bounded_and_the_first_cards_get_them(run, monkeypatch, limit, value):
    monkeypatch.setattr(thumbnails, limit, value)
    html = run.report().read_text()
    assert 0 < len(list(run.path.glob("thumbnails/*.jpg"))) <= 6
    assert all((run.path / source).is_file() for source in sources(html))
    assert sources(html.split("<article")[1])


@pytest.mark.parametrize("run", ["prototypes"], indirect=True)
def test_prototypes_show_ten_boxed_patches_and_the_report_shows_a_round(run):
    card = cards_of(run).cards(run.findings[:1])[0]
    assert len(card.evidence.pictures) == 10
    assert all(picture.box for picture in card.evidence.pictures)
    assert run.findings["name"][0] in card.title
    assert f"{run.findings.weight[0]:.2f}" in card.uses.before.evidence
    run.mark(card.concept)
    run.fix("remove")
    shift = shifts(cards_of(run))[0]
    assert (shift.before[0].concept, shift.before[0].change) == (card.concept, "removed")
    assert card.concept not in [used.concept for used in shift.after]
    assert shift.before[0].title == card.title == cards_of(run).marks()[0].title
    assert not any(used.change for used in shift.after)  # removal alone brings in nothing new
    [tested] = repair(cards_of(run), run.last_fix).tested
    assert (tested.uses.before.words, tested.uses.after.words) == ("Yes", "Removed")
    assert not re.search("(?i)cannot tell|not tested", (run.path / "report.html").read_text())
    assert "What the model looks at" in (run.path / "report.html").read_text()


def test_a_notebook_gets_a_table_with_thumbnails_and_names_as_text(run):
    html = run._repr_html_()
    assert "<table" in html and "data:image/jpeg" in html
    assert "&lt;img src=x" in html and "<img src=x" not in html


@pytest.mark.parametrize("uses", ["yes", "unknown"])
def test_a_changed_answer_is_highlighted_only_where_the_model_uses_the_concept(uses):
    pair = [Mock(answer=answer, jpeg_base64="") for answer in ("mole", "wart")]
    [shown] = _verdict(uses, "", Mock(uses=uses, pairs=[pair])).pairs
    assert shown.flipped == (uses == "yes")
