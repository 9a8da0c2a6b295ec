"""``mark``: check what the user named, record it, and say what it reaches."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.directions import project
from unspur.data.images import open_image
from unspur.data.names import check_phrase
from unspur.encode.cache import content_key
from unspur.errors import InputError, some
from unspur.files import StrPath, atomic
from unspur.run import marks as marks_file
from unspur.run.folder import Part
from unspur.run.marks import Mark
from unspur.run.scoring import expand, sort_of, spelled

if TYPE_CHECKING:
    from unspur.run.core import Run

_SIGHT_ROWS = 2000
_SIGHT_QUANTILES = (0.1, 0.98)
_STANDS_OUT, _VARIES = 2.5, 2.2  # in deviations over the vocabulary


def mark(
    run: Run,
    concepts: Sequence[str],
    *,
    class_name: str | None,
    accept: bool,
    examples: Sequence[StrPath],
    reason: str,
) -> list[str]:
    if examples and (len(concepts) > 1 or sort_of(concepts[0]) != "phrase"):
        raise InputError("Examples define one concept. Give it one name, such as 'scanner tag'.")
    if class_name is not None and class_name not in run.classes:
        raise InputError(f"There is no class {class_name!r}. Choose from {some(run.classes, 20)}.")
    names = [check_phrase(concepts[0])] if examples else [spelled(name) for name in concepts]
    for name in names:
        expand(run, name)
        if sort_of(name) == "prototype" and run.kind != "prototypes":
            raise InputError("This run has no prototypes. Name the concept with a phrase.")
        if not accept and not examples and _is_class(run, name, class_name):
            raise InputError(
                f"{name!r} is the class itself, so it has to matter. To mark it as a shortcut "
                "for another class, name that one with --class."
            )
    kept = _keep(run, examples)
    earlier = {m.concept: m.examples for m in marks_file.read(run.path) if m.examples}
    new = [Mark(name, class_name, accept, reason, kept or earlier.get(name, ())) for name in names]
    notes = [note for one in new for note in _notes(run, one)]
    with marks_file.editing(run.path) as marks:
        for one in new:
            marks[:] = [m for m in marks if not _replaces(one.concept, class_name, m)]
            marks.append(one)
    return notes


def undo(run: Run, concepts: Sequence[str], *, class_name: str | None) -> list[str]:
    with marks_file.editing(run.path) as marks:
        for name in concepts:
            spellings = {check_phrase(name), spelled(name)}
            left = [m for m in marks if not any(_replaces(s, class_name, m) for s in spellings)]
            if len(left) == len(marks):
                listed = some(f"{m.concept} ({m.class_name or 'all classes'})" for m in marks)
                raise InputError(f"There is no such mark on {name!r}. Marked: {listed or 'none'}.")
            marks[:] = left
    return [f"Removed the mark on {name!r}." for name in concepts]


def sight(run: Run) -> Part:
    """A sample of the images, with the mean and deviation of each one's scores for all words."""
    rows = run.training
    z = rows.embeddings[np.argsort(rows.keys, kind="stable")[:_SIGHT_ROWS]]
    scores = project(z, vocabulary.vectors(run.encoder, vocabulary.phrases()))
    return {"images": z, "mean": scores.mean(axis=1), "spread": scores.std(axis=1)}


def is_seen(run: Run, phrase: str) -> bool:
    """Whether the phrase stands out among words in a few images, and not in all of them.

    A word that the encoder does not know fits every image fairly well.
    """
    part = run.folder.part("sight")
    if part is None:
        return True
    scores = project(part["images"], vocabulary.vectors(run.encoder, [phrase]))[:, 0]
    low, high = np.quantile((scores - part["mean"]) / part["spread"], _SIGHT_QUANTILES)
    return bool(high >= _STANDS_OUT and high - low >= _VARIES)


def _is_class(run: Run, name: str, class_name: str | None) -> bool:
    named = dict(zip(run.classes, run.settings["class_words"], strict=True))
    scope = named if class_name is None else [class_name]
    return any(name.casefold() in (c.casefold(), named[c]) for c in scope)


def _replaces(concept: str, class_name: str | None, old: Mark) -> bool:
    """Whether a word on this concept supersedes an older mark. One for all classes always does."""
    return old.concept.casefold() == concept.casefold() and class_name in (None, old.class_name)


def _keep(run: Run, examples: Sequence[StrPath]) -> tuple[str, ...]:
    """Copy example images into the run, so that the concept outlives the originals."""
    for file in examples:
        open_image(file, at_least=32)
    kept = {f"examples/{content_key(file)}{Path(file).suffix.lower()}": file for file in examples}
    for name, file in kept.items():
        with atomic(run.path / name) as draft:
            shutil.copyfile(file, draft)
    return tuple(sorted(kept))


def _notes(run: Run, new: Mark) -> list[str]:
    scope = "any class" if new.class_name is None else repr(new.class_name)
    verdict = "is fine for" if new.accepted else "must not matter to"
    notes = [f"{new.concept!r} {verdict} {scope}."]
    is_phrase = sort_of(new.concept) == "phrase" and not new.examples
    if is_phrase and not new.accepted and not is_seen(run, new.concept):
        notes.append(
            f"The encoder does not seem to see {new.concept!r} in these images, so the mark may do "
            "little. Try other words, or show it with example images (--examples)."
        )
    if run.is_bottleneck:
        from unspur.run import bottlenecks

        notes += bottlenecks.describe_mark(run, new)
    return notes
