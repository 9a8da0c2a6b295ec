"""The repairs that add the encoder to a black box: blend, transfer editing, and zero-shot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.data.names import check_phrase
from unspur.errors import InputError, some
from unspur.repair import counterexamples
from unspur.repair.blend import Blend, fit_blend
from unspur.repair.edits import Edit, choose_edits
from unspur.repair.fix_input import FixInput, Method
from unspur.repair.linear import LinearRepair
from unspur.repair.on_embeddings import EncoderClassifier, StandIn, from_record, to_record
from unspur.repair.reasons import blend_reasons, confounding_caveats
from unspur.repair.text_prior import TextVectors
from unspur.repair.transfer import fit_transfer
from unspur.run.classifier import Classifier
from unspur.run.context import Context
from unspur.run.folder import Part
from unspur.run.records import UNCHANGED, Fix, LinearWeights
from unspur.run.rows import Rows

_ZERO_SHOT_SCALE = 100.0


def load(fix: Fix, original: Classifier) -> EncoderClassifier:
    return EncoderClassifier(original, from_record(LinearWeights.from_part(fix.state)))


def blend(given: FixInput) -> Fix:
    fix, _ = blend_on(given, given.rows())
    return fix


def blend_on(given: FixInput, rows: Rows, edits: Sequence[Edit] | None = None) -> tuple[Fix, Blend]:
    """Fit on some training ``rows``, and on counterexamples made from them by ``edits``.

    By default a phrase gets no edit: its own words tell the classifier what to ignore.
    """
    prior = given.prior_in_words
    original = given.original
    val = given.val
    context = original.context
    data = given.training_set(rows, rows.embeddings.astype(np.float32))
    phrases = list(dict.fromkeys([*vocabulary.phrases(), *(context.settings.vocabulary or ())]))
    text = TextVectors(phrases, vocabulary.vectors(context.encoder, phrases), context.class_vectors)
    val_set = None
    held_out = None
    if val is not None:
        val_set = given.same_marks_on(data, val, val.embeddings.astype(np.float32))
        held_out = (val_set, original.logits(val).astype(np.float32))
    logits = original.logits(rows).astype(np.float32, copy=False)
    if edits is None:
        edits = choose_edits(given, rows, data, data.relevant(logits), of_phrases=False).changes
    made = counterexamples.by_changing(edits, rows, given.seed)
    edited = [half for one in made for half in one.as_edited(one.embeddings)]
    trust = given.extent.get("trust")
    fitted = fit_blend(
        data, logits, text, units=rows.units, val=held_out, edited=edited, trust=trust
    )
    repair = fitted.repair
    reasons = blend_reasons(fitted, data, text, context.classes)
    is_stand_in = isinstance(original, StandIn)
    if is_stand_in:
        reasons.insert(0, "You gave no model, so a linear classifier on the encoder stands in.")
    if fitted.unchanged:
        return Fix("blend", reasons, state=_state(repair, original), extent=UNCHANGED), fitted

    if given.keeps_training_prior:
        repair = replace(repair, bias=repair.bias + np.log(data.counts / data.counts.sum()))
    pooled = data.pooled(val_set)
    caveats = confounding_caveats(pooled, context.classes, edited=bool(edited))
    if val is not None:
        reasons.append(
            f"Learned from {len(val):,} --val images, which also set your model's share."
        )
    elif not is_stand_in:
        caveats.append(
            "How good your model is on new images cannot be told from its training rows. "
            "Held-out images (unspur fix --val) would settle how much of it to keep."
        )
    reasons += [one.in_words() for one in made]
    reasons.append(prior)
    state = _state(repair, original)
    answers = fitted.head.out_of_fold[: len(rows)].argmax(axis=1)
    by_key = dict(zip(rows.keys.tolist(), answers.tolist(), strict=True))
    extent = {"trust": fitted.trust}
    return Fix("blend", reasons, caveats, state, extent=extent, cross_validated=by_key), fitted


def transfer(given: FixInput) -> Fix:
    return _transfer(given, "transfer", None)


def transfer_ensemble(given: FixInput) -> Fix:
    return _transfer(given, "transfer-ensemble", given.options.get("ensemble", 0.5))


def zero_shot(given: FixInput) -> Fix:
    weight = _ZERO_SHOT_SCALE * _class_vectors(given.original.context, "zero-shot")
    reason = "The encoder classifies by the class names alone. Your model is not used."
    state = _state(LinearRepair(weight, np.zeros(len(weight))), given.original)
    return Fix("zero-shot", [reason], state=state)


def _transfer(given: FixInput, method: str, share: float | None) -> Fix:
    context = given.original.context
    good: Sequence[str] = given.options.get("good", ())
    phrases = [check_phrase(phrase) for phrase in ([good] if isinstance(good, str) else good)]
    text = vocabulary.vectors(context.encoder, phrases) if good else _class_vectors(context, method)
    rows = given.without_reserved(given.training.everything())
    background = context.text.background
    marked = given.catalog.marked(given.marks, rows)
    bad = np.where(marked.worded[:, None], marked.text - background, unit(marked.directions))
    k = len(context.classes)
    repair = fit_transfer(rows.embeddings, rows.y, k, text - background, bad, ensemble=share)
    reasons = [
        "Fitted a small interpretable model (a white box) with and without the marked concepts, "
        "and added the difference to your model's outputs."
    ]
    if share is not None:
        reasons.append(f"Your model has weight {share:g}, and the white box the rest.")
    caveat = "Transfer editing assumes calibrated logits, and can hurt a model with no shortcut."
    return Fix(method, reasons, [caveat], _state(repair, given.original))


def _class_vectors(context: Context, method: str) -> np.ndarray:
    if context.class_vectors is None:
        words = zip(context.classes, context.settings.class_words, strict=True)
        raise InputError(
            f"The method {method!r} needs class names that are words, unlike "
            f"{some(name for name, said in words if not said)}. Give them with "
            "`unspur find --class-names CLASS=WORDS`, or use the default method."
        )
    return context.class_vectors


def _state(repair: LinearRepair, original: Classifier) -> Part:
    if isinstance(original, StandIn):
        repair = original.folded_into(repair)
    return to_record(repair).to_part()


BLEND = Method(blend, load, ("prior",))
