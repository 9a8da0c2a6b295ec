"""``fix --method last-layer``: refit the last layer of the user's own model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unspur.errors import InputError, some
from unspur.models.network import Layer
from unspur.repair import counterexamples
from unspur.repair.counterexamples import Counterexamples
from unspur.repair.edits import choose_edits
from unspur.repair.fix_input import FixInput, Method
from unspur.repair.linear import LinearRepair
from unspur.repair.reasons import MATCHED_REFIT, confounding_caveats
from unspur.repair.refit import fit_last_layer
from unspur.repair.repaired_model import NewLastLayer
from unspur.repair.training_set import Edited
from unspur.run.classifier import Classifier
from unspur.run.records import Fix
from unspur.run.rows import Rows

_MOST_ROWS = 40_000


def load(fix: Fix, original: Classifier) -> NewLastLayer:
    return NewLastLayer(original.training, Layer(fix.state["weight"], fix.state.get("bias")))


def fit(given: FixInput) -> Fix:
    prior = given.prior_in_words
    context = given.original.context
    if not context.has_model:
        raise InputError(
            "The method 'last-layer' refits your model, and this run does not have it. Run "
            "`unspur find` with --model, or use the default method."
        )
    old = given.original.inspected_model().required_layer()
    rows = given.rows(_MOST_ROWS)
    val = given.val
    data = given.training_set(rows, _features(rows))
    matter = data.relevant(old(data.z))
    held_out = None if val is None else given.same_marks_on(data, val, _features(val))
    concepts = given.catalog.shortcuts(given.marks)
    has_bias = old.bias is not None
    edits = choose_edits(given, rows, data, matter)
    changed = counterexamples.by_changing(edits.changes, rows, given.seed)
    swapped = []
    if edits.swaps and edits.swaps.keep_class:
        swapped = [counterexamples.by_swapping(edits.swaps, rows, given.seed)]
    else:
        edits = replace(edits, swaps=None)
    made = [*changed, *swapped]
    fitted = fit_last_layer(
        data,
        LinearRepair(old.weight, np.zeros(data.k) if old.bias is None else old.bias),
        val=held_out,
        edited=_as_edited(changed, given),
        swapped=_as_edited(swapped, given),
        fit_bias=has_bias,
        training_prior=given.keeps_training_prior,
    )
    reasons = [f"Refitted the last layer on {len(rows):,} images."]
    if val is not None:
        reasons.append(f"Added the {len(val):,} --val images, weighted up.")
    if concepts:
        names = some(data.marked.names)
        reasons.append(f"Fitted it so that using {names} gains it nothing.")
    reasons += [one.in_words() for one in made]
    if fitted.matched_refit:
        reasons.append(MATCHED_REFIT)
    reasons += ["The repaired model needs no encoder.", prior]
    caveats = confounding_caveats(data.pooled(held_out), context.classes, edited=bool(made))
    caveats += counterexamples.caveats(data.marked.names, matter, edits)
    new = Layer(fitted.layer.weight, fitted.layer.bias if has_bias else None)
    return _as_fix(new, reasons, caveats)


def _as_edited(made: Sequence[Counterexamples], given: FixInput) -> list[Edited]:
    model = given.original.context.model
    edited = []
    for one in made:
        pictures = [*map(given.original.as_input, one.pictures)]
        features = model.picture_features(pictures, progress="Running the model")
        edited += one.as_edited(features)
    return edited


def _features(rows: Rows) -> np.ndarray:
    features = rows.context.model.features(rows.files, fast=True, ray=rows.context.ray)
    gone = np.isnan(features).any(axis=1)
    if gone.any():
        raise InputError(
            f"The model cannot read {gone.sum()} images ({some(np.array(rows.files)[gone], 2)}). "
            f"{rows.context.store.how_to_remake}"
        )
    return features


def _as_fix(new: Layer, reasons: list[str], caveats: list[str]) -> Fix:
    state = {name: x.astype(np.float32) for name, x in vars(new).items() if x is not None}
    return Fix("last-layer", reasons, caveats, state)


LAST_LAYER = Method(fit, load, ("prior",))
