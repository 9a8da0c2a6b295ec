"""Everything that the review page can ask of a run, as plain data. Safe to call from threads."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.data.images import open_image
from unspur.data.names import check_phrase
from unspur.errors import InputError
from unspur.metrics import decide
from unspur.page import titles, views
from unspur.page.pictures import drawn, with_heat
from unspur.run import marking, scoring
from unspur.run import marks as marks_file
from unspur.run.deck import Deck, lowest
from unspur.run.marks import Mark
from unspur.run.outcome import outcome

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.kind import Fix
    from unspur.run.rows import Rows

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
        self._held_out = None if val is None else run._held_out(val, predictions)
        self._warmed = False
        self._steps: list[_Step] = []
        self._examples: dict[str, list[str]] = {}
        self._reading, self._encoding, self._marking, self._measuring = (
            threading.Lock() for _ in range(4)
        )
        self._deck = lru_cache(1)(lambda *versions: Deck(run))
        self._cards = lru_cache(1)(_page_of_cards)
        self._outcome = lru_cache(1)(self._measure)
        self._patches = lru_cache(128)(self._encode_patches)
        self._drawn = lru_cache(512)(drawn)

    @property
    def deck(self) -> Deck:
        """Made again when a fix or another command has changed the run."""
        with self._reading:
            return self._deck(*map(self.run.folder.version, ("rows", "findings", "fix")))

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

    def look_up(self, concept: str, example_ids: list[int]) -> views.Lookup:
        """Any concept, or one that the training images ``example_ids`` define."""
        deck, concept = self.deck, check_phrase(concept)
        picked = [self._training_row(deck, picture_id) for picture_id in example_ids]
        files = [deck.rows.files[row] for row in picked]
        if files and scoring.sort_of(concept) != "phrase":
            raise InputError("Name what the images share in plain words, such as 'scanner tag'.")
        examples = {concept: files} if files else {}
        with self._encoding:
            table, scores = self._search(deck, concept, files)
            concept = table.concept.iloc[0]
            cards = deck.cards(_most_linked(table), examples)
            note = self._doubt(concept) if not files else ""
        self._examples.pop(concept, None)
        self._examples |= examples
        # Each class has a level of its own, but bars side by side need the same one.
        links = deck.links(scores > table.level.iloc[table.strength.abs().argmax()])
        scores[picked] = -np.inf
        rows = deck.shuffled()
        if scoring.sort_of(concept) != "phrase" and "=" in concept:  # it is there or it is not
            rows = rows[scores[rows] > 0]
        return views.Lookup(
            concept=concept,
            title=deck.title(concept, high=True),
            gallery=deck.pictures(rows[lowest(-scores[rows])], _GALLERY, concept, captions=True),
            cards=cards,
            links=links,
            heat=deck.has_heat(concept),
            examples=deck.pictures(picked, len(picked), captions=True),
            note=note,
            reached=[] if files else deck.showing(concept),
        )

    def warm(self) -> None:
        """Load the text tower and the embeddings once, while the first phrase is being typed."""
        if not self._warmed:
            self._warmed = True
            with self._encoding:
                self.run.encoder.warm_text()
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
        with self._encoding:
            direction = scoring.directions(self.run, [check_phrase(heat)], self._examples)[0]
            grid = self._patches(file) @ direction
        return with_heat(jpeg, grid)

    def why(self, picture_id: int) -> views.Why:
        """One image's predictions, and the concepts behind the latest."""
        rows, index = self._place(picture_id)
        run, deck, fix, row = self.run, self.deck, self._fix(), rows.take(np.array([index]))
        stages = {"Before the fix": None, "After the fix": fix} if fix else {"The model says": None}
        with self._encoding:
            answers = [self._answer(title, row, stage) for title, stage in stages.items()]
            table = run._kind.explain(run, row, fix) if answers[-1].chances else None
        picture = views.Picture(picture_id, deck.classes[row.y[0]])
        if table is None:
            return views.Why(picture, answers, "", [], run.is_bottleneck)
        reasons = [self._reason(deck, record) for record in _main_reasons(table)]
        heading = f"Why it says “{table.attrs['prediction']}”"
        return views.Why(picture, answers, heading, reasons, run.is_bottleneck)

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
        deck, path = self.deck, self.run.path
        files = [deck.rows.files[self._training_row(deck, i)] for i in example_ids]
        named = {mark.concept.casefold() for mark in (put, drop) if mark}

        def relevant() -> list[Mark]:
            return [mark for mark in marks_file.read(path) if mark.concept.casefold() in named]

        with self._marking:
            before = relevant()
            if put:
                how: dict[str, Any] = {"accept": put.accepted, "reason": put.reason}
                self.run.mark(put.concept, class_name=put.class_name, examples=files, **how)
            if drop:
                with marks_file.editing(path) as marks:
                    marks[:] = [mark for mark in marks if _slot(mark) != _slot(drop)]
            after = relevant()
            self._steps.append(_Step(_less(after, before), _less(before, after)))
            return len(self._steps) - 1

    def undo(self, step: int) -> None:
        """Take back one change. What others have marked since, even on that concept, stays."""
        if not 0 <= step < len(self._steps):
            raise InputError("There is nothing to undo.")
        with self._marking, marks_file.editing(self.run.path) as marks:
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

    def _search(self, deck: Deck, concept: str, files: list[str]) -> tuple[Any, np.ndarray]:
        """A row for each class, strongest first, and meanwhile the score of every image.

        Of a column's values, it is for the one that is most tied to a class.
        """
        run, examples = self.run, {concept: files} if files else {}
        names = [concept] if files else scoring.expand(run, scoring.spelled(concept))
        if scoring.sort_of(names[0]) == "phrase":
            scoring.directions(run, names, examples)  # or both threads would encode it
        with ThreadPoolExecutor(1) as pool:
            scores = pool.submit(scoring.scores, run, names, deck.rows, examples)
            table = run.search(concept, examples=files)
        table = table.sort_values("strength", ascending=False, kind="stable").assign(rank=0)
        best = table.concept.iloc[0]
        return deck.as_listed(table[table.concept == best]), scores.result()[:, names.index(best)]

    def _measure(self, deck: Deck, evaluated: int | None) -> views.Outcome | None:
        fix = self._fix()
        return outcome(deck, fix, self._held_out) if fix else None

    def _fix(self) -> Fix | None:
        """The stored fix, unless it was made for other data or another model."""
        return self.run.last_fix if self.run.outdated() in (None, "The marks") else None

    def _class(self, index: int) -> str:
        if not 0 <= index < len(classes := self.run.classes):
            raise InputError("This run has no such class.")
        return classes[index]

    def _training_row(self, deck: Deck, picture_id: int) -> int:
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
        encoder = self.run.encoder
        image = open_image(file, at_least=encoder.preprocessing.side)
        return encoder.patches([image])[0].astype(np.float16)

    def _doubt(self, concept: str) -> str:
        defined = any(m.examples and m.names(concept) for m in marks_file.read(self.run.path))
        if defined or scoring.sort_of(concept) != "phrase" or marking.is_seen(self.run, concept):
            return ""
        return f"Few of these images seem to show “{concept}”, so the matches may be poor."

    def _answer(self, title: str, row: Rows, fix: Fix | None) -> views.Answer:
        chances = self.run.probabilities(row, fix)
        chosen = decide(chances, fix.threshold if fix else None)[0]
        order = dict.fromkeys([chosen, *np.argsort(-chances[0])[:_CHANCES]]) if chosen >= 0 else {}
        return views.Answer(title, [(self.run.classes[c], float(chances[0, c])) for c in order])

    def _reason(self, deck: Deck, record: Any) -> views.Reason:
        concept = record["concept"]
        reason = views.Reason(concept, deck.title(concept), record["contribution"])
        if self.run.kind == "prototypes":
            return replace(reason, box=record["box"])
        if not self.run.is_bottleneck and titles.ends(concept):
            return replace(reason, title=deck.title(concept, high=bool(record["score"] > 0)))
        if not self.run.is_bottleneck and record["score"] < 0:
            return replace(reason, title=f"no {reason.title}")
        return replace(reason, heat=deck.has_heat(concept))


def _page_of_cards(deck: Deck, class_name: str | None, page: int) -> tuple[list[views.Card], int]:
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
