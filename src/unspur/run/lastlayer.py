"""``fix --method last-layer``: refit the last layer of the user's own model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unspur.concepts.moments import even_sample
from unspur.encode.cache import ArrayCache
from unspur.errors import InputError, some
from unspur.models.network import Layer, digest
from unspur.progress import bar
from unspur.repair import counterexamples
from unspur.repair.lastlayer import fit_last_layer
from unspur.repair.linear import balanced
from unspur.repair.offset import shortcut_offset
from unspur.run import scoring, training
from unspur.run.kind import Fix, Request

if TYPE_CHECKING:
    from unspur.concepts.marked import Marked
    from unspur.run.core import Run
    from unspur.run.rows import Rows

_MOST_ROWS = 40_000
_MOST_EDITED = 600
_LARGEST_SIDE = 768
_CHUNK = 24
_TIED = 0.5  # a gap between classes, in standard deviations, from which a mark is worth editing
_EDIT_WEIGHT = 0.5
_MOST_VAL_WEIGHT = 10.0


@dataclass
class _Made:
    """What edited pictures add to the fit."""

    changes: list[np.ndarray] = field(default_factory=list)  # (m, d) that should move nothing
    features: list[np.ndarray] = field(default_factory=list)  # (m, d) that keep their label
    y: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # (m,)
    reasons: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # the concepts that the edits change


def fit(run: Run, request: Request) -> Fix:
    if run.kind != "model":
        raise InputError(
            "The method 'last-layer' refits your model, and this run does not have it. Run "
            "`unspur find` with --model, or use the default method."
        )
    model, k = run.model, len(run.classes)
    model.features(run.training.files[:1], fast=True)  # refuses a model with no such layer
    assert model.layer is not None
    training.complete(run)
    rows, val = run.training, request.val
    marked = scoring.marked(run, request.marks)
    used = even_sample(rows.y, rows.keys, _MOST_ROWS)
    x, y, v = _features(run, rows.take(used)), rows.y[used], marked.scores[used]
    weights, reasons = np.ones(len(y)), [f"Refitted the last layer on {len(y):,} images."]
    if val is not None:
        weight = float(np.clip(len(y) / len(val), 1, _MOST_VAL_WEIGHT))
        x, y = np.vstack([x, _features(run, val)]), np.concatenate([y, val.y])
        v = np.vstack([v, scoring.scores(run, marked.names, val)])
        weights = np.concatenate([weights, np.full(len(val), weight)])
        reasons.append(f"Added the {len(val):,} --val images, each with weight {weight:.2g}.")
    offset = shortcut_offset(v, y, k) if len(marked) else _log_shares(y, k)
    if len(marked):
        reasons.append(f"Gave it no credit for what {some(marked.names)} says about the class.")

    tied = _tied(marked, rows.y)
    made = _make(run, marked, tied, np.random.default_rng(request.seed))
    for features in made.features:
        x, y = np.vstack([x, features]), np.concatenate([y, made.y])
        offset = np.vstack([offset, _log_shares(made.y, k)])
        weights = np.concatenate([weights, np.full(len(features), _EDIT_WEIGHT)])
    prior = "Probabilities assume that all classes are equally common."
    if request.options.get("prior") == "training":
        offset = offset - _log_shares(rows.y, k)[0]
        prior = "Probabilities assume that classes are as common as in training."
    has_bias = model.layer.bias is not None
    weight, bias = fit_last_layer(
        x,
        y,
        model.layer.weight,
        offset=offset,
        changes=made.changes,
        weights=weights,
        fit_bias=has_bias,
    )
    state = {"weight": weight.astype(np.float32)}
    state |= {"bias": bias.astype(np.float32)} if has_bias else {}
    reasons += [*made.reasons, "The repaired model needs no encoder.", prior]
    return Fix("last-layer", reasons, _caveats(marked, tied, made), state)


def layer(fix: Fix) -> Layer:
    """The refitted layer, one row per class of the data."""
    return Layer(fix.state["weight"], fix.state.get("bias"))


def logits(run: Run, rows: Rows, fix: Fix) -> np.ndarray:
    # The run's own rows come with single-precision logits from the fast pass, which is cached.
    stored = getattr(vars(rows).get("logits"), "dtype", None) == np.float32
    return layer(fix)(run.model.features(rows.files, fast=stored))


def _features(run: Run, rows: Rows) -> np.ndarray:
    features = run.model.features(rows.files, fast=True)
    if (gone := np.isnan(features).any(axis=1)).any():
        raise InputError(
            f"The model cannot read {gone.sum()} images ({some(np.array(rows.files)[gone], 2)}). "
            f"{training.again(run)}"
        )
    return features


def _log_shares(y: np.ndarray, k: int) -> np.ndarray:
    """(n, k), the offset under which a fit treats the classes as equally common."""
    return np.tile(np.log(np.bincount(y, minlength=k).clip(1e-3) / len(y)), (len(y), 1))


def _gaps(marked: Marked, y: np.ndarray) -> np.ndarray:
    """(s, k): how much more a class shows a concept than the rest do, in standard deviations."""
    k, scores = marked.scope.shape[1], marked.scores.astype(np.float64)
    means = np.stack([scores[y == c].mean(axis=0) for c in range(k)], axis=1)
    within = np.sqrt(balanced(y, k) @ (scores - means.T[y]) ** 2 / len(y))
    return (means - means.mean(axis=1, keepdims=True)) * k / (k - 1) / within.clip(1e-9)[:, None]


def _tied(marked: Marked, y: np.ndarray) -> np.ndarray:
    """(s,) bool: the concepts that go with a class to which they must not matter."""
    return ((np.abs(_gaps(marked, y)) > _TIED) & marked.scope).any(axis=1)


def _make(run: Run, marked: Marked, tied: np.ndarray, rng: np.random.Generator) -> _Made:
    """Edit a sample of the pictures wherever a mark says what to change."""
    names = np.array(marked.names, object)
    seen = tied & np.array([scoring.sort_of(name) == "phrase" for name in names], bool)
    adjustable = [f"pixels:{name}" for name in counterexamples.ADJUSTABLE]
    measured = [name for name in names[tied] if name in adjustable]
    # A class that shows a concept, and was not marked for it, keeps it as evidence.
    spared = ((_gaps(marked, run.training.y) > _TIED) & ~marked.scope)[tied].any(axis=0)
    made = _Made()
    if not (seen.any() or measured) or _picture(run, run.training.files[0]) is None:
        return made
    among = np.flatnonzero(~spared[run.training.y] | ((~spared).sum() < 2))
    chosen = among[even_sample(run.training.y[among], run.training.keys[among], _MOST_EDITED)]
    rows = run.training.take(chosen)
    made.y, before = rows.y, _features(run, rows)
    if seen.any():
        worded = marked.text.any(axis=1, keepdims=True)
        vectors = np.where(worded, marked.text, marked.directions)[seen]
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
    picture = run.model.open(file)
    if not isinstance(picture, Image.Image) or picture.mode not in ("RGB", "L"):
        return None
    return picture.reduce(max(1, min(picture.size) // _LARGEST_SIDE))


def _pictures(run: Run, files: list[str]) -> list[Image.Image]:
    pictures = [picture for file in files if (picture := _picture(run, file)) is not None]
    if len(pictures) < len(files):
        raise InputError(f"Some training images can no longer be read. {training.again(run)}")
    return pictures


def _caveats(marked: Marked, tied: np.ndarray, made: _Made) -> list[str]:
    caveats = []
    names = np.array(marked.names, object)
    if not len(marked):
        caveats.append("Nothing is marked, so the refit only evens out the classes.")
    if not tied.all():
        caveats.append(
            f"In the training images {some(names[~tied])} hardly goes with a class, so no "
            "counterexamples were made for it."
        )
    if unedited := [name for name in names[tied] if name not in made.edited]:
        caveats.append(
            f"Counterexamples cannot be made for {some(unedited)}, so the repair relies on those "
            "in the data. If there are few, compare `--method blend`."
        )
    if any(scoring.sort_of(name) == "phrase" for name in made.edited):
        caveats.append(
            "Pasting removes things and places, but not a style of the whole picture. For a "
            "style, compare `--method blend`."
        )
    return caveats
