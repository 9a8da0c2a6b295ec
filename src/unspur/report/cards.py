"""A run's findings as cards with pictures, for the review page and the static reports."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from unspur.bottleneck.classifier import BottleneckClassifier
from unspur.bottleneck.prototype_classifier import PrototypeBottleneck
from unspur.concepts import titles
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept, EncoderConcept, FieldConcept
from unspur.concepts.image_features import search_sample
from unspur.concepts.pattern import Pattern
from unspur.concepts.prototype import Prototype
from unspur.concepts.taught import Taught
from unspur.detect.recount import with_taught_counts
from unspur.errors import InputError
from unspur.kinds import listed_bottleneck, trained_bottleneck
from unspur.methods import what_changed
from unspur.report import extent, views
from unspur.report.clearest import Ranked, by_class, lowest
from unspur.report.evidence import Evidence
from unspur.report.pictures import blank, with_map
from unspur.report.render import counted
from unspur.report.views import Card, Picture, Strip
from unspur.run.marks_file import Mark
from unspur.run.records import Findings, Fix
from unspur.run.training_data import TrainingData

if TYPE_CHECKING:
    import pandas as pd

NEAREST = 4
"""How many findings are shown that are not flagged."""

_SHOWN = 5
_EXCEPTIONS = 4
_PATCHES = 10
_ROLES = {
    "suspect": "Possible shortcut",
    "class": "Describes the class",
    "weak": "Linked, but not flagged",
    "chance": "Could be chance",
    "unseen": "Could not be counted",
}
_MAP = "map of "
_MAP_SIDE = 256


class _Side(NamedTuple):
    """A finding's class, or all the other classes. ``share`` of its images show the concept."""

    who: str
    images: int
    share: float
    ranked: Ranked


class Suspect(NamedTuple):
    """A flagged finding."""

    concept: str
    class_name: str
    priority: int


class Cards:
    """Cards and pictures for the run's training rows as they are now.

    A picture's id is its row in the whole training data, so it outlives a fix that reads more rows.
    """

    def __init__(self, training: TrainingData, catalog: Catalog) -> None:
        self.training = training
        self.catalog = catalog
        self.rows = training.rows
        self.classes = training.context.classes
        self.ids = training.row_numbers
        self.scale = training.context.scale
        self.counts: list[int] = training.counts.tolist()
        self.findings = training.store.read(Findings).table
        self.has_images = any(self.rows.files)
        self.bottleneck = listed_bottleneck(training)
        self.trained = trained_bottleneck(training)
        fix = training.store.optional(Fix)
        self.fix = fix if fix and what_changed(fix, catalog) != "inputs" else None
        """The stored fix, unless it was made for other data or another model."""
        self.evidence = Evidence(training, catalog, self.bottleneck, self.fix)
        self._reach = cache(self._find_reach)
        self._index = {name: index for index, name in enumerate(self.classes)}
        self.in_order = self._in_order(self.findings)
        """The findings that get a card of their own, by priority."""
        flagged = self.in_order[self.in_order.flagged]
        self._suspects = list(map(Suspect, flagged.concept, flagged["class"], flagged.priority))
        self._by_content = np.argsort(self.rows.keys, kind="stable")

    def outline(self) -> views.Outline:
        suspects = self.unanswered([])
        entries = [
            views.ClassEntry(index, name, self.counts[index], suspects[index])
            for name, index in self._index.items()
        ]
        about = f"{counted(sum(self.counts), 'image')}, {counted(len(entries), 'class')}"
        boxed = isinstance(self.bottleneck, PrototypeBottleneck)
        name = self.training.store.path.name
        conclusions = self.training.store.read(Findings).conclusions
        return views.Outline(name, about, entries, self.has_images, boxed, conclusions)

    def unmarked(self, marks: Sequence[views.Mark]) -> list[Suspect]:
        """The flagged findings that no mark has decided yet, by priority."""
        decided = set()
        for mark in marks:
            for concept in (mark.concept, *mark.reaches):
                decided.add((concept.casefold(), mark.class_name))

        def is_decided(suspect: Suspect) -> bool:
            concept = suspect.concept.casefold()
            return (concept, suspect.class_name) in decided or (concept, None) in decided

        return [suspect for suspect in self._suspects if not is_decided(suspect)]

    def unanswered(self, marks: Sequence[views.Mark]) -> list[int]:
        """For each class, how many of its findings are `unmarked`."""
        left = Counter(suspect.class_name for suspect in self.unmarked(marks))
        return [left[name] for name in self.classes]

    def highlights(self) -> pd.DataFrame:
        """What to look at first: the flagged findings, or the nearest few if there are none."""
        table = self.in_order
        return table[table.flagged] if table.flagged.any() else table.head(NEAREST)

    def title(self, finding: Any) -> str:
        """What a finding's card is called."""
        concept = self.catalog.named(finding["concept"])
        return titles.title(concept, high=_upright(finding, concept)["sign"] > 0)

    def shuffled(self, class_index: int | None = None) -> np.ndarray:
        """Rows of one class or all, in an order that follows from their content alone."""
        rows = self._by_content
        return rows if class_index is None else rows[self.rows.y[rows] == class_index]

    def pictures(
        self,
        rows: Iterable[int],
        count: int,
        concept: str = "",
        *,
        captions: bool = False,
        model: BottleneckClassifier | None = None,
    ) -> list[Picture]:
        """The first ``count`` different images of ``rows``, boxed where the concept lies."""
        chosen: dict[bytes, int] = {}
        for row in rows if self.has_images else ():
            if len(chosen) == count:
                break
            if self.rows.files[row]:
                chosen.setdefault(self.rows.keys[row], row)
        model = model or self.bottleneck
        found = list(chosen.values())
        boxes: Sequence[views.Box | None] = [None] * len(found)
        if model and concept in model.ids:
            boxes = [model.box(model.index(concept), row) for row in found]
        elif found and concept.startswith(Pattern.PREFIX):
            with suppress(InputError):  # images that have moved are reported where they are shown
                boxes = extent.boxes(self.catalog.named(concept), self.rows.take(np.array(found)))
        labels = [self.classes[self.rows.y[row]] for row in found]
        return [
            Picture(int(self.ids[row]), label, box, label if captions else "")
            for row, label, box in zip(found, labels, boxes, strict=True)
        ]

    def example(self, concept: Concept) -> Picture | None:
        """The image that shows a concept most, close up if the concept has a place in it."""
        if not self.has_images:
            return None
        with suppress(InputError):  # the concept was an earlier model's, or another run's
            value = concept.expand()[0]
            rows = lowest(-np.nan_to_num(self.scores(value), nan=-np.inf))
            for picture in self.pictures(rows, 1, value.name):
                return replace(picture, close=bool(picture.box))
        return None

    def drawing(self, name: str) -> bytes:
        """The JPEG of a `Picture.drawing`."""
        if name in self.evidence.jpegs:
            return self.evidence.jpegs[name]
        place = self.catalog.named(name.removeprefix(_MAP)).usual_place()
        if place is None:
            raise InputError("This run has no such picture. Reload the page.")
        return with_map(blank(_MAP_SIDE), place)

    def scores(self, concept: Concept) -> np.ndarray:
        """(n,) with NaN where a value is missing.

        A concept that needs the pixels is scored only on the sample that it was learned from,
        whose features are at hand.
        """
        scores = np.full(len(self.rows), np.nan, np.float32)
        if isinstance(concept, Pattern | Taught):
            sample = search_sample(self.rows)
            with suppress(InputError):  # its images have moved, and the cache has been emptied
                scores[sample] = concept.scores(self.rows.take(sample))
        else:
            scores[:] = np.where(concept.missing(self.rows), np.nan, concept.scores(self.rows))
        return scores

    @cached_property
    def flagged_patterns(self) -> dict[str, np.ndarray]:
        """The `scores` of the leading flagged patterns, as they were found."""
        flagged = dict.fromkeys(suspect.concept for suspect in self._suspects)
        names = [name for name in flagged if name.startswith(Pattern.PREFIX)][:NEAREST]
        return {name: self.scores(self.catalog.named(name).untaught) for name in names}

    def answers(self, name: str) -> Mapping[str, bool]:
        found = self.training.store.answers().get(name.casefold())
        return found.shows if found else {}

    def is_teachable(self, concept: Concept) -> bool:
        return self.has_images and concept.can_be_taught

    def has_heat(self, concept: Concept) -> bool:
        is_by_example = isinstance(concept, Taught) and bool(concept.examples)
        return self.has_images and (is_by_example or isinstance(concept, EncoderConcept))

    def row_of(self, picture_id: int) -> int | None:
        row = int(np.searchsorted(self.ids, picture_id))
        return row if row < len(self.ids) and self.ids[row] == picture_id else None

    def cards(self, table: pd.DataFrame, *unsaved: Concept) -> list[Card]:
        """A card with pictures for each row of a findings table, which may name ``unsaved``."""
        catalog = self.catalog.including(*unsaved)
        table = with_taught_counts(table, catalog)
        concepts = {name: catalog.named(name) for name in table.concept.unique()}
        records = [_upright(row, concepts[row["concept"]]) for row in table.to_dict("records")]
        if not self.has_images:
            return [self._card(record) for record in records]
        known = {
            name: self.scores(concept)
            for name, concept in concepts.items()
            if not isinstance(concept, EncoderConcept)
        }
        cards: dict[int, Card] = {}
        for at, inside, outside in by_class(records, self.rows, self._by_content, known):
            cards[at] = self._card(records[at], self._strips(records[at], inside, outside))
        return [cards[at] for at in range(len(records))]

    def links(self, scores: np.ndarray, level: float) -> list[views.Link]:
        """Each class's share of the scored rows that are above ``level``, highest first."""
        if math.isnan(level):
            return []
        shares = self._shares(scores, level)
        return [
            views.Link(self.classes[c], shares[c], shares[c] > shares.mean())
            for c in np.argsort(-shares, kind="stable")
        ]

    def marks(self) -> list[views.Mark]:
        return [
            views.Mark(
                mark.concept,
                titles.title(self.catalog.named(mark.concept)),
                mark.class_name,
                mark.verdict,
                mark.reason,
                self._reach(mark),
            )
            for mark in self.training.store.marks()
        ]

    def as_listed(self, table: pd.DataFrame) -> pd.DataFrame:
        """One concept's rows, with those that are findings as their cards have them."""
        listed = self.findings[self.findings.concept == table.concept.iloc[0]]
        if listed.empty:
            return table
        by_class = {record["class"]: record for record in listed.to_dict("records")}
        records = []
        for record in table.to_dict("records"):
            as_found = by_class.get(record["class"], record)
            records.append(as_found | {"strength": record["strength"]})
        return type(table)(records)

    def _in_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """Best first. Of two classes, one lacks whatever the other has: that is said once."""
        if len(self.classes) == 2:
            has = table.concept[table.strength >= 0]
            table = table[(table.strength >= 0) | ~table.concept.isin(has)]
        return table.sort_values("priority")

    def _shares(self, scores: np.ndarray, level: float) -> np.ndarray:
        k = len(self.classes)
        above = np.bincount(self.rows.y, weights=scores > level, minlength=k)
        scored = np.bincount(self.rows.y, weights=~np.isnan(scores), minlength=k)
        return above / scored.clip(1)

    def _card(self, record: Any, strips: Sequence[Strip] = ()) -> Card:
        concept = record["object"]
        is_counted = not math.isnan(record["level"])
        boxed = [] if self._is_own(concept.name) or not strips else strips[0].pictures
        close = [replace(picture, close=True, caption="") for picture in boxed if picture.box]
        has_map = bool(close) and concept.usual_place() is not None
        return Card(
            concept=record["concept"],
            title=titles.title(concept, high=record["sign"] > 0),
            class_name=record["class"],
            priority=int(np.nan_to_num(record["priority"])),
            role=_ROLES.get(record["role"], ""),
            flagged=bool(record["flagged"]),
            absent=record["strength"] < 0,
            summary=record["summary"] if self._is_own(record["concept"]) else "",
            here=record["share_in_class"] if is_counted else None,
            elsewhere=record["share_elsewhere"] if is_counted else None,
            uses=self.evidence.uses(record),
            cost=record["cost_evidence"],
            low=record["sign"] < 0,
            others=self.others(record["class"]),
            also=[
                titles.title(self.catalog.named(name))
                for name in record["also"].split("; ")
                if name
            ],
            evidence=strips[0] if strips else None,
            exceptions=list(strips[1:]),
            close_ups=Strip("Close-ups", None, close) if close else None,
            map=Picture(-1, "A map", drawing=_MAP + concept.name) if has_map else None,
            heat=self.has_heat(concept),
            teachable=self.is_teachable(concept),
            answers=len(self.answers(concept.name)),
            reaches=self.also_decided(concept.name),
        )

    def _is_own(self, concept: str) -> bool:
        """Whether it is one of a bottleneck's concepts."""
        return self.bottleneck is not None and concept in self.bottleneck.ids

    def others(self, name: str) -> str:
        return self.classes[1 - self._index[name]] if len(self.classes) == 2 else "other classes"

    def holding(self, concept: str) -> list[str]:
        """The concepts of the other cards that have this one as a member."""
        return list(self._holders.get(concept.casefold(), ()))

    def also_decided(self, concept: str) -> list[str]:
        """The titles of the cards `holding` a concept, which a mark on it decides too."""
        return [titles.title(self.catalog.named(name)) for name in self.holding(concept)]

    @cached_property
    def _holders(self) -> dict[str, dict[str, None]]:
        holders: dict[str, dict[str, None]] = defaultdict(dict)
        for concept, also in zip(self.findings.concept, self.findings.also, strict=True):
            for member in also.casefold().split("; "):
                holders[member][concept] = None
        return holders

    def _find_reach(self, mark: Mark) -> list[str]:
        """The cards that a mark decides: those that hold its concept, and those that it covers."""
        return [*self.holding(mark.concept), *self.covered(mark)]

    def covered(self, mark: Mark) -> list[str]:
        """A column's values, or the concepts of a bottleneck, that a mark reaches."""
        concept = self.catalog.of_mark(mark)
        if isinstance(concept, FieldConcept):
            listed = map(self.catalog.named, self.findings.concept.unique())
            return [other.name for other in listed if other.is_covered_by(mark)]
        if self.bottleneck is None or self.trained is None or mark.accepted:
            return []
        try:
            reached = self.trained.reach(concept)
        except InputError:  # a mark from an earlier model must stay visible, so it can be removed
            return []
        return [
            self.bottleneck.ids[i]
            for i in np.flatnonzero(reached & self.bottleneck.used.any(axis=0))
        ]

    def _strips(self, record: Any, inside: Ranked, outside: Ranked) -> list[Strip]:
        """The images that show a finding, then the two sorts of exception."""
        name = record["class"]
        if math.isnan(record["level"]):  # it was not counted
            return []
        own = self.counts[self._index[name]]
        here = _Side(name, own, record["share_in_class"], inside)
        rest = _Side(self.others(name), sum(self.counts) - own, record["share_elsewhere"], outside)
        usual, unusual = (here, rest) if record["strength"] >= 0 else (rest, here)

        def strip(side: _Side, count: int, *, shows: bool, prefix: str = "") -> Strip:
            rows = side.ranked.having if shows else side.ranked.lacking
            share = side.share if shows else 1 - side.share
            concept = record["concept"] if shows else ""
            is_several_classes = side.who != name and len(self.classes) > 2
            return Strip(
                title="with it" if shows else "without it",
                count=round(share * side.images),
                pictures=self.pictures(rows, count, concept, captions=is_several_classes),
                shows=shows,
                estimated=bool(record["estimated"]),
                prefix=prefix,
                who=side.who,
            )

        shown = _PATCHES if isinstance(record["object"], Prototype) else _SHOWN
        # If few of a class show a concept, the rest of it are no exception to anything.
        lacking = "Exceptions:" if usual.share >= 0.5 else ""
        return [
            strip(usual, shown, shows=True),
            strip(usual, _EXCEPTIONS, shows=False, prefix=lacking),
            strip(unusual, _EXCEPTIONS, shows=True, prefix="Exceptions:"),
        ]


def _upright(record: Any, concept: Concept) -> Any:
    """A class that is low on a quantity lacks nothing: it has the other end (``sign`` is -1)."""
    record = record | {"object": concept}
    if record["strength"] >= 0 or not concept.is_quantity:
        return record | {"sign": 1}
    shares = {name: 1 - record[name] for name in ("share_in_class", "share_elsewhere")}
    return record | shares | {"sign": -1, "strength": -record["strength"]}
