"""``mark``: check what the user named, record it, and say what it reaches."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import Image

from unspur.bottleneck.prototype_classifier import PrototypeBottleneck
from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept, EncoderConcept
from unspur.concepts.phrase import Phrase
from unspur.data.names import check_phrase
from unspur.errors import InputError, some
from unspur.files import StrPath, atomic
from unspur.kinds import listed_bottleneck, trained_bottleneck
from unspur.run.folder import EXAMPLES
from unspur.run.marks_file import Mark
from unspur.run.records import Settings
from unspur.run.store import RunStore
from unspur.run.training_data import TrainingData

_LISTED = 12
_EXAMPLE_SIDE = 1024  # no encoder sees more
_OWN_COPY = re.compile(rf"{EXAMPLES}/[0-9a-f]{{32}}(\.\w+)?")


def add_marks(
    training: TrainingData,
    catalog: Catalog,
    names: Sequence[str],
    *,
    class_name: str | None,
    accept: bool,
    examples: Sequence[StrPath],
    reason: str | None,
) -> list[str]:
    """See `Run.mark`."""
    if examples and len(names) > 1:
        raise InputError("Examples define one concept. Give it one name, such as 'scanner tag'.")
    files: tuple[str, ...] = ()
    concepts = [catalog.typed(name) for name in names]
    if examples:
        name = catalog.from_examples(names[0], examples).name
        files = _copy_examples(training, examples)
        concepts = [catalog.from_examples(name, files)]
    new = [Mark(concept.name, class_name, accept, reason or "") for concept in concepts]
    for one, concept in zip(new, concepts, strict=True):
        check_markable(concept, one, training.context.settings)
        concept.keep()
    notes = []
    for one, concept in zip(new, concepts, strict=True):
        notes += _notes(training, one, concept)
    with _editing(training.store) as marks:
        for one in new:
            _put(marks, one, files, keep_reason=reason is None)
    return notes


def remove_marks(catalog: Catalog, names: Sequence[str], *, class_name: str | None) -> list[str]:
    with _editing(catalog.sources.context.store) as marks:
        for name in names:
            spellings = {check_phrase(name), catalog.typed(name).name}
            left = list(marks)
            for spelling in spellings:
                left = [mark for mark in left if not _replaces(spelling, class_name, mark)]
            if len(left) == len(marks):
                listed = some(f"{m.concept} ({m.class_name or 'all classes'})" for m in marks)
                raise InputError(f"There is no such mark on {name!r}. Marked: {listed or 'none'}.")
            marks[:] = left
    return [f"Removed the mark on {name!r}." for name in names]


def name_concept(catalog: Catalog, concept: Concept, name: str) -> str:
    """Give a concept the title that people read. An empty ``name`` restores its own."""
    store = catalog.sources.context.store
    name = check_phrase(name) if name.strip() else ""
    for other, taken in store.names().items():
        if taken.casefold() == name.casefold() and other.casefold() != concept.name.casefold():
            raise InputError(f"Another concept is called “{name}”. Choose another name.")
    concept.expand()
    concept.keep()  # so that its number means the same after another `find`
    store.name(concept.name, "" if name == concept.title() else name)
    return f"{concept.name!r} is called {name or concept.title()!r}."


def forget_concept(catalog: Catalog, name: str) -> None:
    """Remove all that people have said of a concept: its marks, its answers and its title."""
    store = catalog.sources.context.store
    with _editing(store) as marks:
        marks[:] = [mark for mark in marks if not _replaces(name, None, mark)]
    with store.editing_answers() as answers:
        answers.pop(name.casefold(), None)
    store.name(name, "")


def check_markable(concept: Concept, new: Mark, settings: Settings) -> None:
    if new.class_name not in (None, *settings.classes):
        listed = some(settings.classes, 20)
        raise InputError(f"There is no class {new.class_name!r}. Choose from {listed}.")
    concept.expand()
    if not new.accepted and isinstance(concept.untaught, Phrase):
        _check_not_the_class(concept.name, new.class_name, settings)


@contextmanager
def _editing(store: RunStore) -> Iterator[list[Mark]]:
    """Edit the marks, then delete the copies of example images that they no longer use."""
    with store.editing_marks() as marks:
        before = _example_files(marks)
        yield marks
    for file in before - _example_files(marks):
        if _OWN_COPY.fullmatch(file):  # a file that someone listed by hand is theirs
            (store.path / file).unlink(missing_ok=True)


def _example_files(marks: list[Mark]) -> set[str]:
    return {file for mark in marks for file in mark.examples}


def _put(marks: list[Mark], new: Mark, examples: tuple[str, ...], *, keep_reason: bool) -> None:
    """All the marks on a concept share its example images: the new ones, or else the old."""
    related = [old for old in marks if _replaces(new.concept, None, old)]
    examples = examples or next((old.examples for old in reversed(related) if old.examples), ())
    for old in related:
        if keep_reason and old.class_name == new.class_name and old.accepted == new.accepted:
            new = replace(new, reason=old.reason)
    kept = [old for old in marks if not _replaces(new.concept, new.class_name, old)]
    marks[:] = [replace(old, examples=examples) if old in related else old for old in kept]
    marks.append(replace(new, examples=examples))


def _replaces(concept: str, class_name: str | None, old: Mark) -> bool:
    """Whether a mark on this concept supersedes an older one. One for all classes always does."""
    return old.concept.casefold() == concept.casefold() and class_name in (None, old.class_name)


def _check_not_the_class(name: str, class_name: str | None, settings: Settings) -> None:
    for own, words in zip(settings.classes, settings.class_words, strict=True):
        if class_name in (None, own) and name.casefold() in (own.casefold(), words):
            raise InputError(
                f"{name!r} is the class itself, so it has to matter. It can only be marked as "
                "a shortcut for another class."
            )


def _copy_examples(training: TrainingData, examples: Sequence[StrPath]) -> tuple[str, ...]:
    """Copy example images into the run, so that the concept outlives the originals.

    Teams commit these copies, so they hold the pixels alone: no DICOM header, EXIF or file name.
    """
    kept = {}
    for file in examples:
        picture = training.context.open_image(file, at_least=_EXAMPLE_SIDE)
        picture.thumbnail((_EXAMPLE_SIDE, _EXAMPLE_SIDE))
        pixels = np.asarray(picture)
        kept[f"{EXAMPLES}/{digest(pixels)}.png"] = pixels
    for name, pixels in kept.items():
        with atomic(training.store.path / name) as draft:
            Image.fromarray(pixels).save(draft)
    return tuple(sorted(kept))


def _notes(training: TrainingData, new: Mark, concept: Concept) -> list[str]:
    scope = "any class" if new.class_name is None else repr(new.class_name)
    decision = "is fine for" if new.accepted else "must not matter to"
    notes = [f"{new.concept!r} {decision} {scope}."]
    doubt = None if new.accepted else concept.doubt()
    if doubt:
        notes.append(doubt)
    return notes + _reach_in_words(training, new, concept)


def _reach_in_words(training: TrainingData, new: Mark, concept: Concept) -> list[str]:
    """Which of a bottleneck's concepts the mark reaches."""
    trained = trained_bottleneck(training)
    listed = listed_bottleneck(training)
    if trained is None or listed is None:
        return []
    reached = trained.reach(concept)
    if new.accepted:
        return ["The next fix keeps it, even if another mark covers it."] if reached.any() else []
    if not reached.any():
        how = "The methods auto, reweight and cbdebug still train against it."
        by_id = isinstance(trained, PrototypeBottleneck) and isinstance(concept, EncoderConcept)
        hint = " Mark prototypes by id too." if by_id else ""
        return [f"None of the model's concepts shows it. {how}{hint}"]
    used = np.flatnonzero(reached & (trained.used | listed.used).any(0))
    used = used[np.argsort(-trained.reliance.max(0)[used], kind="stable")]
    named = ", ".join(listed.spelled_out(index) for index in used[:_LISTED])
    if len(used) > _LISTED:
        named += f" and {len(used) - _LISTED} more"
    notes = [f"It covers {len(used)} of the concepts in use: {named}."] if len(used) else []
    unused = reached.sum() - len(used)
    if unused:
        notes.append(f"It covers {unused} of the unused concepts, so retraining cannot use them.")
    return notes
