"""The default repair."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unspur.concepts.marked import Marked
from unspur.repair.linear import LinearRepair, fit_softmax
from unspur.repair.offset import shortcut_offset


@dataclass(frozen=True)
class Chosen:
    repair: LinearRepair
    reasons: list[str]
    caveats: list[str]


def fit_probe(z: np.ndarray, y: np.ndarray) -> LinearRepair:
    return LinearRepair(*fit_softmax(z, y, int(y.max()) + 1, l2=1e-4))


def fit_auto(z: np.ndarray, y: np.ndarray, marked: Marked, **rest: Any) -> Chosen:
    k = int(y.max()) + 1
    offset = shortcut_offset(marked.scores, y, k) if len(marked) else None
    repair = LinearRepair(*fit_softmax(z, y, k, l2=1e-3, offset=offset))
    return Chosen(repair, ["Fitted a probe that has no use for the marked concepts."], [])
