"""Edit training pictures as the marks say, and run the user's model on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unspur.concepts.moments import even_sample
from unspur.encode.cache import ArrayCache
from unspur.errors import InputError, some
from unspur.models.network import digest
from unspur.progress import bar
from unspur.repair import counterexamples
from unspur.run import scoring, training

if TYPE_CHECKING:
    from unspur.repair.training_set import TrainingSet
    from unspur.run.core import Run
    from unspur.run.rows import Rows

_MOST_EDITED = 600
_LARGEST_SIDE = 768
_CHUNK = 24


@dataclass
class Made:
    changes: list[np.ndarray] = field(default_factory=list)
    """For each kind of edit, (m, d) differences in the features that should move no logit."""
    features: list[np.ndarray] = field(default_factory=list)
    """For each kind of edit that keeps the subject, (m, d) features of the edited pictures."""
    y: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """(m,) their labels."""
    reasons: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    """The concepts that the edits change."""


def make(run: Run, rows: Rows, lesson: TrainingSet, wanted: np.ndarray, seed: int) -> Made:
    """Edit some of ``rows``, whose features are in ``lesson``, for the concepts ``wanted`` (s,)."""
    marked, rng, made = lesson.marked, np.random.default_rng(seed), Made()
    names = np.array(marked.names, object)
    seen = wanted & np.array([scoring.sort_of(name) == "phrase" for name in names], bool)
    adjustable = [f"pixels:{name}" for name in counterexamples.ADJUSTABLE]
    measured = [name for name in names[wanted] if name in adjustable]
    if not (seen.any() or measured) or _picture(run, rows.files[0]) is None:
        return made
    # A class that shows a concept, and was not marked for it, keeps it as evidence.
    editable = lesson.barred[wanted].all(axis=0)
    among = np.flatnonzero(editable[rows.y] | (editable.sum() < 2))
    chosen = among[even_sample(rows.y[among], rows.keys[among], _MOST_EDITED)]
    rows, before = rows.take(chosen), lesson.z[chosen]
    made.y = rows.y
    if seen.any():
        vectors = np.where(marked.worded[:, None], marked.text, marked.directions)[seen]
        donors = counterexamples.donors(rows.y, marked.scores[chosen][:, seen], rng)
        swapped, blanked, emptied = _regions(run, rows, vectors, donors)
        made.changes += [before - swapped, before - blanked, emptied - emptied.mean(axis=0)]
        made.features += [swapped, blanked]
        made.edited += list(names[seen])
        made.reasons.append(
            f"Made {3 * len(rows):,} counterexamples, by swapping, blanking and isolating the "
            f"regions of {len(rows)} images that show {some(names[seen])}."
        )
    if measured:
        which = [name.removeprefix("pixels:") for name in measured]
        amounts = rng.uniform(-1, 1, (len(rows), len(which)))
        adjusted = _edit(
            run, rows, lambda i, picture: [counterexamples.adjusted(picture, which, amounts[i])]
        )[0]
        made.changes.append(before - adjusted)
        made.features.append(adjusted)
        made.edited += measured
        made.reasons.append(f"Made {len(rows)} counterexamples by changing {some(which)}.")
    return made


def _regions(run: Run, rows: Rows, concepts: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """(3, m, d): each subject in its donor's surroundings, in none, and the surroundings alone."""
    maps = counterexamples.subject_maps(_patches(run, rows), concepts, run.class_vectors)

    def edits(i: int, picture: Image.Image) -> list[Image.Image]:
        donor = _picture(run, rows.files[donors[i]]) or picture
        foreign = counterexamples.without_subject(donor.convert("RGB"), maps[donors[i]])
        return [
            counterexamples.in_surroundings(picture, maps[i], foreign),
            counterexamples.in_surroundings(picture, maps[i]),
            counterexamples.without_subject(picture, maps[i]),
        ]

    return _edit(run, rows, edits)


def _edit(
    run: Run, rows: Rows, edits: Callable[[int, Image.Image], list[Image.Image]]
) -> np.ndarray:
    """(e, m, d) features of the ``e`` pictures that ``edits`` makes of each row's."""
    features = []
    with bar("Making counterexamples", len(rows)) as advance:
        for start in range(0, len(rows), _CHUNK):
            pictures = _pictures(run, rows.files[start : start + _CHUNK])
            made = [
                edited.convert(picture.mode)
                for i, picture in enumerate(pictures, start)
                for edited in edits(i, picture.convert("RGB"))
            ]
            found = run.model.picture_features(made)
            features.append(found.reshape(len(pictures), -1, found.shape[1]))
            advance(len(pictures))
    return np.concatenate(features).swapaxes(0, 1)


def _patches(run: Run, rows: Rows) -> np.ndarray:
    """(m, h, w, d) patch vectors as bytes, which keep their directions. Cached by pixels."""
    spec = run.encoder.spec
    cache = ArrayCache(f"patch bytes {spec.numeric} {spec.preprocessing} {spec.revision}")
    patches = []
    with bar("Finding the marked regions", len(rows)) as advance:
        for start in range(0, len(rows), _CHUNK):
            pictures = _pictures(run, rows.files[start : start + _CHUNK])
            keys = [digest(np.asarray(picture)) for picture in pictures]
            found = cache.get(keys)
            if new := {k: p for k, p in zip(keys, pictures, strict=True) if k not in found}:
                vectors = run.encoder.patches(list(new.values()))
                peak = np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-9)
                small = np.round(127 * vectors / peak).astype(np.int8)
                cache.put(new, small)
                found.update(zip(new, small, strict=True))
            patches += [found[key] for key in keys]
            advance(len(pictures))
    return np.stack(patches)


def _picture(run: Run, file: str) -> Image.Image | None:
    """None where the user's loader gives something that cannot be edited, such as an array."""
    picture = run.model.open(file, at_least=_LARGEST_SIDE)
    if not isinstance(picture, Image.Image) or picture.mode not in ("RGB", "L"):
        return None
    return picture.reduce(max(1, min(picture.size) // _LARGEST_SIDE))


def _pictures(run: Run, files: list[str]) -> list[Image.Image]:
    pictures = [picture for file in files if (picture := _picture(run, file)) is not None]
    if len(pictures) < len(files):
        raise InputError(f"Some training images can no longer be read. {training.again(run)}")
    return pictures
