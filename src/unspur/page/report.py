"""A run's cards without a server: ``report.html``, and a table for notebooks."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from unspur.concepts.catalog import Catalog
from unspur.data.images import UnreadableImage
from unspur.files import atomic
from unspur.page import thumbnails
from unspur.page.cards import Cards
from unspur.page.pictures import drawn
from unspur.page.render import data_url, render
from unspur.page.views import Card, Picture
from unspur.training.training_data import TrainingData

_REPORT_CARDS, _CARDS_A_CLASS = 2000, (2, 20)
_SUSPECTS = 24
_NOTEBOOK_ROWS, _NOTEBOOK_PICTURES = 12, 4


def write(training: TrainingData, catalog: Catalog, *, embed_images: bool = False) -> Path:
    """Write ``report.html``. Its pictures go in ``thumbnails/``, or into the file itself."""
    maker = Cards(training, catalog)
    table = maker.findings
    table = table[table["rank"] <= np.clip(_REPORT_CARDS // len(maker.classes), *_CARDS_A_CLASS)]
    cards, shifts = maker.cards(table), maker.shifts()
    used = [u.picture for shift in shifts for u in shift.before + shift.after if u.picture]
    rows = {picture: int(maker.ids.searchsorted(picture.id)) for picture in used + _by_need(cards)}
    names = {p: thumbnails.name_of(maker.rows.keys[row], p.box) for p, row in rows.items()}
    folder = training.store.path / "thumbnails"
    kept = thumbnails.keep(
        folder, ((names[p], maker.rows.files[r], p.box) for p, r in rows.items())
    )
    sources = {
        name: data_url((folder / name).read_bytes()) if embed_images else f"{folder.name}/{name}"
        for name in kept
    }
    marks = maker.marks()
    by_class: dict[str, list[Card]] = {}
    for card in cards:
        by_class.setdefault(card.class_name, []).append(card)
    first = maker.highlights().query("flagged")[:_SUSPECTS]
    listed = {(card.class_name, card.rank): card for card in cards}
    html = render(
        "report.html",
        source=lambda picture: sources.get(names[picture]),
        outline=maker.outline(),
        cards=by_class,
        suspects=[
            listed[place]
            for place in zip(first["class"], first["rank"], strict=True)
            if place in listed
        ],
        marks=marks,
        verdicts={(c, m.class_name): m for m in marks for c in m.reaches}
        | {(m.concept, m.class_name): m for m in marks},
        shifts=shifts,
    )
    with atomic(file := training.store.path / "report.html") as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")
    return file


def _by_need(cards: list[Card]) -> list[Picture]:
    """Every picture, those first that a reader would miss most: few may fit the budget."""
    placed = [
        (card.rank * (1 if card.flagged else 4) * (2 + place) * (1 + 2 * bool(at)), picture)
        for card in cards
        if card.evidence
        for at, strip in enumerate([card.evidence, *card.counterexamples])
        for place, picture in enumerate(strip.pictures)
    ]
    return [picture for _, picture in sorted(placed, key=lambda pair: pair[0])]


def notebook_html(training: TrainingData, catalog: Catalog) -> str:
    """The leading findings as a table. The thumbnails are inside it, and so in the notebook."""
    maker = Cards(training, catalog)
    table = maker.findings
    first = np.lexsort((table["rank"], ~table.flagged))[:_NOTEBOOK_ROWS]
    cards = maker.cards(table.iloc[first])
    sources = {}
    for card in cards:
        for picture in card.evidence.pictures[:_NOTEBOOK_PICTURES] if card.evidence else ():
            file = maker.rows.files[maker.ids.searchsorted(picture.id)]
            with suppress(UnreadableImage):
                sources[picture] = data_url(drawn(file, 128, picture.box))
    return render(
        "notebook.html",
        source=sources.get,
        outline=maker.outline(),
        cards=cards,
        pictures=_NOTEBOOK_PICTURES,
        more=len(table) - len(cards),
    )
