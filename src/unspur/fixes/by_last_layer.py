"""``fix --method last-layer``: refit the last layer of the user's own model."""

from collections.abc import Sequence

import numpy as np

from unspur.classifiers.base import Classifier
from unspur.classifiers.repaired_model import NewLastLayer
from unspur.concepts.concept import Concept
from unspur.errors import InputError, some
from unspur.fixes import edited_features
from unspur.fixes.fix_input import FixInput
from unspur.models.network import Layer
from unspur.repair.lastlayer import fit_last_layer, in_play
from unspur.repair.training_set import TrainingSet
from unspur.rows import Rows
from unspur.store.records import Fix

_MOST_ROWS = 40_000
_MOST_VAL_WEIGHT = 10.0
# A penalised layer falls short of the margins that the offset asks for, most of all on the few
# counterexamples in a rare class. Asking for more makes up for it.
_STRETCH = 1.3


def load(fix: Fix, original: Classifier) -> NewLastLayer:
    return NewLastLayer(original.training, Layer(fix.state["weight"], fix.state.get("bias")))


def fit(given: FixInput, *, only_if_needed: bool = False) -> Fix:
    """``only_if_needed`` leaves the model as it is where nothing follows the marked concepts."""
    prior, context = given.prior_in_words, given.original.context
    if not context.has_model:
        raise InputError(
            "The method 'last-layer' refits your model, and this run does not have it. Run "
            "`unspur find` with --model, or use the default method."
        )
    context.model.features(given.training.rows.files[:1], fast=True)  # refuses one with no layer
    old = context.model.layer
    assert old is not None
    rows, val = given.training.for_fit(_MOST_ROWS), given.val
    data = given.training_set(rows, _features(rows))
    marked, matter = data.marked, in_play(data, old(data.z))
    if only_if_needed and not matter.any() and val is None and not given.options:
        why = "Nothing is marked"
        if len(marked):
            why = f"Neither the labels nor your model's outputs follow {some(marked.names)}"
        reason = f"{why}, so the model is left as it is. `--method last-layer` refits it anyway."
        return _as_fix(old, [reason], [])

    stretch = _STRETCH if matter.any() else 1.0
    parts = [(data.z, rows.y, stretch * data.offset, np.ones(len(rows)))]
    reasons = [f"Refitted the last layer on {len(rows):,} images."]
    if val is not None:
        held_out = given.same_marks_on(data, val, _features(val))
        weight = float(np.clip(len(rows) / len(val), 1, _MOST_VAL_WEIGHT))
        parts.append((held_out.z, val.y, stretch * held_out.offset, np.full(len(val), weight)))
        reasons.append(f"Added the {len(val):,} --val images, each with weight {weight:.2g}.")
    if len(marked):
        reasons.append(f"Gave it no credit for what {some(marked.names)} says about the class.")
    concepts = given.catalog.shortcuts(given.marks)
    edits = edited_features.make(rows, data, concepts, matter, given.seed)
    parts += [_labelled(features, edits.y, data) for features in edits.features]
    x, y, offset, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    if given.keeps_training_prior:
        offset -= stretch * np.log(data.counts / data.counts.sum())
    has_bias = old.bias is not None
    matrix, bias = fit_last_layer(
        x, y, old.weight, offset=offset, changes=edits.changes, weights=weights, fit_bias=has_bias
    )
    reasons += [*edits.reasons, "The repaired model needs no encoder.", prior]
    caveats = _caveats(concepts, matter, edits.concepts)
    return _as_fix(Layer(matrix, bias if has_bias else None), reasons, caveats)


def _labelled(
    features: np.ndarray, y: np.ndarray, data: TrainingSet
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Edited pictures look odd, so their labels count only where real counterexamples run out."""
    shares = np.log(np.bincount(y, minlength=data.k).clip(1e-3) / len(y))
    return features, y, np.tile(shares, (len(y), 1)), np.full(len(y), data.confounding.max() ** 4)


def _features(rows: Rows) -> np.ndarray:
    features = rows.context.model.features(rows.files, fast=True)
    if (gone := np.isnan(features).any(axis=1)).any():
        raise InputError(
            f"The model cannot read {gone.sum()} images ({some(np.array(rows.files)[gone], 2)}). "
            f"{rows.context.store.how_to_remake}"
        )
    return features


def _as_fix(new: Layer, reasons: list[str], caveats: list[str]) -> Fix:
    state = {name: x.astype(np.float32) for name, x in vars(new).items() if x is not None}
    return Fix("last-layer", reasons, caveats, state)


def _caveats(concepts: Sequence[Concept], matter: np.ndarray, edited: list[Concept]) -> list[str]:
    names, caveats = np.array([concept.name for concept in concepts], object), []
    if not concepts:
        caveats.append("Nothing is marked, so the refit only evens out the classes.")
    if not matter.all():
        caveats.append(
            f"Neither the labels nor your model's outputs follow {some(names[~matter])}, so no "
            "counterexamples were made for it."
        )
    if unedited := [name for name in names[matter] if name not in [c.name for c in edited]]:
        caveats.append(
            f"Counterexamples cannot be made for {some(unedited)}, so the repair relies on those "
            "in the data. If there are few, compare `--method blend`."
        )
    if any(concept.direction is not None for concept in edited):
        caveats.append(
            "Pasting removes things and places, but not a style of the whole picture. For a "
            "style, compare `--method blend`."
        )
    return caveats
