"""Repairing a model that is only known by its outputs. See `unspur.run.kind.Kind`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.data.names import check_phrase
from unspur.errors import InputError, some
from unspur.repair import reasons as account
from unspur.repair.blend import fit_blend, fit_probe
from unspur.repair.linear import LinearRepair
from unspur.repair.text_prior import TextVectors
from unspur.repair.transfer import fit_transfer
from unspur.run import lessons, scoring, training
from unspur.run.folder import Part
from unspur.run.kind import Fix, Request

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.rows import Rows

# Each method, and the options that it takes.
METHODS = {
    "auto": ("prior",),
    "blend": ("prior",),
    "last-layer": ("prior",),
    "transfer": ("good",),
    "transfer-ensemble": ("good", "ensemble"),
    "zero-shot": (),
}
_ZERO_SHOT_SCALE = 100.0


def fit(run: Run, request: Request) -> Fix:
    method = request.method
    if method not in METHODS:
        raise InputError(f"There is no method {method!r} for this run. Use {some(METHODS, 9)}.")
    if stray := [name for name in request.options if name not in METHODS[method]]:
        raise InputError(f"The method {method!r} does not take {some(stray)}. Leave it out.")
    if request.options.get("prior", "balanced") not in ("balanced", "training"):
        raise InputError("The prior is 'balanced' or 'training'. Choose one of them.")
    if method == "last-layer" or (method == "auto" and run.kind == "model" and run.model.layer):
        from unspur.run import lastlayer

        return lastlayer.fit(run, request)
    if method == "zero-shot":
        weight = _ZERO_SHOT_SCALE * _named(run, method)
        reason = "The encoder classifies by the class names alone. Your model is not used."
        return Fix(method, [reason], state=_state(LinearRepair(weight, np.zeros(len(weight)))))
    return _transfer(run, request) if method.startswith("transfer") else blend(run, request)


def blend(run: Run, request: Request) -> Fix:
    """The default repair with the encoder."""
    training.complete(run, for_sample=True)
    rows, val = training.sample(run), request.val
    lesson = lessons.from_training(run, request.marks, rows, rows.embeddings.astype(np.float32))
    phrases = list(dict.fromkeys([*vocabulary.phrases(), *(run.settings["vocabulary"] or ())]))
    language = TextVectors(phrases, vocabulary.vectors(run.encoder, phrases), run.class_vectors)
    held_out = None
    if val is not None:
        z = val.embeddings.astype(np.float32)
        held_out = lessons.held_out(run, lesson, val, z), _outputs(run, val)
    chosen = fit_blend(lesson, _outputs(run, rows), language, units=rows.units, val=held_out)
    repair = _with_probe(run, chosen.repair)
    prior = "Probabilities assume that all classes are equally common."
    if request.options.get("prior") == "training":
        repair = replace(repair, bias=repair.bias + np.log(lesson.counts / lesson.counts.sum()))
        prior = "Probabilities assume that classes are as common as in training."
    reasons = [*account.reasons(chosen, lesson, language, run.classes), prior]
    if val is not None:
        reasons.insert(-1, f"The weights were settled on {len(val):,} held-out images.")
    if run.kind == "probe":
        reasons.insert(0, "You gave no model, so a linear probe on the encoder stands in for it.")
    caveats = account.caveats(
        chosen, lesson, run.classes, held_out=val is not None or run.kind == "probe"
    )
    return Fix("blend", reasons, caveats, _state(repair))


def logits(run: Run, rows: Rows, fix: Fix | None) -> np.ndarray:
    if fix is not None and fix.method == "last-layer":
        from unspur.run import lastlayer

        return lastlayer.logits(run, rows, fix)
    if fix is None and rows.logits is not None:
        return np.where((rows.keys != b"")[:, None] & _opens(rows)[:, None], rows.logits, np.nan)
    repair = linear(run, fix)
    outputs = None if run.kind == "model" and not np.any(repair.keep) else rows.logits
    return np.where(rows.ok[:, None], repair(rows.embeddings, outputs), np.nan)


def linear(run: Run, fix: Fix | None) -> LinearRepair:
    """A fix that needs the encoder; before any fix, the probe that stands in for a model."""
    state = fix.state if fix else run.folder.part("probe")
    if state is None:
        training.complete(run, for_sample=True)
        rows = training.sample(run)
        state = _state(fit_probe(rows.embeddings, rows.y, len(run.classes)))
        run.folder.commit(probe=state)
    return LinearRepair(state["weight"], state["bias"], state["keep"])


def explain(run: Run, row: Rows, fix: Fix | None) -> pd.DataFrame:
    """A black box has no sum to read, so this fits one: its margin on its classes' findings."""
    from sklearn.linear_model import Ridge

    own = logits(run, row, fix)[0]
    chosen, runner_up = np.argsort(-own)[:2]
    findings = run.findings
    about = findings["class"].isin([run.classes[chosen], run.classes[runner_up]])
    names = [c for c in dict.fromkeys(findings.concept[about]) if scoring.sort_of(c) == "phrase"]
    sample = run.training.take(np.argsort(run.training.keys)[:2000])
    theirs, scores = logits(run, sample, fix), run.scores(names, sample)
    centre, spread = scores.mean(axis=0), scores.std(axis=0).clip(1e-9)
    margin = np.nan_to_num(theirs[:, chosen] - theirs[:, runner_up])
    slopes = Ridge(alpha=0.1 * len(sample)).fit((scores - centre) / spread, margin).coef_
    shown = (run.scores(names, row)[0] - centre) / spread
    table = pd.DataFrame({"concept": names, "score": shown, "contribution": slopes * shown})
    table.attrs = {"prediction": run.classes[chosen], "runner_up": run.classes[runner_up]}
    return table.sort_values("contribution", key=abs, ascending=False, ignore_index=True)


def _opens(rows: Rows) -> np.ndarray:
    """Which rows are readable, without the encoder where the user's model has answered that."""
    return np.ones(len(rows), bool) if rows.run.kind == "model" else rows.ok


def _outputs(run: Run, rows: Rows) -> np.ndarray:
    return linear(run, None)(rows.embeddings) if rows.logits is None else rows.logits.astype("f4")


def _with_probe(run: Run, repair: LinearRepair) -> LinearRepair:
    """Where a probe stands in for the model, its share is linear in the embedding too."""
    if run.kind != "probe" or not np.any(repair.keep):
        return repair
    probe = linear(run, None)
    weight, bias = repair.kept(probe.weight.T).T, repair.kept(probe.bias[None])[0]
    return LinearRepair(repair.weight + weight, repair.bias + bias)


def _transfer(run: Run, request: Request) -> Fix:
    good: Sequence[str] = request.options.get("good", ())
    phrases = [check_phrase(phrase) for phrase in ([good] if isinstance(good, str) else good)]
    text = vocabulary.vectors(run.encoder, phrases) if good else _named(run, request.method)
    share = request.options.get("ensemble", 0.5) if request.method != "transfer" else None
    training.complete(run)
    rows, marked = run.training, scoring.marked(run, request.marks)
    bad = np.where(marked.worded[:, None], marked.text - run.background, unit(marked.directions))
    repair = fit_transfer(
        rows.embeddings, rows.y, len(run.classes), text - run.background, bad, ensemble=share
    )
    repair = _with_probe(run, repair)
    reasons = [f"Added the change that dropping {len(marked)} concepts makes to a white box."]
    if share is not None:
        reasons.append(f"Your model has weight {share:g}, and the white box the rest.")
    caveat = "Transfer editing assumes calibrated logits, and can hurt a model with no shortcut."
    return Fix(request.method, reasons, [caveat], _state(repair))


def _named(run: Run, method: str) -> np.ndarray:
    if run.class_vectors is None:
        words = zip(run.classes, run.settings["class_words"], strict=True)
        raise InputError(
            f"The method {method!r} needs class names that are words, unlike "
            f"{some(name for name, said in words if not said)}. Give them with "
            "`unspur find --class-names CLASS=WORDS`, or use the default method."
        )
    return run.class_vectors


def _state(repair: LinearRepair) -> Part:
    keep = np.broadcast_to(repair.keep, repair.bias.shape)
    arrays = {"weight": repair.weight, "bias": repair.bias, "keep": keep}
    return {name: np.array(values, np.float32) for name, values in arrays.items()}
