"""A run's findings as cards: for the review page, ``report.html`` and notebooks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.concepts.directions import project
from unspur.data.images import UnreadableImage
from unspur.files import atomic
from unspur.report import thumbnails, views
from unspur.report.pictures import drawn
from unspur.report.render import counted, data_url, render
from unspur.report.views import Card, Lean, Picture, Strip
from unspur.run import marks as marks_file
from unspur.run import scoring

if TYPE_CHECKING:
    import pandas as pd

    from unspur.run.core import Run

_SHOWN, _EXCEPTIONS, _PATCHES = 5, 4, 10
_OTHER_ROWS = 5000  # pictures from the other classes are chosen among about this many
_REPORT_CARDS, _CARDS_A_CLASS = 2000, (2, 20)
_NOTEBOOK_ROWS, _NOTEBOOK_PICTURES = 12, 4
_ROLES = {
    "suspect": "Possible shortcut",
    "class": "Describes the class",
    "weak": "Weak link",
    "chance": "Could be chance",
}
_LEANINGS = [(0.25, "Yes, heavily"), (0.10, "Yes"), (0.03, "A little"), (-math.inf, "Hardly")]


class Deck:
    """Cards and pictures for the run's training rows as they are now.

    A picture's id is its row in the whole training data, so it outlives a fix that reads more rows.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.rows, self.classes = run, run.training, run.classes
        self.ids: np.ndarray = run.part("rows")["used"]
        self.counts: list[int] = run.part("summary")["counts"]
        self.findings = run.findings
        self.has_images = any(self.rows.files)
        self._index = {name: index for index, name in enumerate(self.classes)}
        self._by_content = np.argsort(self.rows.keys, kind="stable")

    def outline(self) -> views.Outline:
        suspects = self.findings["class"][self.findings.flagged].value_counts().to_dict()
        entries = [
            views.ClassEntry(index, name, self.counts[index], suspects.get(name, 0))
            for name, index in self._index.items()
        ]
        about = f"{counted(sum(self.counts), 'image')}, {counted(len(entries), 'class')}"
        return views.Outline(self.run.path.name, about, entries, self.has_images)

    def highlights(self) -> pd.DataFrame:
        """What to look at first: the flagged findings, or each class's best if there are none."""
        table = self.findings
        table = table[table.flagged] if table.flagged.any() else table[table["rank"] <= 3]
        return table.iloc[np.lexsort((-table.strength.abs(), table["rank"]))]

    def shuffled(self, class_index: int | None = None) -> np.ndarray:
        """Rows of one class or all, in an order that follows from their content alone."""
        rows = self._by_content
        return rows if class_index is None else rows[self.rows.y[rows] == class_index]

    def title(self, concept: str) -> str:
        sort, name = scoring.sort_of(concept), concept.partition(":")[2]
        if sort == "prototype":
            return f"prototype {name}"
        return concept if sort == "phrase" else name.replace("=", " ", 1)

    def has_heat(self, concept: str) -> bool:
        return self.has_images and scoring.sort_of(concept) == "phrase"

    def pictures(
        self, rows: Iterable[int], count: int, concept: str = "", *, captions: bool = False
    ) -> list[Picture]:
        """The first ``count`` different images of ``rows``, boxed where a prototype fired."""
        chosen: dict[bytes, int] = {}
        for row in rows if self.has_images else ():
            if len(chosen) == count:
                break
            if self.rows.files[row]:
                chosen.setdefault(self.rows.keys[row], row)
        labels = [self.classes[self.rows.y[row]] for row in chosen.values()]
        return [
            Picture(int(self.ids[row]), label, self._box(concept, row), label if captions else "")
            for row, label in zip(chosen.values(), labels, strict=True)
        ]

    def row_of(self, picture_id: int) -> int | None:
        row = int(np.searchsorted(self.ids, picture_id))
        return row if row < len(self.ids) and self.ids[row] == picture_id else None

    def cards(self, table: pd.DataFrame, examples: scoring.Examples | None = None) -> list[Card]:
        """A card with pictures for each row of a findings table."""
        records = table.to_dict("records")
        if not self.has_images:
            return [self.card(record) for record in records]
        cards: dict[int, Card] = {}
        for at, inside, outside in self._scored(records, examples):
            cards[at] = self.card(records[at], self._strips(records[at], inside, outside))
        return [cards[at] for at in range(len(records))]

    def card(self, record: Any, strips: Sequence[Strip] = ()) -> Card:
        return Card(
            concept=record["concept"],
            title=self.title(record["concept"]),
            class_name=record["class"],
            rank=int(record["rank"]),
            role=_ROLES.get(record["role"], ""),
            flagged=bool(record["flagged"]),
            absent=record["strength"] < 0,
            summary=record["summary"],
            here=record["share_in_class"],
            elsewhere=record["share_elsewhere"],
            lean=self._lean(record),
            also=record["also"],
            evidence=strips[0] if strips else None,
            counterexamples=list(strips[1:]),
            heat=self.has_heat(record["concept"]),
        )

    def marks(self) -> list[views.Mark]:
        return [
            views.Mark(
                mark.concept,
                self.title(mark.concept),
                mark.class_name,
                "fine" if mark.accepted else "shortcut",
                mark.reason,
                self._reach(mark),
            )
            for mark in marks_file.read(self.run.path)
        ]

    def shifts(self) -> list[views.Shift]:
        return []

    def _reach(self, mark: marks_file.Mark) -> list[str]:
        if scoring.sort_of(mark.concept) == "column":
            return [concept for concept in self.findings.concept.unique() if mark.names(concept)]
        return []

    def _box(self, concept: str, row: int) -> views.Box | None:
        return None

    def _lean(self, record: Any) -> Lean:
        if math.isnan(reliance := record["reliance"]):
            if self.run.kind == "probe":
                return Lean("No model was given", detail="This is about the images alone.")
            return Lean("Not known")
        at = next(at for at, (least, _) in enumerate(_LEANINGS) if reliance >= least)
        return Lean(_LEANINGS[at][1], len(_LEANINGS) - 1 - at)

    def _scored(
        self, records: list[Any], examples: scoring.Examples | None
    ) -> Iterator[tuple[int, _Ranked, _Ranked]]:
        """Each record's number, with the rows of its class and of the rest, strongest first.

        A concept is scored on its own class and on a sample, never on every row of a large run.
        """
        concepts = list(dict.fromkeys(record["concept"] for record in records))
        phrases = [concept for concept in concepts if scoring.sort_of(concept) == "phrase"]
        vectors = dict(zip(phrases, scoring.directions(self.run, phrases, examples), strict=True))
        rest = [concept for concept in concepts if concept not in vectors]
        known = dict(zip(rest, self.run.scores(rest).T, strict=True))

        def score(names: list[str], rows: np.ndarray) -> dict[str, np.ndarray]:
            found = {name: known[name][rows] for name in names if name in known}
            if worded := [name for name in names if name in vectors]:
                tiles = None if self.rows.tiles is None else self.rows.tiles[rows]
                values = project(self.rows.embeddings[rows], [vectors[w] for w in worded], tiles)
                found.update(zip(worded, values.T, strict=True))
            return found

        by_class: dict[int, list[int]] = {}
        for at, record in enumerate(records):
            by_class.setdefault(self._index[record["class"]], []).append(at)
        sample = self._by_content[:_OTHER_ROWS]
        on_sample = score(concepts, sample)
        for index, numbers in by_class.items():
            own, other = self.shuffled(index), self.rows.y[sample] != index
            on_own = score([records[at]["concept"] for at in numbers], own)
            for at in numbers:
                concept, level = records[at]["concept"], records[at]["level"]
                outside = _split(sample[other], on_sample[concept][other], level)
                yield at, _split(own, on_own[concept], level), outside

    def _strips(self, record: Any, inside: _Ranked, outside: _Ranked) -> list[Strip]:
        """The images that show a finding, then the two sorts of counterexample."""
        name, concept = record["class"], record["concept"]
        own = self.counts[self._index[name]]
        others = self.classes[1 - self._index[name]] if len(self.classes) == 2 else "other classes"
        sides = [
            (name, own, record["share_in_class"], inside),
            (others, sum(self.counts) - own, record["share_elsewhere"], outside),
        ]
        usual, unusual = sides if record["strength"] >= 0 else sides[::-1]

        def strip(side: Any, shows: bool, count: int, prefix: str = "") -> Strip:
            who, total, share, (having, lacking) = side
            rows, share = (having, share) if shows else (lacking, 1 - share)
            named = who == "other classes"
            pictures = self.pictures(rows, count, concept if shows else "", captions=named)
            title = f"{prefix}{who} {'with' if shows else 'without'} it"
            return Strip(title, round(share * total), pictures, shows, bool(record["estimated"]))

        return [
            strip(usual, True, _PATCHES if scoring.sort_of(concept) == "prototype" else _SHOWN),
            strip(usual, False, _EXCEPTIONS, "Exceptions: "),
            strip(unusual, True, _EXCEPTIONS, "Exceptions: "),
        ]


_Ranked = tuple[np.ndarray, np.ndarray]
"""The rows that show a concept and the rows that do not, the clearest cases first."""


def _split(rows: np.ndarray, scores: np.ndarray, level: float) -> _Ranked:
    shows = scores > level
    having, lacking = scores[shows], scores[~shows]
    return rows[shows][_first(-having)], rows[~shows][_first(lacking)]


def _first(values: np.ndarray, most: int = 4 * _PATCHES) -> np.ndarray:
    """The places of the lowest values, lowest first."""
    kept = np.arange(len(values))
    if len(values) > most:
        kept = np.flatnonzero(values <= np.partition(values, most)[most])
    return kept[np.argsort(values[kept], kind="stable")][:most]


def write_report(run: Run, *, embed_images: bool = False) -> None:
    """Write ``report.html``. Its pictures go in ``thumbnails/``, or into the file itself."""
    deck = Deck(run)
    table = deck.findings
    table = table[table["rank"] <= np.clip(_REPORT_CARDS // len(deck.classes), *_CARDS_A_CLASS)]
    cards, shifts = deck.cards(table), deck.shifts()
    used = [u.picture for shift in shifts for u in shift.before + shift.after if u.picture]
    rows = {picture: int(deck.ids.searchsorted(picture.id)) for picture in used + _by_need(cards)}
    names = {p: thumbnails.name_of(deck.rows.keys[row], p.box) for p, row in rows.items()}
    folder = run.path / "thumbnails"
    kept = thumbnails.keep(folder, ((names[p], deck.rows.files[r], p.box) for p, r in rows.items()))
    sources = {
        name: data_url((folder / name).read_bytes()) if embed_images else f"{folder.name}/{name}"
        for name in kept
    }
    marks = deck.marks()
    by_class: dict[str, list[Card]] = {}
    for card in cards:
        by_class.setdefault(card.class_name, []).append(card)
    html = render(
        "report.html",
        source=lambda picture: sources.get(names[picture]),
        outline=deck.outline(),
        cards=by_class,
        marks=marks,
        verdicts={(c, m.class_name): m for m in marks for c in m.reaches}
        | {(m.concept, m.class_name): m for m in marks},
        shifts=shifts,
    )
    with atomic(run.path / "report.html") as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")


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


def notebook_html(run: Run) -> str:
    """The leading findings as a table. The thumbnails are inside it, and so in the notebook."""
    deck = Deck(run)
    table = deck.findings
    first = np.lexsort((table["rank"], ~table.flagged))[:_NOTEBOOK_ROWS]
    cards = deck.cards(table.iloc[np.sort(first)])
    sources = {}
    for card in cards:
        for picture in card.evidence.pictures[:_NOTEBOOK_PICTURES] if card.evidence else ():
            file = deck.rows.files[deck.ids.searchsorted(picture.id)]
            with suppress(UnreadableImage):
                sources[picture] = data_url(drawn(file, 128, picture.box))
    return render(
        "notebook.html",
        source=sources.get,
        outline=deck.outline(),
        cards=cards,
        more=len(table) - len(cards),
    )
