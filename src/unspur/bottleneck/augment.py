"""CBDebug's augmentation: give each input marked concepts that belong to other classes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unspur.bottleneck.model import Bottleneck, Inputs, Reading

_WEAKEST_DONOR = 0.5


@dataclass(frozen=True)
class Pastes:
    """What goes into which input. Inputs that are not listed stay as they are."""

    rows: np.ndarray
    """(r,) the inputs that change, in increasing order."""
    donors: np.ndarray
    """(r, j) rows of the concept bank."""
    places: np.ndarray
    """(r, j) where each donor shows its concept."""
    targets: np.ndarray
    """(r, j, 2) where it goes: fractions down and across."""


def plan_pastes(
    y: np.ndarray,
    strength: np.ndarray,
    bank: Reading,
    *,
    count: int,
    chance: np.ndarray | float = 1.0,
    seed: int = 0,
) -> Pastes:
    """Draw ``count`` concepts for each input, and for each concept one of its best examples.

    ``strength`` (k, m) says how strongly each marked concept speaks for each class; an input draws
    in proportion to the strengths of the classes it is not in. ``chance`` (n,) is the probability
    that an input is augmented at all.
    """
    rng = np.random.default_rng(seed)
    best = bank.best()
    levels = np.take_along_axis(bank.activations.T, best, axis=1)
    usable = ((levels > 0) & (levels >= _WEAKEST_DONOR * levels[:, :1])).sum(1)
    foreign = (strength.sum(0) - strength).clip(0)
    foreign[:, usable == 0] = 0
    can_be_given_one = (foreign.sum(1) > 0)[y]
    rows = np.flatnonzero(can_be_given_one & (rng.random(len(y)) < chance))
    concepts = np.empty((len(rows), count), int)
    for label in np.unique(y[rows]):
        own = y[rows] == label
        odds = foreign[label].astype(np.float64)
        concepts[own] = rng.choice(len(odds), (own.sum(), count), p=odds / odds.sum())
    donors = best[concepts, rng.integers(usable[concepts])]
    targets = rng.random((len(rows), count, 2))
    return Pastes(rows, donors, bank.places[donors, concepts].astype(int), targets)


def pasted(model: Bottleneck, inputs: Inputs, bank: Inputs, pastes: Pastes) -> Inputs:
    """``inputs`` after ``model.paste``. An array is pasted once, the rest a batch at a time."""
    lazy = _Pasted(model, inputs, bank, pastes)
    if not isinstance(inputs, np.ndarray) or inputs.dtype.kind != "f":
        return lazy
    made = inputs.copy()
    for start in range(0, len(pastes.rows), model.batch_size):
        rows = pastes.rows[start : start + model.batch_size]
        made[rows] = lazy[rows].cpu().numpy()
    return made


@dataclass(frozen=True)
class _Pasted:
    model: Bottleneck
    inputs: Inputs
    bank: Inputs
    pastes: Pastes

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        x = self.model.batch(self.inputs, rows).clone()
        changed = np.isin(rows, self.pastes.rows)
        if changed.any():
            at = np.searchsorted(self.pastes.rows, rows[changed])
            distinct, which = np.unique(self.pastes.donors[at].ravel(), return_inverse=True)
            donors = self.model.batch(self.bank, distinct)[which].unflatten(0, (len(at), -1))
            places = torch.as_tensor(self.pastes.places[at], device=x.device)
            targets = torch.as_tensor(self.pastes.targets[at], device=x.device)
            into = torch.as_tensor(changed, device=x.device)
            x[into] = self.model.paste(x[into], donors, places, targets)
        return x
