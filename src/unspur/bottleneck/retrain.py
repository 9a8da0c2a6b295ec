"""Removal and retraining (CBDebug), written once for any ``Bottleneck``."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from unspur.bottleneck.augment import Pastes, pasted, plan_pastes
from unspur.bottleneck.model import Bottleneck, Inputs, Reading, read
from unspur.bottleneck.training import fit
from unspur.errors import InputError, some
from unspur.repair.offset import shortcut_offset
from unspur.repair.weights import Weighting, permutation_weights
from unspur.stats.moments import class_means

METHODS = ("auto", "remove", "retrain", "protopdebug", "augment", "reweight", "cbdebug")

_FORGETTING = 100.0
_FORGOTTEN_PER_STEP = 16


@dataclass(frozen=True)
class Debugged:
    """A new model, and the permutation weights if the method used them."""

    model: Bottleneck
    weighting: Weighting | None = None


def debug(
    model: Bottleneck,
    inputs: Inputs,
    y: np.ndarray,
    marked: np.ndarray,
    *,
    method: str = "auto",
    scores: np.ndarray | None = None,
    units: np.ndarray | None = None,
    bank: Inputs | None = None,
    paste: Callable[[Pastes], Inputs] | None = None,
    first: Literal["augment", "reweight"] = "reweight",
    epochs: int | None = None,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> Debugged:
    """Remove the ``marked`` concepts from a copy of ``model``, then retrain it by ``method``.

    ``y`` (n,) holds integer labels. ``marked`` is (k, m), true where a concept must not count for
    a class, or (m,) for all classes. ``scores`` (n, s) are other measures of the shortcut, such as
    a metadata column; weights and offsets undo them too. ``units`` (n,) are as for
    `permutation_weights`.

    Concepts are pasted from their best examples in ``bank``, which defaults to ``inputs``. The
    model's own ``paste`` does it, unless ``paste`` is given to build the augmented inputs.
    ``cbdebug`` reweights ``first``, and then augments mostly the inputs whose weights are low. The
    paper's order, which augments first, measures worse.
    """
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {some(METHODS, 7)}.")
    if method == "protopdebug" and type(model).activations_at is Bottleneck.activations_at:
        raise InputError("protopdebug needs a model with prototypes. Use cbdebug or auto.")
    if first not in ("augment", "reweight"):
        raise InputError("cbdebug does 'augment' or 'reweight' first. Choose one of them.")
    k = len(model.head.weight)
    marked = np.broadcast_to(np.asarray(marked, bool), model.head.weight.shape).copy()
    fixed = copy.deepcopy(model)
    fixed.head.remove(marked)
    if method == "remove":
        return Debugged(fixed)

    reading = read(model, inputs)
    shown = reading if bank is None else read(model, bank)
    bank = inputs if bank is None else bank
    strength = _strength(model, reading, y, marked)
    others = np.empty((len(y), 0)) if scores is None else scores.reshape(len(y), -1)

    def label(reading: Reading) -> np.ndarray:
        return np.hstack([_evidence(reading, y, marked), others])

    weighting = None
    offset = None
    penalty = None
    if method == "reweight" or (method == "cbdebug" and first == "reweight"):
        weighting = permutation_weights(label(reading), y, units=units, seed=seed)
    if method in ("augment", "cbdebug"):
        chance = 1.0 if weighting is None else _chance(weighting.weights)
        pastes = plan_pastes(y, strength, shown, count=model.pastes(), chance=chance, seed=seed)
        inputs = paste(pastes) if paste else pasted(model, inputs, bank, pastes)
    if method == "cbdebug" and weighting is None:
        weighting = permutation_weights(label(read(model, inputs)), y, units=units, seed=seed)
    if method == "protopdebug":
        penalty = _forgetting(fixed, bank, shown, np.asarray(marked.any(0)))
    if method == "auto":
        shortcuts = label(reading)
        if shortcuts.size:
            log_prior = np.log(np.bincount(y, minlength=k) / len(y))
            offset = shortcut_offset(shortcuts, y, k) - log_prior
    fit(
        fixed,
        inputs,
        y,
        weights=weighting.weights if weighting else None,
        offset=offset,
        penalty=penalty,
        epochs=epochs,
        seed=seed,
        checkpoint=checkpoint,
    )
    if method == "auto" and fixed.is_linear():  # A fitted bias would lean on the training mix.
        fixed.head.centre(class_means(reading.activations, y, k))
    return Debugged(fixed, weighting)


def _strength(model: Bottleneck, reading: Reading, y: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """How much each marked concept speaks for each class, (k, m): its weight in the head.

    Where the head uses none of them (any more), it is how much more often the class shows it.
    """
    strength = model.head.weight.detach().cpu().numpy() * marked
    if strength.any():
        return strength
    means = class_means(reading.activations, y, len(marked))
    return (means - means.mean(0)).clip(0) * marked


def _evidence(reading: Reading, y: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The paper's V: the marked concepts' activations, summed by the class that shows them most.

    One phrase can mark a hundred prototypes. Apart, they would single out each image, and nothing
    could be weighted against them.
    """
    barred = marked[:, marked.any(0)]
    activations = reading.activations[:, marked.any(0)]
    means = class_means(activations, y, len(marked))
    owner = np.where(barred, means, -np.inf).argmax(0)
    # Where a class may use a concept, its usual level there is evidence, and no shortcut.
    lowest = np.where(barred, means, np.inf).min(0)
    evidence = np.where(barred, 0, means - lowest)
    return (activations - evidence[y]) @ (owner[:, None] == np.unique(owner))


def _chance(weights: np.ndarray) -> np.ndarray:
    return np.square((weights.max() - weights) / max(np.ptp(weights), 1e-9))


def _forgetting(
    model: Bottleneck, bank: Inputs, shown: Reading, marked: np.ndarray
) -> Callable[[], Tensor] | None:
    """ProtoPDebug's penalty: how strongly the kept concepts fire on the marked ones' examples."""
    best = shown.best()[marked]
    rows = best.ravel()
    concepts = np.repeat(np.flatnonzero(marked), best.shape[1])
    fired = np.flatnonzero(shown.activations[rows, concepts] > 0)
    kept = torch.as_tensor(~marked, device=model.head.weight.device)

    def penalty() -> Tensor:
        drawn = fired[torch.randint(len(fired), (_FORGOTTEN_PER_STEP,)).numpy()]
        places = torch.as_tensor(shown.places[rows[drawn], concepts[drawn]], device=kept.device)
        activations = model.activations_at(model.batch(bank, rows[drawn]), places.long())
        return _FORGETTING * (activations * kept).amax(1).mean()

    return penalty if len(fired) else None
