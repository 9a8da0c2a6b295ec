"""What fine-tuning trains on: pictures, the teacher's logits for each, and how often to draw it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unspur.errors import InputError, some
from unspur.models.user_model import Model
from unspur.progress import bar
from unspur.repair import counterexamples, teacher, with_encoder
from unspur.repair.distillation import overlap_weights
from unspur.repair.edits import Edit, Edits
from unspur.repair.fix_input import FixInput
from unspur.repair.training_set import TrainingSet
from unspur.run.rows import Rows
from unspur.stats.moments import class_means

_OPEN_PICTURES = 1024
_PICTURES_FOR_A_LAYER = 600


@dataclass(frozen=True)
class Course:
    """What the model must unlearn and relearn, on n training rows."""

    rows: Rows
    data: TrainingSet
    """The rows over their embeddings."""
    wanted: np.ndarray
    """(s,) bool: the marked concepts that go with a class, or with the model's outputs."""
    edits: Edits
    relearned: np.ndarray
    """(k,) bool: see `teacher.classes_to_relearn`."""
    is_from_labels: bool = False
    """Whether the labels teach those classes. Otherwise the encoder does."""

    @property
    def is_left(self) -> np.ndarray:
        """(s,) bool: those of the `wanted` concepts that no edit paints out."""
        things = [name for edit in self.edits.changes if edit.is_thing for name in edit.concepts]
        return self.wanted & ~np.isin(self.data.marked.names, things)

    def relearned_from(self, source: str) -> str:
        names = some(np.array(self.rows.context.classes)[self.relearned].tolist())
        return f"It relearned {names} from {source}."


@dataclass(frozen=True)
class Lessons:
    """m pictures: the training images, then the ``--val`` images, then any swapped ones."""

    picture: Callable[[int, np.random.Generator], Any]
    """One of them as the model's transform takes it, edited anew each time."""
    targets: np.ndarray
    """(m, k)"""
    weights: np.ndarray
    """(m,)"""
    edits: Sequence[Edit]
    real: TrainingSet
    """The training and ``--val`` rows."""
    files: list[str]
    """Theirs."""
    reasons: list[str]
    cross_validated: dict[bytes, int] = field(default_factory=dict)
    """See `Fix.cross_validated`. The model as its own teacher has seen every image."""

    def features(self, model: Model, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a fit of the last layer: its inputs (p, d), and each one's lesson and weight."""
        if not self.edits and len(self.files) == len(self.weights):
            features = np.nan_to_num(model.features(self.files, fast=True))
            return features, np.arange(len(features)), self.weights
        rng = np.random.default_rng(seed)
        chances = self.weights / self.weights.sum()
        at = rng.choice(len(chances), _PICTURES_FOR_A_LAYER, p=chances)
        pictures = []
        with bar("Preparing pictures", len(at)) as advance:
            for one in at.tolist():
                pictures.append(self.picture(one, rng))
                advance(1)
        features = model.picture_features(pictures, progress="Running the model")
        return features, at, np.ones(len(at))


def lessons_for(given: FixInput, course: Course) -> Lessons:
    lessons = _from_the_model(given, course)
    if not course.relearned.any():
        said = "It learned to answer for each as it did for the unedited image."
        weights = _by_class(lessons.weights, lessons.real.y)
        return replace(lessons, weights=weights, reasons=[*lessons.reasons, said])
    if course.is_from_labels:
        return _with_the_labels(lessons, given, course)
    return _with_the_encoder(lessons, given, course)


def _from_the_model(given: FixInput, course: Course) -> Lessons:
    rows = course.rows
    edits = course.edits.changes
    real = course.data
    files = rows.files
    own = given.original.logits(rows)
    if given.val:
        val_embeddings = given.val.embeddings.astype(np.float32)
        real = real.pooled(given.same_marks_on(real, given.val, val_embeddings))
        files = files + given.val.files
        # The model has not seen these, so each should get what its class gets in training.
        own = np.r_[own, class_means(own, rows.y, real.k)[given.val.y]]

    weights = np.ones(len(own))
    has_a_say = (~course.relearned).sum() > 1
    for edit in edits if has_a_say else ():
        rests_on_it = edit.has_it & edit.is_barred & ~course.relearned[rows.y]
        weights[np.flatnonzero(rests_on_it)] = 0
    is_cleared = bool(course.relearned.any())
    for edit in edits if is_cleared else ():
        weights[np.flatnonzero(edit.is_barred & ~edit.can_be_cleared)] = 0
    picture = _picture_maker(given, rows, files, edits, is_cleared=is_cleared)
    reasons = [_in_words(edit, is_cleared=is_cleared) for edit in edits]
    return Lessons(picture, own, weights, edits, real, files, reasons)


def _with_the_labels(lessons: Lessons, given: FixInput, course: Course) -> Lessons:
    """``lessons``, in which the labels teach the classes to relearn."""
    data = course.data
    y = lessons.real.y
    labels = teacher.from_labels(y, data.k)
    weights = lessons.weights * _weights_of_val(labels, lessons, course)
    if not given.keeps_training_prior:
        weights = _by_class(weights, y)
    targets = teacher.combined(lessons.targets, labels, course.relearned)
    reasons = [*lessons.reasons, course.relearned_from("the labels")]
    return replace(lessons, targets=targets, weights=weights, reasons=reasons)


def _weights_of_val(logits: np.ndarray, lessons: Lessons, course: Course) -> np.ndarray:
    """(m,) `overlap_weights` for the ``--val`` rows, which are not edited, and 1 for the rest."""
    real = lessons.real
    wanted = course.wanted
    weights = overlap_weights(logits, real.y, real.marked.shown[:, wanted], real.barred[wanted])
    weights[: len(course.rows)] = 1
    return weights


def _with_the_encoder(lessons: Lessons, given: FixInput, course: Course) -> Lessons:
    """``lessons``, in which a classifier on the encoder teaches the classes to relearn."""
    rows = course.rows
    data = course.data
    teaching, blend = with_encoder.blend_on(given, rows, lessons.edits)
    encoder = blend.head.out_of_fold[: len(lessons.files)]
    y = lessons.real.y

    # The images are drawn so that using what the edits leave of the concepts gains nothing.
    is_left = course.is_left
    shown = lessons.real.marked.shown
    weights = overlap_weights(encoder, y, shown[:, is_left], data.barred[is_left])
    weights[len(rows) :] = _weights_of_val(encoder, lessons, course)[len(rows) :]
    weights *= lessons.weights

    own = lessons.targets
    picture = lessons.picture
    reasons = list(lessons.reasons)
    if course.edits.swaps:
        swapped = counterexamples.by_swapping(course.edits.swaps, rows, given.seed)
        sources = np.tile(swapped.sources, 2)
        # A swap may damage the subject, so the encoder says what is left of the class.
        moved = (swapped.embeddings - rows.embeddings[sources]) @ blend.head.classifier.weight.T
        encoder = np.r_[encoder, encoder[sources] + moved]
        own = np.r_[own, own[sources]]
        y = np.r_[y, y[sources]]
        weights = np.r_[weights, np.ones(len(sources))]
        more = [*map(given.original.as_input, swapped.pictures)]
        picture = _followed_by(picture, len(lessons.files), more)
        reasons.append(swapped.in_words())
    if given.keeps_training_prior:
        encoder = encoder + np.log(data.counts / data.counts.sum())

    reasons.append(
        f"{course.relearned_from('a classifier on the encoder that ignores the marks')} "
        f"That classifier gets {blend.head.accuracy:.0%} right in cross-validation."
    )
    targets = teacher.combined(own, encoder, course.relearned)
    weights = _by_class(weights, y)
    return replace(
        lessons,
        picture=picture,
        targets=targets,
        weights=weights,
        reasons=reasons,
        cross_validated=teaching.cross_validated,
    )


def _in_words(edit: Edit, *, is_cleared: bool) -> str:
    done = "taken out of the images, and then put" if is_cleared else "put"
    return f"{edit.concepts[0]!r} was {done} into half of them, whatever their class."


def _by_class(weights: np.ndarray, y: np.ndarray) -> np.ndarray:
    """So that the classes are drawn equally often."""
    weights = weights / np.bincount(y, weights).clip(1e-9)[y]
    return weights / weights.mean()


def _picture_maker(
    given: FixInput, rows: Rows, files: list[str], edits: Sequence[Edit], *, is_cleared: bool
) -> Callable[[int, np.random.Generator], Any]:
    context = rows.context

    editable = lru_cache(_OPEN_PICTURES)(rows.picture)

    def unedited(at: int) -> Any:
        image = context.model.open(files[at])
        if image is None:
            advice = context.store.how_to_remake
            raise InputError(f"Some training images can no longer be read. {advice}")
        return image

    def picture(at: int, rng: np.random.Generator) -> Any:
        if not edits or at >= len(rows):
            return unedited(at)
        image = editable(at)
        allowed = [edit for edit in edits if edit.is_barred[at]]
        if is_cleared:
            for edit in allowed:
                image = edit.cleared(image, at, rng)
        for edit in allowed:
            if rng.random() < 0.5:
                image = edit.change.put_in(image, rng)
        return given.original.as_input(image)

    return picture


def _followed_by(
    first: Callable[[int, np.random.Generator], Any], count: int, more: Sequence[Any]
) -> Callable[[int, np.random.Generator], Any]:
    return lambda at, rng: first(at, rng) if at < count else more[at - count]
