"""A run's cards without a server: ``report.html``, and a table for notebooks."""

from __future__ import annotations

import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from operator import itemgetter
from pathlib import Path

from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.data.images import UnreadableImage
from unspur.errors import InputError
from unspur.evaluate.audit_record import assemble, repair_hash
from unspur.evaluate.conclusion import conclude, leading, with_names
from unspur.report import thumbnails
from unspur.report.cards import NEAREST, Cards
from unspur.report.marks import REPORT, picture_key, write_with_marks
from unspur.report.outcome import measured, repair
from unspur.report.pictures import drawn
from unspur.report.render import data_url, render
from unspur.report.views import Card, ClassSummary, Picture, Repair, Strip, Uses
from unspur.run.training_data import TrainingData

_SUSPECTS = 20
_TITLES_A_CLASS = 3
_PAIRS = 3
_MOST_BYTES_INSIDE = 4_400_000  # so that the file stays under 5 MB, and can be mailed
_FOLDER = "thumbnails"
_SWITCH = "show.css"
_SHOW_PICTURES = ":root { --picture: block; --pictures: grid; --no-pictures: none; }\n"
_NOTEBOOK_ROWS = 12
_NOTEBOOK_PICTURES = 4
_drawing = threading.Lock()  # the page may make a download while a fix writes its report


def write_report(
    training: TrainingData, catalog: Catalog, *, embed_images: bool | None, out: Path | None
) -> Path:
    """Write the run's ``report.html``, or a copy ``out`` that needs no other file.

    The run's own has its pictures in ``thumbnails/`` or, with ``embed_images``, inside it. None
    keeps them where they were. A copy has them inside, or has none.
    """
    maker = Cards(training, catalog)
    store = training.store
    if embed_images is None:
        embed_images = out is None and _has_pictures_inside(store.path / REPORT)
    flagged = maker.in_order[maker.in_order.flagged]
    nearest = maker.in_order[~maker.in_order.flagged]
    suspects = maker.cards(flagged.head(_SUSPECTS))
    others = maker.cards(nearest.head(NEAREST))
    fixed = repair(maker, maker.fix) if maker.fix else None
    figures = leading([with_names(one, catalog) for one in store.evaluations()])
    if embed_images:
        pictures = "inside"
    elif out:
        pictures = "none"
    else:
        pictures = "beside"
    of_concepts = {}
    wanted = []
    if pictures != "none":
        of_concepts = _of_concepts(maker, suspects + others)
        twice = 2 * list(of_concepts.values())  # held ready, and then beside a mark
        wanted = twice + _of_repair(fixed) + _by_need(suspects + others)
    html = render(
        "report.html",
        source=_sources(maker, wanted, inside=embed_images).get,
        pictures=pictures,
        switch=f"{_FOLDER}/{_SWITCH}",
        outline=maker.outline(),
        record={section.key: section for section in assemble(training, catalog)},
        classes=_summaries(maker),
        others=others,
        suspects=suspects,
        more_suspects=len(flagged) - len(suspects),
        repair=fixed,
        measured=measured(figures) if figures else None,
        conclusion=conclude(figures) if maker.fix else None,
        repair_hash=repair_hash(maker.fix) if maker.fix else None,
        today=date.today().isoformat(),
        of_concepts=of_concepts,
    )
    file = out or store.path / REPORT
    write_with_marks(html.encode(errors="replace"), file, catalog)
    return file


def _summaries(maker: Cards) -> list[ClassSummary]:
    present = maker.in_order[maker.in_order.strength >= 0]
    titles: dict[str, list[str]] = {name: [] for name in maker.classes}
    for finding in present.groupby("class").head(_TITLES_A_CLASS).to_dict("records"):
        titles[finding["class"]].append(maker.title(finding))
    return list(map(ClassSummary, maker.classes, maker.counts, titles.values()))


def _of_concepts(maker: Cards, cards: list[Card]) -> dict[str, Picture]:
    """By `picture_key`, one picture of each card's concept and of each marked one."""
    clearest: dict[str, Picture | None] = {}
    for card in reversed(cards):
        if strip := card.close_ups or card.evidence:
            for first in strip.pictures[:1]:
                clearest[card.concept] = replace(first, close=bool(first.box))
    for mark in maker.training.store.marks()[:_SUSPECTS]:
        if mark.concept not in clearest:
            with suppress(InputError):  # the concept was an earlier model's, or another run's
                clearest[mark.concept] = maker.example(maker.catalog.of_mark(mark))
    return {picture_key(concept): picture for concept, picture in clearest.items() if picture}


def _has_pictures_inside(file: Path) -> bool:
    with suppress(FileNotFoundError):
        return b'src="data:image/' in file.read_bytes()
    return False


def _sources(cards: Cards, pictures: list[Picture], *, inside: bool) -> dict[Picture, str]:
    """The address of each picture that fits the budget."""
    if not pictures:
        return {}
    wanted = {picture: _thumbnail(cards, picture, thumbnails.SIZE) for picture in pictures}
    folder = cards.training.store.path / _FOLDER
    with _drawing:
        kept = thumbnails.keep(folder, wanted.values())
        if kept and not (folder / _SWITCH).exists():
            (folder / _SWITCH).write_text(_SHOW_PICTURES)
        addresses = {
            name: data_url((folder / name).read_bytes()) if inside else f"{_FOLDER}/{name}"
            for name in kept
        }
    sources = {}
    spent = 0
    for picture, places in Counter(pictures).items():  # it is written in each place that shows it
        address = addresses.get(wanted[picture].name, "")
        cost = places * len(address)
        if address and spent + cost <= _MOST_BYTES_INSIDE:
            sources[picture] = address
            spent += cost
    return sources


def _thumbnail(cards: Cards, picture: Picture, size: int) -> thumbnails.Thumbnail:
    if picture.drawing:
        jpeg = cards.drawing(picture.drawing)
        return thumbnails.Thumbnail(digest(jpeg), "", lambda: jpeg)
    row = int(cards.ids.searchsorted(picture.id))
    file = cards.rows.files[row]
    how = (picture.box, picture.close, cards.scale)
    content = repr((cards.rows.keys[row], *how))
    return thumbnails.Thumbnail(content, file, partial(drawn, file, size, *how))


def _of_repair(fixed: Repair | None) -> list[Picture]:
    if fixed is None:
        return []
    pictures = []
    for shift in fixed.shifts:
        pictures += [used.picture for used in shift.before + shift.after if used.picture]
    for tested in fixed.tested:
        pictures += _of_experiments(tested.uses)
    return pictures


def _of_experiments(uses: Uses) -> list[Picture]:
    pairs = uses.before.pairs[:_PAIRS]
    if uses.after:
        pairs += uses.after.pairs[:_PAIRS]
    return [picture for pair in pairs for picture in (pair.original, pair.edited)]


def _by_need(cards: list[Card]) -> list[Picture]:
    """Every picture, those first that a reader would miss most: few may fit the budget."""
    drawings = []
    placed: list[tuple[int, Picture]] = []
    for place, card in enumerate(cards, start=1):
        if card.map:
            drawings.append(card.map)
        drawings += _of_experiments(card.uses)
        weight = place if card.flagged else 4 * place
        placed += _placed(card.evidence, weight)
        placed += _placed(card.close_ups, weight)
        for strip in card.exceptions:
            placed += _placed(strip, 3 * weight)
    placed.sort(key=itemgetter(0))
    return drawings + [picture for _, picture in placed]


def _placed(strip: Strip | None, weight: int) -> list[tuple[int, Picture]]:
    """Each picture after its place in the queue, which is later for a greater ``weight``."""
    pictures = strip.pictures if strip else []
    return [(weight * place, picture) for place, picture in enumerate(pictures, start=2)]


def notebook_html(training: TrainingData, catalog: Catalog) -> str:
    """The leading findings as a table. The thumbnails are inside it, and so in the notebook."""
    maker = Cards(training, catalog)
    cards = maker.cards(maker.highlights().head(_NOTEBOOK_ROWS))
    sources = {}
    for card in cards:
        strip = card.close_ups or card.evidence
        for picture in strip.pictures[:_NOTEBOOK_PICTURES] if strip else ():
            with suppress(UnreadableImage):
                sources[picture] = data_url(_thumbnail(maker, picture, 128).draw())
    return render(
        "notebook.html",
        source=sources.get,
        outline=maker.outline(),
        cards=cards,
        pictures=_NOTEBOOK_PICTURES,
        more=len(maker.findings) - len(cards),
    )
