"""Everything that the review page can ask of a run, as plain data. Safe to call from threads."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unspur.api import Run
from unspur.classifiers.base import Classifier
from unspur.concepts.catalog import score_concepts
from unspur.concepts.concept import Concept
from unspur.data.images import open_image
from unspur.data.names import check_phrase
from unspur.errors import InputError
from unspur.page import views
from unspur.page.cards import Cards, lowest
from unspur.page.outcome import outcome
from unspur.page.pictures import drawn, with_heat
from unspur.rows import Rows
from unspur.store.marks_file import Mark
from unspur.store.records import Findings, Fix, StoredRows
from unspur.verbs import explaining, finding

CARDS_A_PAGE, PICTURES_A_PAGE = 8, 60
_GALLERY, _LINKED_CARDS, _REASONS, _AGAINST, _CHANCES = 18, 3, 6, 2, 3
_SMALL, _LARGE = 320, 1024


class NoSuchImage(InputError):
    def __init__(self) -> None:
        super().__init__("This run has no such image. Reload the page.")


@dataclass(frozen=True)
class _Step:
    """What one change did to the marks."""

    added: list[Mark]
    removed: list[Mark]


class Review:
    """``val`` is labelled data that is only measured on; ``predictions`` are outputs for it."""

    def __init__(self, run: Run, *, val: Any = None, predictions: Any = None) -> None:
        if predictions is not None and val is None:
            raise InputError("--predictions are your model's outputs for --val. Give both.")
        self.run = run
        self._held_out = None if val is None else run.training.held_out(val, predictions)
        self._warmed = False
        self._steps: list[_Step] = []
        self._picked: dict[str, Concept] = {}
        self._reading, self._encoding, self._marking, self._measuring = (
            threading.Lock() for _ in range(4)
        )
        self._deck = lru_cache(1)(lambda *versions: Cards(run.training, run.concepts))
        self._cards = lru_cache(1)(_page_of_cards)
        self._outcome = lru_cache(1)(self._measure)
        self._patches = lru_cache(128)(self._encode_patches)
        self._drawn = lru_cache(512)(drawn)

    @property
    def deck(self) -> Cards:
        """Made again when a fix or another command has changed the run."""
        with self._reading:
            return self._deck(*map(self.run.store.version, (StoredRows, Findings, Fix)))

    # Looking.

    def cards(self, class_index: int | None, page: int) -> tuple[list[views.Card], int]:
        """A page of one class's cards or of the highlights, and how many more there are."""
        return self._cards(
            self.deck, None if class_index is None else self._class(class_index), page
        )

    def wall(self, class_index: int | None, page: int) -> tuple[list[views.Picture], int]:
        """A page of images to pick from, and how many more there are."""
        if class_index is not None:
            self._class(class_index)
        deck = self.deck
        rows, end = deck.shuffled(class_index), (page + 1) * PICTURES_A_PAGE
        shown = deck.pictures(rows[end - PICTURES_A_PAGE : end], PICTURES_A_PAGE)
        return shown, max(0, len(rows) - end)

    def look_up(self, name: str, example_ids: list[int]) -> views.Lookup:
        """Any concept, or one that the training images ``example_ids`` define."""
        deck, catalog = self.deck, self.run.concepts
        picked = [self._training_row(deck, picture_id) for picture_id in example_ids]
        files = [deck.rows.files[row] for row in picked]
        asked = catalog.from_examples(name, files) if files else catalog.typed(name)
        with self._encoding:
            concept, table, scores = self._search(deck, asked)
            cards = deck.cards(_most_linked(table), concept)
            doubted = concept.doubt() is not None
        self._picked.pop(concept.name, None)
        self._picked |= {concept.name: concept} if files else {}
        # Each class has a level of its own, but bars side by side need the same one.
        links = deck.links(scores > table.level.iloc[table.strength.abs().argmax()])
        scores[picked] = -np.inf
        rows = deck.shuffled()
        if concept.is_category:
            rows = rows[scores[rows] > 0]
        best = rows[lowest(-scores[rows])]
        doubt = f"Few of these images seem to show “{concept.name}”, so the matches may be poor."
        return views.Lookup(
            concept=concept.name,
            title=concept.title(high=True),
            gallery=deck.pictures(best, _GALLERY, concept.name, captions=True),
            cards=cards,
            links=links,
            heat=deck.has_heat(concept),
            examples=deck.pictures(picked, len(picked), captions=True),
            note=doubt if doubted else "",
            reached=deck.showing(concept),
        )

    def warm(self) -> None:
        """Load the text tower and the embeddings once, while the first phrase is being typed."""
        if not self._warmed:
            self._warmed = True
            with self._encoding:
                self.run.context.encoder.warm_text()
            self.look_up("a photo", [])

    def image(
        self,
        picture_id: int,
        *,
        large: bool = False,
        box: views.Box | None = None,
        heat: str | None = None,
    ) -> bytes:
        """A new JPEG, with a ``box`` on it or a map of where the phrase ``heat`` is."""
        rows, row = self._place(picture_id)
        if not (file := rows.files[row]):
            raise NoSuchImage
        jpeg = drawn(file, _LARGE, box) if large else self._drawn(file, _SMALL, box)
        if heat is None:
            return jpeg
        concept = self.run.concepts.including(*self._picked.values()).named(check_phrase(heat))
        with self._encoding:
            if concept.direction is None:
                return jpeg
            grid = self._patches(file) @ concept.direction
        return with_heat(jpeg, grid)

    def why(self, picture_id: int) -> views.Why:
        """One image's predictions, and the concepts behind the latest."""
        rows, index = self._place(picture_id)
        run, deck, fix, row = self.run, self.deck, self._fix(), rows.take(np.array([index]))
        stages = {"Before the fix": None, "After the fix": fix} if fix else {"The model says": None}
        with self._encoding:
            answers = [self._answer(title, row, run.classifier(s)) for title, s in stages.items()]
            is_answered = bool(answers[-1].chances)
            table = (
                explaining.explain(run.classifier(fix), row, run.concepts) if is_answered else None
            )
        picture = views.Picture(picture_id, deck.classes[row.y[0]])
        if table is None:
            return views.Why(picture, answers, "", [], run.context.settings.is_bottleneck)
        reasons = [self._reason(deck, record) for record in _main_reasons(table)]
        heading = f"Why it says “{table.attrs['prediction']}”"
        return views.Why(picture, answers, heading, reasons, run.context.settings.is_bottleneck)

    def is_training(self, picture_id: int) -> bool:
        return self.deck.row_of(picture_id) is not None

    # Marking.

    def marks(self) -> dict[str, Any]:
        """The marks as they are in the file now, and whether the fix was made from others."""
        deck = self.deck
        marks = deck.marks()
        return {
            "marks": [vars(mark) for mark in marks],
            "unanswered": deck.unanswered(marks),
            "stale": self.run.outdated() is not None,
        }

    def change(self, put: Mark | None, drop: Mark | None, example_ids: list[int]) -> int:
        """Record one mark and remove another. Returns a step to `undo`."""
        deck, store = self.deck, self.run.store
        files = [deck.rows.files[self._training_row(deck, i)] for i in example_ids]
        named = {mark.concept.casefold() for mark in (put, drop) if mark}

        def relevant() -> list[Mark]:
            return [mark for mark in store.marks() if mark.concept.casefold() in named]

        with self._marking:
            before = relevant()
            if put:
                how: dict[str, Any] = {"accept": put.accepted, "reason": put.reason}
                self.run.mark(put.concept, class_name=put.class_name, examples=files, **how)
            if drop:
                with store.editing_marks() as marks:
                    marks[:] = [mark for mark in marks if _slot(mark) != _slot(drop)]
            after = relevant()
            self._steps.append(_Step(_less(after, before), _less(before, after)))
            return len(self._steps) - 1

    def undo(self, step: int) -> None:
        """Take back one change. What others have marked since, even on that concept, stays."""
        if not 0 <= step < len(self._steps):
            raise InputError("There is nothing to undo.")
        with self._marking, self.run.store.editing_marks() as marks:
            marks[:] = _less(marks, self._steps[step].added)
            taken = {_slot(mark) for mark in marks}
            marks += [mark for mark in self._steps[step].removed if _slot(mark) not in taken]

    # Fixing.

    def fix(self) -> None:
        last = self.run.last_fix
        self.run.fix(threshold=last.threshold if last else None)

    def outcome(self) -> views.Outcome | None:
        """What the stored fix does, even if the marks have moved on. None before any fix."""
        record = self.run.path / "evaluation.json"
        evaluated = record.stat().st_mtime_ns if record.exists() else None
        with self._measuring:
            return self._outcome(self.deck, evaluated)

    def _search(self, deck: Cards, concept: Concept) -> tuple[Concept, Any, np.ndarray]:
        """A row for each class, strongest first, and meanwhile the score of every image.

        Of a column's values, it is for the one that is most tied to a class.
        """
        values = concept.expand()
        _ = concept.direction  # or both threads would encode it
        with ThreadPoolExecutor(1) as pool:
            scores = pool.submit(score_concepts, values, deck.rows)
            table = finding.search(self.run.training, concept)
        table = table.sort_values("strength", ascending=False, kind="stable").assign(rank=0)
        best = [value.name for value in values].index(table.concept.iloc[0])
        listed = deck.as_listed(table[table.concept == values[best].name])
        return values[best], listed, scores.result()[:, best]

    def _measure(self, deck: Cards, evaluated: int | None) -> views.Outcome | None:
        fix = self._fix()
        return outcome(deck, fix, self._held_out) if fix else None

    def _fix(self) -> Fix | None:
        """The stored fix, unless it was made for other data or another model."""
        return self.run.last_fix if self.run.outdated() != "inputs" else None

    def _class(self, index: int) -> str:
        if not 0 <= index < len(classes := self.run.classes):
            raise InputError("This run has no such class.")
        return classes[index]

    def _training_row(self, deck: Cards, picture_id: int) -> int:
        row = deck.row_of(picture_id)
        if row is None or not deck.rows.files[row]:
            raise NoSuchImage
        return row

    def _place(self, picture_id: int) -> tuple[Rows, int]:
        deck = self.deck
        beyond = picture_id - sum(deck.counts)
        if self._held_out is not None and 0 <= beyond < len(self._held_out):
            return self._held_out, beyond
        return deck.rows, self._training_row(deck, picture_id)

    def _encode_patches(self, file: str) -> np.ndarray:
        encoder = self.run.context.encoder
        image = open_image(file, at_least=encoder.preprocessing.side)
        return encoder.patches([image])[0].astype(np.float16)

    def _answer(self, title: str, row: Rows, classifier: Classifier) -> views.Answer:
        chances = classifier.probabilities(row)
        chosen = classifier.decide(chances)[0]
        order = dict.fromkeys([chosen, *np.argsort(-chances[0])[:_CHANCES]]) if chosen >= 0 else {}
        return views.Answer(title, [(self.run.classes[c], float(chances[0, c])) for c in order])

    def _reason(self, deck: Cards, record: Any) -> views.Reason:
        concept = self.run.concepts.named(record["concept"])
        reason = views.Reason(concept.name, concept.title(), record["contribution"])
        if self.run.kind == "prototypes":
            return replace(reason, box=record["box"])
        if not self.run.context.settings.is_bottleneck and record["score"] < 0:
            return replace(reason, title=f"no {reason.title}")
        return replace(reason, heat=deck.has_heat(concept))


def _page_of_cards(deck: Cards, class_name: str | None, page: int) -> tuple[list[views.Card], int]:
    table = deck.findings
    table = deck.highlights() if class_name is None else table[table["class"] == class_name]
    start, end = page * CARDS_A_PAGE, (page + 1) * CARDS_A_PAGE
    return deck.cards(table[start:end]), max(0, len(table) - end)


def _main_reasons(table: Any) -> list[Any]:
    """The largest contributions for the prediction, then the largest against it."""
    sizes = table.contribution.abs()
    ordered = table[sizes > sizes.max() / 20].sort_values("contribution", key=abs, ascending=False)
    against = ordered.query("contribution < 0")[:_AGAINST].to_dict("records")
    return ordered.query("contribution > 0")[: _REASONS - len(against)].to_dict("records") + against


def _most_linked(table: Any) -> Any:
    """Of a concept's rows, strongest first: the classes it goes with, and one that lacks it."""
    shown = table[:_LINKED_CARDS]
    keep = [0, *np.flatnonzero(shown.strength > shown.strength.iloc[0] / 2)]
    if len(table) > 2 and -table.strength.iloc[-1] > table.strength.iloc[0]:
        keep.insert(0, len(table) - 1)
    return table.iloc[list(dict.fromkeys(keep))]


def _slot(mark: Mark) -> tuple[str, str | None]:
    return mark.concept.casefold(), mark.class_name


def _less(marks: list[Mark], others: list[Mark]) -> list[Mark]:
    """``marks`` without ``others``. Here a different reason makes a different mark."""
    entries = [mark.to_json() for mark in others]
    return [mark for mark in marks if mark.to_json() not in entries]
