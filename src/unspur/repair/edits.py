"""Choose how each marked concept is changed in the pictures that a repair learns from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from unspur.concepts.concept import Concept
from unspur.concepts.edited_rows import EditedRows
from unspur.concepts.measurement import Measurement
from unspur.concepts.subjects import patch_vectors, subject_maps
from unspur.concepts.taught import is_plain_phrase
from unspur.experiments.editors import (
    Editor,
    LookEditor,
    MeasurementEditor,
    Pictures,
    RegionEditor,
    SurroundingsEditor,
)
from unspur.experiments.pilot import Subject
from unspur.experiments.study import Study
from unspur.progress import doing, log
from unspur.repair.changes import EVERYWHERE, Change, LookChange, MeasurementChange, ThingChange
from unspur.repair.fix_input import FixInput
from unspur.repair.training_set import TrainingSet
from unspur.run.rows import Rows

_MOST_CONCEPTS = 4
_MOST_DONORS = 48
_CLEARED_TO_COMPARE = 12
# How many rows of each `Kind` are used, where each must be opened or encoded again.
_FOR_A_LOOK = (48, 48, 48, 48)
_FOR_A_PHRASE = (120, 40, 40, 120)
_MOVED = (
    "The training images, such as %s, are no longer there. No counterexamples can be made, so "
    "the repair may remove less. %s"
)


@dataclass(frozen=True)
class Edit:
    """A `Change` for n training rows."""

    concepts: list[str]
    """More than one where they are the two values of a column, or come and go with one thing."""
    change: Change
    has_it: np.ndarray
    """(n,) bool: the rows with what the change puts in. That may be the concept's opposite."""
    is_barred: np.ndarray
    """(n,) bool. A class that shows a concept, and was not marked for it, keeps it as evidence."""
    places: Mapping[int, np.ndarray] | None = None
    """For a thing: by row, (h, w) bool where it lies. It is not known for every row that has it."""

    @property
    def is_thing(self) -> bool:
        """A thing comes and goes whole. Of a look, an edit changes only a part."""
        return self.places is not None

    @property
    def can_be_cleared(self) -> np.ndarray:
        """(n,) bool"""
        if self.places is None:
            return np.ones(len(self.has_it), bool)
        return ~self.has_it | np.isin(np.arange(len(self.has_it)), list(self.places))

    def cleared(self, picture: Image.Image, row: int, rng: np.random.Generator) -> Image.Image:
        """The ``picture`` of a row, without it."""
        place = None
        if self.has_it[row]:
            place = EVERYWHERE if self.places is None else self.places[row]
        return self.change.taken_out(picture, place, rng)


@dataclass(frozen=True)
class Swaps:
    """For phrases that are no one thing: the subjects of some rows, to put in other places."""

    concepts: list[str]
    sources: np.ndarray
    """(m,) numbers of the training rows. The editor's pictures are theirs."""
    editor: SurroundingsEditor
    keep_class: bool
    """Whether a swap was seen to change one of the concepts, and to leave the class."""


@dataclass(frozen=True)
class Edits:
    changes: list[Edit] = field(default_factory=list)
    swaps: Swaps | None = None

    @property
    def concepts(self) -> set[str]:
        swapped = self.swaps.concepts if self.swaps else []
        return {*swapped, *(name for edit in self.changes for name in edit.concepts)}


def choose_edits(
    given: FixInput, rows: Rows, data: TrainingSet, wanted: np.ndarray, *, of_phrases: bool = True
) -> Edits:
    """For the marked concepts that are ``wanted`` (s,): whichever edit is seen to change each.

    Only ``rows`` are edited or cut from.
    """
    concepts = given.catalog.shortcuts(given.marks)
    worded = wanted & np.array([is_plain_phrase(concept) for concept in concepts], bool)
    wanted = wanted if of_phrases else wanted & ~worded
    if not wanted.any():
        return Edits()
    if not rows.can_be_edited:
        if rows.files[0] and rows.data.embeddings is None and not Path(rows.files[0]).exists():
            log.warning(_MOVED, rows.files[0], rows.context.store.how_to_remake)
        return Edits()

    changes: list[Edit] = []
    swap_studies = []
    swaps_work = False
    for j, names in list(_distinct(concepts, data, wanted, worded).items())[:_MOST_CONCEPTS]:
        doing("Choosing how to edit the pictures")
        barred = data.barred[j]
        is_barred = barred[rows.y] | (barred.sum() < 2)
        subject = Subject(concepts[j])
        study = subject.study.take(np.isin(subject.study.rows.keys, rows.keys[is_barred]))
        if worded[j]:
            study = study.first(_FOR_A_PHRASE)
        editor = subject.editor_for_repair(study)
        is_thing = isinstance(editor, RegionEditor)
        covering = (one for one in changes if _takes_out_too(one, concepts[j], rows))
        if not is_thing and (earlier := next(covering, None)):
            earlier.concepts.extend(names)
        elif worded[j] and not is_thing:
            swap_studies.append(study)
            swaps_work |= isinstance(editor, SurroundingsEditor)
        elif editor is not None:
            changes.append(_edit(editor, study, names, rows, data.marked.shown[:, j], is_barred))
    if not swap_studies:
        return Edits(changes)
    changed = Edits(changes).concepts
    phrases = [concepts[j] for j in np.flatnonzero(worded) if concepts[j].name not in changed]
    return Edits(changes, _swaps(phrases, swap_studies[0].rows, rows, keep_class=swaps_work))


def _distinct(
    concepts: Sequence[Concept], data: TrainingSet, wanted: np.ndarray, worded: np.ndarray
) -> dict[int, list[str]]:
    """By a concept's number, the names that its edit changes.

    Measurements and then phrases come last, as they may only follow a thing.
    """
    is_measured = np.array([isinstance(concept, Measurement) for concept in concepts])
    order = np.lexsort((is_measured, worded))
    found: dict[int, list[str]] = {}
    for j in order[wanted[order]].tolist():
        sums = {i: data.marked.scores[:, [i, j]].sum(axis=1) for i in found}
        first = next((i for i in found if concepts[j].is_category and (sums[i] == 1).all()), j)
        found.setdefault(first, []).append(concepts[j].name)
    return found


def _takes_out_too(edit: Edit, concept: Concept, rows: Rows) -> bool:
    """Whether painting out the thing removes most of a concept, as a tag takes its sharpness."""
    if not edit.places or edit.has_it.all():
        return False
    scores = concept.scores(rows)
    gap = scores[edit.has_it].mean() - scores[~edit.has_it].mean()
    if not abs(gap) > scores.std():
        return False
    at = list(edit.places)[:_CLEARED_TO_COMPARE]
    plain = rows.take(np.array(at))
    opened = [rows.picture(row) for row in at]
    rng = np.random.default_rng(0)
    cleared = [edit.cleared(picture, row, rng) for picture, row in zip(opened, at, strict=True)]
    fall = concept.scores(EditedRows(plain, opened)) - concept.scores(EditedRows(plain, cleared))
    return bool(fall.mean() / gap > 0.5)


def _edit(
    editor: Editor,
    study: Study,
    names: list[str],
    rows: Rows,
    shown: np.ndarray,
    is_barred: np.ndarray,
) -> Edit:
    """``shown`` is (n,) for ``rows``. What is put in is a thing, or else the rarer side."""
    if isinstance(editor, RegionEditor):
        pictures = editor.pictures
        located = np.flatnonzero(pictures.shown & editor.masks.any(axis=(1, 2)))
        by_key = dict(zip(study.rows.keys[located], editor.masks[located], strict=True))
        places = {row: by_key[key] for row, key in enumerate(rows.keys) if key in by_key}
        has_it = shown != editor.inverted
        has_it[list(places)] = True
        return Edit(names, _thing_change(editor), has_it, is_barred, places)

    is_inverted = shown.mean() > 0.5
    change: Change
    if isinstance(editor, MeasurementEditor):
        change = MeasurementChange(editor.name, -editor.amount if is_inverted else editor.amount)
    else:
        assert isinstance(editor, LookEditor)
        sample = (study.inside_classes() or study).first(_FOR_A_LOOK)
        opened = [sample.rows.picture(row) for row in range(len(sample.rows))]
        change = LookChange.of(opened, sample.shown != is_inverted, sample.rows.y)
    return Edit(names, change, shown != is_inverted, is_barred)


def _thing_change(editor: RegionEditor) -> ThingChange:
    pictures = editor.pictures
    rng = np.random.default_rng(0)
    donors = rng.permutation(np.flatnonzero(editor.donors))[:_MOST_DONORS]
    without = rng.choice(np.flatnonzero(~pictures.shown), len(donors))
    opened = [pictures.open(row) for row in donors]
    return ThingChange.of(opened, editor.masks[donors], [pictures.open(row) for row in without])


def _swaps(phrases: Sequence[Concept], sources: Rows, rows: Rows, *, keep_class: bool) -> Swaps:
    vectors = np.array([phrase.text_vector for phrase in phrases])
    subjects = subject_maps(patch_vectors(sources), vectors, rows.context.class_vectors)
    editor = SurroundingsEditor(Pictures(sources.picture, sources.y, sources.y > 0), subjects)
    order = np.argsort(rows.keys, kind="stable")
    numbers = order[np.searchsorted(rows.keys[order], sources.keys)]
    return Swaps([phrase.name for phrase in phrases], numbers, editor, keep_class)
