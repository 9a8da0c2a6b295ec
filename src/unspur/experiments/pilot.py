"""Find an edit that changes a concept and leaves the class, by trying each on a few images.

Without that check, an unchanged answer would prove nothing, and nor would a changed one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import cast

import numpy as np

from unspur.concepts.concept import Concept, FieldConcept
from unspur.concepts.edited_rows import EditedRows
from unspur.concepts.measurement import Measurement
from unspur.concepts.pattern import Pattern
from unspur.concepts.presence import level_of
from unspur.concepts.subjects import patch_vectors, phrase_masks, subject_maps
from unspur.concepts.taught import is_plain_phrase
from unspur.experiments.editors import (
    Editor,
    LookEditor,
    MeasurementEditor,
    Pictures,
    RegionEditor,
    SurroundingsEditor,
    is_compact,
)
from unspur.experiments.sight import Look, Thing, find_look, find_thing
from unspur.experiments.study import FEWEST_EXCEPTIONS, Kind, Study
from unspur.experiments.whole_picture import ADJUSTMENTS
from unspur.run.rows import Rows
from unspur.stats.moments import balanced
from unspur.stats.ridge import solve_ridge

_PILOT = 8  # edits that are tried, of which half must work
_ENOUGH_ROWS = 24
_PART_OF_THE_GAP = 0.25
_AMOUNTS = (0.15, 0.3, 0.6, 1.0)
_ROWS_TO_TELL_CLASSES = 200
_CLASS_PENALTY = 10  # times the embeddings' total variance
_OPEN_PICTURES = 64

Rise = Callable[[Rows, EditedRows], np.ndarray]
"""From rows and their edits to (n,) 1 where the concept came in, -1 where it went, or else 0."""


@dataclass(frozen=True)
class WorkingEdit:
    """An editor that was seen to put the concept in, or to take it out, and to leave the class."""

    editor: Editor
    adds: bool
    rows: np.ndarray
    """The rows of the study to make it on."""
    success: float
    """The share of the pilot's edits that did."""
    is_decisive: bool
    """Whether a model that uses the concept would have to follow this edit. Taking a thing out
    leaves the class's own evidence, and a borrowed colour may be only a part of a look."""


@dataclass(frozen=True, eq=False)
class Subject:
    """A concept under study, and what is learned of how it shows. Each part is learned once."""

    concept: Concept

    @cached_property
    def study(self) -> Study:
        return Study.of(self.concept)

    @cached_property
    def is_seen(self) -> bool:
        """Whether it is known which images show it. The scores of an unseen phrase are noise."""
        return not self.concept.doubt() and 0 < self.study.shown.mean() < 1

    def masks(self, rows: Rows) -> np.ndarray | None:
        """(n, h, w) bool: where the thing is; None if the concept is not known to be a thing."""
        pattern = self.concept.untaught
        if isinstance(pattern, Pattern) and pattern.is_distinct:
            return pattern.regions.masks(rows.patch_features())
        return self._thing.masks(rows.patch_features()) if self._thing else None

    def working_edits(self, study: Study, others: Sequence[Subject] = ()) -> list[WorkingEdit]:
        """The edits that work on the rows of ``study``, up to the first kind that is decisive.

        No control covers or brings one of the ``others``.
        """
        found: list[WorkingEdit] = []
        for editor, rise in self._editors(study, others, in_part=self._is_by_degrees):
            found += self._piloted(study, editor, rise)
            if isinstance(editor, MeasurementEditor):
                # A larger amount may work both ways, and then it takes the smaller one's place.
                found = list({edit.adds: edit for edit in found}.values())
                if len(found) == 2:
                    break
            elif any(edit.is_decisive for edit in found):
                break
        return found

    def editor_for_repair(self, study: Study) -> Editor | None:
        """The first kind of edit that changes which side of the concept a picture is on.

        A large region must be seen to hold all of it. A phrase's may hold the class instead.
        """
        for editor, rise in self._editors(study, (), in_part=False):
            is_large = isinstance(editor, RegionEditor) and not editor.is_compact
            if is_large and is_plain_phrase(self.concept):
                continue
            directions_needed = 2 if is_large else 1
            if len(self._piloted(study, editor, rise)) >= directions_needed:
                return editor
        return None

    def _piloted(self, study: Study, editor: Editor, rise: Rise) -> list[WorkingEdit]:
        """Of putting it in and taking it out, those that work."""
        rows = {adds: _rows_to_edit(study, editor, adds) for adds in (True, False)}
        success = {adds: self._success(study, editor, rise, rows[adds]) for adds in rows}
        working = [adds for adds, share in success.items() if share >= 0.5]
        found = []
        for adds in working:
            is_decisive = _is_decisive(editor, adds, working) and not self._is_by_degrees
            found.append(WorkingEdit(editor, adds, rows[adds], success[adds], is_decisive))
        return found

    def _editors(
        self, study: Study, others: Sequence[Subject], *, in_part: bool
    ) -> Iterator[tuple[Editor, Rise]]:
        """``in_part``: an edit works if it brings or takes a fair part of the concept."""
        if not self.is_seen or study.shown.all() or not study.shown.any():
            return
        concept = self.concept
        rows = study.rows
        pictures = Pictures(lru_cache(_OPEN_PICTURES)(rows.picture), rows.y, study.shown)
        by_score = self._rise_by_degrees if in_part else _rise_of(study.shows)
        if self._is_adjustable:
            for amount in _AMOUNTS:
                name = cast(Measurement, concept).field_name
                yield MeasurementEditor(pictures, name, amount), self._measured_rise
            return
        if is_plain_phrase(concept):
            patches = patch_vectors(rows)
            worded = phrase_masks(
                patches, cast(np.ndarray, concept.untaught.direction), study.shown
            )
            apart = self._other_things(rows, worded, others)
            by_words = RegionEditor(pictures, worded, others=apart)
            yield by_words, by_score
            # Words place a small thing only roughly. The images that show it may place it better.
            if not by_words.is_compact and self._thing and not self._is_inverted:
                learned = replace(by_words, masks=self._thing.masks(rows.patch_features()))
                if learned.is_compact:
                    yield learned, by_score
            vector = cast(np.ndarray, concept.text_vector)
            subjects = subject_maps(patches, vector[None], rows.context.class_vectors)
            # Other things stay with the subject, or the swap would test them too.
            yield SurroundingsEditor(pictures, np.maximum(subjects, apart)), by_score
        else:
            masks = self.masks(rows)
            if masks is not None:
                inverted = self._is_inverted
                with_thing = replace(pictures, shown=study.shown != inverted)
                apart = self._other_things(rows, masks, others)
                editor = RegionEditor(with_thing, masks, inverted, apart)
                yield editor, _rise_of(self._shows_thing) if self._is_given else by_score
        if not self._is_given:
            yield LookEditor(pictures), by_score
        elif self._look:
            yield LookEditor(pictures), self._rise_of_look

    def _other_things(self, rows: Rows, own: np.ndarray, others: Sequence[Subject]) -> np.ndarray:
        """(n, h, w) bool. One that mostly lies on ``own`` is this thing under another name."""
        apart = np.zeros_like(own)
        for other in others:
            if other is self or other._is_adjustable or not other.is_seen:
                continue
            has_thing = other.study.rows.keys[other.study.shown != other._is_inverted]
            at = np.flatnonzero(np.isin(rows.keys, has_thing))
            masks = other.masks(rows.take(at)) if len(at) else None
            if masks is None or not is_compact(masks):
                continue
            if 2 * (masks & own[at]).sum() < min(masks.sum(), own[at].sum()) or not own[at].any():
                apart[at] |= masks
        return apart

    def _success(self, study: Study, editor: Editor, rise: Rise, rows: np.ndarray) -> float:
        """Each edit costs a pass of the encoder, so a first half that fails ends the pilot."""
        rng = np.random.default_rng(0)
        rows = rows[:_PILOT]
        worked = 0
        for half in (rows[: _PILOT // 2], rows[_PILOT // 2 :]):
            if not len(half):
                break
            plain = study.rows.take(half)
            edited = EditedRows(plain, [editor(row, rng)[0] for row in half])
            direction = np.where(study.shown[half], -1, 1)
            works = rise(plain, edited) == direction
            if works.any():
                works &= _rise_of(self._seems_own_class)(plain, edited) != direction
            worked += int(works.sum())
            if not worked:
                break
        return worked / max(len(rows), 1)

    @property
    def _is_by_degrees(self) -> bool:
        """A pattern that is not one sharp thing, such as hair. An edit brings only some of it."""
        pattern = self.concept.untaught
        return isinstance(pattern, Pattern) and not pattern.is_distinct

    def _rise_by_degrees(self, plain: Rows, edited: Rows) -> np.ndarray:
        """(n,) the sign of a change in score, if it is a fair part of the gap between the sides."""
        change = self.concept.scores(edited) - self.concept.scores(plain)
        return np.sign(change).astype(int) * (np.abs(change) >= _PART_OF_THE_GAP * self._gap)

    @cached_property
    def _gap(self) -> float:
        scores = self.concept.scores(self.study.rows)
        return float(scores[self.study.shown].mean() - scores[~self.study.shown].mean())

    def _seems_own_class(self, rows: Rows) -> np.ndarray:
        """(n,) bool, to a classifier that has never seen the concept."""
        if self._class_reader is None:
            return np.zeros(len(rows), bool)
        weight, bias = self._class_reader
        return rows.embeddings.astype(np.float32) @ weight + bias > 0.5

    @cached_property
    def _class_reader(self) -> tuple[np.ndarray, float] | None:
        """None where nearly all of the concept's class shows it."""
        counts = np.zeros(len(Kind), int)
        counts[[Kind.OWN_WITHOUT, Kind.OTHER_WITHOUT]] = _ROWS_TO_TELL_CLASSES
        without = self.study.first(counts.tolist())
        is_own = without.is_own_class.astype(int)
        if np.bincount(is_own, minlength=2).min() < FEWEST_EXCEPTIONS:
            return None
        z = without.rows.embeddings.astype(np.float32)
        shares = balanced(is_own, 2) / len(z)
        centre = shares @ z
        centred = z - centre
        weighted = centred.T * shares
        shrinkage = _CLASS_PENALTY * z.shape[1] / len(z)
        weight = solve_ridge(weighted @ centred, weighted @ is_own, shrinkage=shrinkage)
        return weight, 0.5 - float(centre @ weight)

    # A column or a file format is not read from a picture, so how it shows has to be learned.

    @property
    def _is_given(self) -> bool:
        return isinstance(self.concept, FieldConcept)

    @property
    def _is_adjustable(self) -> bool:
        return isinstance(self.concept, Measurement) and self.concept.field_name in ADJUSTMENTS

    @property
    def _is_inverted(self) -> bool:
        pattern = self.concept.untaught
        if isinstance(pattern, Pattern) and pattern.is_distinct:
            return False
        return self._thing is not None and self._thing.inverted

    @cached_property
    def _thing(self) -> Thing | None:
        if self._is_adjustable or not self.study.rows.context.encoder.has_patch_features:
            return None
        return find_thing(self.study, between_classes=not self._is_given)

    @cached_property
    def _look(self) -> Look | None:
        return find_look(self.study)

    def _shows_thing(self, rows: Rows) -> np.ndarray:
        return cast(Thing, self._thing).shows(rows.patch_features())

    def _rise_of_look(self, plain: Rows, edited: EditedRows) -> np.ndarray:
        change = edited.embeddings.astype(np.float32) - plain.embeddings
        return np.round(change @ cast(Look, self._look).direction).clip(-1, 1)

    def _measured_rise(self, plain: Rows, edited: EditedRows) -> np.ndarray:
        """The pictures were opened at a reduced size, so only the difference can be trusted."""
        concept = self.concept
        opened = EditedRows(plain, [plain.picture(row) for row in range(len(plain))])
        before = concept.scores(plain)
        after = before + concept.scores(edited) - concept.scores(opened)
        level = level_of(concept)
        return (after > level).astype(int) - (before > level)


def _rows_to_edit(study: Study, editor: Editor, adds: bool) -> np.ndarray:
    """It is put into the other classes, and taken out of its own.

    A picture in which the edit would cover another thing is left out. If too few would be left to
    show anything, all stay, and the control shows what covering that thing does.
    """
    rows = np.flatnonzero(study.kinds == (Kind.OTHER_WITHOUT if adds else Kind.OWN_WITH))
    if not isinstance(editor, RegionEditor):
        return rows
    with_room = rows[[editor.has_room(row) for row in rows.tolist()]]
    return with_room if len(with_room) >= _ENOUGH_ROWS else rows


def _rise_of(shows: Callable[[Rows], np.ndarray]) -> Rise:
    return lambda plain, edited: shows(edited).astype(int) - shows(plain)


def _is_decisive(editor: Editor, adds: bool, working: Sequence[bool]) -> bool:
    if isinstance(editor, MeasurementEditor):
        return True
    holds_all_of_it = len(working) == 2
    if isinstance(editor, RegionEditor):
        return holds_all_of_it and editor.is_compact and adds != editor.inverted
    return holds_all_of_it and isinstance(editor, SurroundingsEditor)
