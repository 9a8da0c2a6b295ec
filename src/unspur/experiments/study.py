"""A concept in some training images: which show it, and which edits really change that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from PIL import Image

from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.edited_rows import EditedRows
from unspur.concepts.measurement import Measurement
from unspur.concepts.presence_estimate import Estimate, Learner, level_of
from unspur.concepts.regions import Regions, fit_regions
from unspur.concepts.subjects import patch_vectors, phrase_masks, subject_maps
from unspur.concepts.taught import estimate, is_plain_phrase
from unspur.experiments.editors import (
    Editor,
    LookEditor,
    MeasurementEditor,
    Pictures,
    RegionEditor,
    SurroundingsEditor,
    WholeEditor,
)
from unspur.experiments.whole_picture import ADJUSTMENTS, compressed, zoomed
from unspur.metrics.separation import auc
from unspur.run.rows import Rows
from unspur.stats.moments import position_in_class

_PILOT = 12  # edits that are tried, of which half must work
_AMOUNTS = (0.15, 0.3, 0.6, 1.0)


@dataclass(frozen=True)
class WorkingEdit:
    """An editor that was seen to put the concept in, or to take it out."""

    editor: Editor
    adds: bool


@dataclass(frozen=True)
class Study:
    concept: Concept
    rows: Rows
    """Training rows, in order of content."""
    shown: np.ndarray
    """(n,) bool"""
    goes_with: np.ndarray
    """(k,) bool: the classes that show the concept more than the others do."""
    known: Estimate | None
    """What is known of the concept beyond its own scores."""

    @classmethod
    def of(cls, concept: Concept) -> Study:
        rows, known = Learner.of(concept.sources).rows, estimate(concept)
        shown = (
            known.probabilities(rows) > 0.5 if known else concept.scores(rows) > level_of(concept)
        )
        if not known and concept.doubt():  # its scores are noise, which follows other things
            shown = np.zeros(len(rows), bool)
        k = len(rows.context.classes)
        shares = np.bincount(rows.y, shown, k) / np.bincount(rows.y, minlength=k).clip(1)
        return cls(concept, rows, shown, shares > (shares.min() + shares.max()) / 2, known)

    def take(self, rows: np.ndarray) -> Study:
        return replace(self, rows=self.rows.take(rows), shown=self.shown[rows])

    @property
    def is_exception(self) -> np.ndarray:
        """(n,) bool: the rows that differ from what is usual in their class."""
        return self.shown != self.goes_with[self.rows.y]

    def first_rows(self, usual: int, exceptions: int) -> np.ndarray:
        """(n,) bool: so many usual rows with it and without, and so many exceptions in all."""
        turn = position_in_class(np.where(self.is_exception, 2, self.shown), self.rows.keys)
        return turn < np.where(self.is_exception, exceptions, usual)

    def working_edits(self, *, blended: bool) -> list[WorkingEdit]:
        """The first kind of edit that works, in each direction in which it does.

        An edit works if the concept's own scores say that it changed the concept, and that its
        control did not. Without that check, an unchanged answer would prove nothing.
        """
        if not 0 < self.shown.sum() < len(self.shown):
            return []
        for editor in self._editors(blended):
            if found := [WorkingEdit(editor, a) for a in (True, False) if self._works(editor, a)]:
                return found
        return []

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.rows.picture, self.rows.y, self.shown)

    def _editors(self, blended: bool) -> Iterator[Editor]:
        concept, pictures = self.concept, self.pictures
        if isinstance(concept, Measurement) and concept.field_name in ADJUSTMENTS:
            yield from (MeasurementEditor(pictures, concept.field_name, a) for a in _AMOUNTS)
            return
        learner = Learner.of(concept.sources)
        if (vector := self._words) is not None:
            patches, context = patch_vectors(self.rows), self.rows.context
            direction = cast(np.ndarray, concept.untaught.direction)
            yield RegionEditor(pictures, phrase_masks(patches, direction, self.shown), blended)
            yield SurroundingsEditor(
                pictures, subject_maps(patches, vector[None], context.class_vectors)
            )
        elif thing := self.known and self.known.learner.thing:
            flip = bool(np.mean((thing.scores(self.rows) > 0) != self.shown) > 0.5)
            yield self._region_editor(thing.regions, flip, blended)
        elif learner.dictionary is not None:
            # The thing to paste may be on either side: one scanner's tag, or the other's.
            matches, shown = learner.features[0], self._on_all_rows
            lead = auc(matches, shown[:, None])[0] - 0.5
            flip = bool(-lead.min() > lead.max())
            regions = fit_regions(learner.dictionary, matches, shown ^ flip)
            yield self._region_editor(regions, flip, blended)
        yield LookEditor(pictures)
        yield WholeEditor(pictures, "Zooming in on", partial(zoomed, share=0.7))
        yield WholeEditor(pictures, "Compressing", partial(compressed, quality=40))

    @property
    def _words(self) -> np.ndarray | None:
        return self.concept.text_vector if is_plain_phrase(self.concept) else None

    def _region_editor(self, regions: Regions, flip: bool, blended: bool) -> RegionEditor:
        with_thing = replace(self.pictures, shown=self.shown ^ flip)
        return RegionEditor(with_thing, regions.masks(self.rows.patch_features()), blended, flip)

    def _works(self, editor: Editor, adds: bool) -> bool:
        rng = np.random.default_rng(0)
        rows = np.flatnonzero(self.shown != adds)[:_PILOT]
        worked = 0
        for tried, half in enumerate(np.array_split(rows, min(2, len(rows)))):
            if tried and not worked:
                break
            edits, controls = zip(*(editor(row, rng) for row in half), strict=True)
            worked += self._changed(self.rows.take(half), edits, controls, adds).sum()
        return bool(2 * worked >= len(rows))

    def _changed(
        self,
        rows: Rows,
        edits: tuple[Image.Image, ...],
        controls: tuple[Image.Image, ...],
        adds: bool,
    ) -> np.ndarray:
        concept = self.concept
        if isinstance(concept, Measurement) and not concept.is_category:
            # The pictures were opened at a reduced size, so only the difference can be trusted.
            after, before = (concept.scores(EditedRows(rows, p)) for p in (edits, controls))
            return (concept.scores(rows) + after - before > level_of(concept)) == adds
        changed = self._shows(EditedRows(rows, edits)) == adds
        return (
            changed & (self._shows(EditedRows(rows, controls)) != adds)
            if changed.any()
            else changed
        )

    def _shows(self, rows: EditedRows) -> np.ndarray:
        if self._words is not None:  # a detector could not tell it from its class
            words = self.concept.untaught
            return words.scores(rows) > level_of(words)
        if self._detector is not None:
            return self._detector.log_odds(rows) > 0
        return self.concept.scores(rows) > level_of(self.concept)

    @cached_property
    def _detector(self) -> Estimate | None:
        """A column or a file format cannot be read from a picture, so its look is learned."""
        if self.known or not isinstance(self.concept, Column | Measurement):
            return self.known
        return Estimate(Learner.of(self.concept.sources), self._on_all_rows.astype("f4"), {})

    @cached_property
    def _on_all_rows(self) -> np.ndarray:
        """`shown`, for every row of the learner."""
        rows = Learner.of(self.concept.sources).rows
        if self.known:
            return self.known.probabilities(rows) > 0.5
        return self.concept.scores(rows) > level_of(self.concept)
