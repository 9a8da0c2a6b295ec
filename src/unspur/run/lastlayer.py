"""``fix --method last-layer``: refit the last layer of the user's own model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from unspur.errors import InputError, some
from unspur.models.network import Layer
from unspur.repair.lastlayer import fit_last_layer, in_play
from unspur.run import edits, lessons, scoring, training
from unspur.run.kind import Fix, Request

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.rows import Rows

_MOST_ROWS = 40_000
_MOST_VAL_WEIGHT = 10.0
# A penalised layer falls short of the margins that the offset asks for, most of all on the few
# counterexamples in a rare class. Asking for more makes up for it.
_STRETCH = 1.3


def fit(run: Run, request: Request) -> Fix:
    if run.kind != "model":
        raise InputError(
            "The method 'last-layer' refits your model, and this run does not have it. Run "
            "`unspur find` with --model, or use the default method."
        )
    run.model.features(run.training.files[:1], fast=True)  # refuses a model with no such layer
    old = run.model.layer
    assert old is not None
    training.complete(run, for_sample=True)
    rows, val = training.sample(run, _MOST_ROWS), request.val
    lesson = lessons.from_training(run, request.marks, rows, _features(run, rows))
    x, marked, counts = lesson.z, lesson.marked, lesson.counts
    matter = in_play(lesson, old(x))
    if request.method == "auto" and not matter.any() and val is None and not request.options:
        why = "Nothing is marked"
        if len(marked):
            why = f"Neither the labels nor your model's outputs follow {some(marked.names)}"
        reason = f"{why}, so the model is left as it is. `--method last-layer` refits it anyway."
        return _fix(old, [reason], [])

    stretch = _STRETCH if matter.any() else 1.0
    parts = [(x, rows.y, stretch * lesson.offset, np.ones(len(rows)))]
    reasons = [f"Refitted the last layer on {len(rows):,} images."]
    if val is not None:
        held_out = lessons.held_out(run, lesson, val, _features(run, val))
        weight = float(np.clip(len(rows) / len(val), 1, _MOST_VAL_WEIGHT))
        parts.append((held_out.z, val.y, stretch * held_out.offset, np.full(len(val), weight)))
        reasons.append(f"Added the {len(val):,} --val images, each with weight {weight:.2g}.")
    if len(marked):
        reasons.append(f"Gave it no credit for what {some(marked.names)} says about the class.")
    made = edits.make(run, rows, lesson, matter, request.seed)
    # Edited pictures look odd, so their labels count only where real counterexamples run out.
    weight = lesson.confounding.max() ** 4
    for edited in made.features:
        shares = np.log(np.bincount(made.y, minlength=lesson.k).clip(1e-3) / len(edited))
        even = np.tile(shares, (len(edited), 1))
        parts.append((edited, made.y, even, np.full(len(edited), weight)))
    x, y, offset, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    prior = "Probabilities assume that all classes are equally common."
    if request.options.get("prior") == "training":
        offset -= stretch * np.log(counts / counts.sum())
        prior = "Probabilities assume that classes are as common as in training."
    has_bias = old.bias is not None
    matrix, bias = fit_last_layer(
        x, y, old.weight, offset=offset, changes=made.changes, weights=weights, fit_bias=has_bias
    )
    reasons += [*made.reasons, "The repaired model needs no encoder.", prior]
    caveats = _caveats(np.array(marked.names, object), matter, made.edited)
    return _fix(Layer(matrix, bias if has_bias else None), reasons, caveats)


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


def _fix(new: Layer, reasons: list[str], caveats: list[str]) -> Fix:
    state = {name: x.astype(np.float32) for name, x in vars(new).items() if x is not None}
    return Fix("last-layer", reasons, caveats, state)


def _caveats(names: np.ndarray, matter: np.ndarray, edited: list[str]) -> list[str]:
    caveats = []
    if not len(names):
        caveats.append("Nothing is marked, so the refit only evens out the classes.")
    if not matter.all():
        caveats.append(
            f"Neither the labels nor your model's outputs follow {some(names[~matter])}, so no "
            "counterexamples were made for it."
        )
    if unedited := [name for name in names[matter] if name not in edited]:
        caveats.append(
            f"Counterexamples cannot be made for {some(unedited)}, so the repair relies on those "
            "in the data. If there are few, compare `--method blend`."
        )
    if any(scoring.sort_of(name) == "phrase" for name in edited):
        caveats.append(
            "Pasting removes things and places, but not a style of the whole picture. For a "
            "style, compare `--method blend`."
        )
    return caveats
