"""A run's cards without a server: ``report.html``, and a table for notebooks."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.data.images import UnreadableImage
from unspur.evaluate.audit_record import assemble
from unspur.evaluate.wording import overlap_in_words
from unspur.report import thumbnails
from unspur.report.cards import Cards
from unspur.report.marks import REPORT, write_with_marks
from unspur.report.outcome import measured, repair
from unspur.report.pictures import drawn
from unspur.report.render import data_url, render
from unspur.report.views import Card, Picture, Repair, Uses
from unspur.run.training_data import TrainingData

_REPORT_CARDS, _CARDS_A_CLASS = 2000, (2, 20)
_SUSPECTS, _PAIRS = 24, 3
_FOLDER, _SWITCH = "thumbnails", "show.css"
_SHOW_PICTURES = ":root { --picture: block; --pictures: grid; --no-pictures: none; }\n"
_NOTEBOOK_ROWS, _NOTEBOOK_PICTURES = 12, 4
_drawing = threading.Lock()  # the page may make a download while a fix writes its report


def write_report(
    training: TrainingData, catalog: Catalog, *, embed_images: bool | None, out: Path | None
) -> Path:
    """Write the run's ``report.html``, or a copy ``out`` that needs no other file.

    The run's own has its pictures in ``thumbnails/`` or, with ``embed_images``, inside it. None
    keeps them where they were. A copy has them inside, or has none.
    """
    maker, store = Cards(training, catalog), training.store
    if embed_images is None:
        embed_images = out is None and _has_pictures_inside(store.path / REPORT)
    table = maker.findings
    table = table[table["rank"] <= np.clip(_REPORT_CARDS // len(maker.classes), *_CARDS_A_CLASS)]
    cards = maker.cards(table)
    by_class: dict[str, list[Card]] = {}
    for card in cards:
        by_class.setdefault(card.class_name, []).append(card)
    flagged = maker.highlights().query("flagged")
    listed = {(card.class_name, card.rank): card for card in cards}
    places = zip(flagged["class"], flagged["rank"], strict=True)
    suspects = [listed[place] for place in places if place in listed][:_SUSPECTS]
    fixed = repair(maker, maker.fix) if maker.fix else None
    unseen = [one for one in store.evaluations() if not overlap_in_words(one)]
    pictures = "inside" if embed_images else "none" if out else "beside"
    wanted = [] if pictures == "none" else _of_repair(fixed) + _by_need(cards)
    html = render(
        "report.html",
        source=_sources(maker, wanted, inside=embed_images).get,
        pictures=pictures,
        switch=f"{_FOLDER}/{_SWITCH}",
        outline=maker.outline(),
        record={section.key: section for section in assemble(training, catalog)},
        cards=by_class,
        suspects=suspects,
        more_suspects=len(flagged) - len(suspects),
        repair=fixed,
        measured=measured(unseen[-1]) if unseen else None,
    )
    file = out or store.path / REPORT
    write_with_marks(html.encode(errors="replace"), file, catalog)
    return file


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
    return {p: addresses[made.name] for p, made in wanted.items() if made.name in kept}


def _thumbnail(cards: Cards, picture: Picture, size: int) -> thumbnails.Thumbnail:
    if picture.drawing:
        jpeg = cards.drawing(picture.drawing)
        return thumbnails.Thumbnail(digest(jpeg), "", lambda: jpeg)
    row = int(cards.ids.searchsorted(picture.id))
    file, how = cards.rows.files[row], (picture.box, picture.close, cards.scale)
    content = repr((cards.rows.keys[row], *how))
    return thumbnails.Thumbnail(content, file, partial(drawn, file, size, *how))


def _of_repair(fixed: Repair | None) -> list[Picture]:
    if fixed is None:
        return []
    used = [used.picture for s in fixed.shifts for used in s.before + s.after if used.picture]
    return used + [picture for _, uses in fixed.tested for picture in _of_experiments(uses)]


def _of_experiments(uses: Uses) -> list[Picture]:
    pairs = [pair for one in (uses.before, uses.after) if one for pair in one.pairs[:_PAIRS]]
    return [picture for pair in pairs for picture in (pair.original, pair.edited)]


def _by_need(cards: list[Card]) -> list[Picture]:
    """Every picture, those first that a reader would miss most: few may fit the budget."""
    placed: list[tuple[int, Picture]] = []
    for card in cards:
        strips = [card.evidence, card.close_ups, *card.counterexamples]
        for at, strip in enumerate(strips):
            weight = card.rank * (1 if card.flagged else 4) * (1 if at < 2 else 3)
            pictures = strip.pictures if strip else []
            placed += [(weight * (2 + place), picture) for place, picture in enumerate(pictures)]
    drawings = [p for card in cards for p in (card.map, *_of_experiments(card.uses)) if p]
    return drawings + [picture for _, picture in sorted(placed, key=lambda pair: pair[0])]


def notebook_html(training: TrainingData, catalog: Catalog) -> str:
    """The leading findings as a table. The thumbnails are inside it, and so in the notebook."""
    maker = Cards(training, catalog)
    table = maker.findings
    first = np.lexsort((table["rank"], ~table.flagged))[:_NOTEBOOK_ROWS]
    cards = maker.cards(table.iloc[first])
    sources = {}
    for card in cards:
        for picture in card.evidence.pictures[:_NOTEBOOK_PICTURES] if card.evidence else ():
            with suppress(UnreadableImage):
                sources[picture] = data_url(_thumbnail(maker, picture, 128).draw())
    return render(
        "notebook.html",
        source=sources.get,
        outline=maker.outline(),
        cards=cards,
        pictures=_NOTEBOOK_PICTURES,
        more=len(table) - len(cards),
    )
