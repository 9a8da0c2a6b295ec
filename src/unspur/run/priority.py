"""One order of review over all the findings of a run."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def in_order(findings: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """The rows in ``order`` (n,), with that as their ``priority``."""
    ordered = findings.iloc[order].reset_index(drop=True)
    return ordered.assign(priority=np.arange(1, len(ordered) + 1))


def by_rank(findings: pd.DataFrame) -> pd.DataFrame:
    """For findings that are only ranked inside each class: the flagged first, by rank."""
    size = findings["strength"].abs().to_numpy(float)
    is_absence = (findings["strength"] < 0).to_numpy()
    rank = findings["rank"].to_numpy(int)
    order = np.lexsort((-size, is_absence, rank, ~findings["flagged"].to_numpy(bool)))
    return findings.assign(priority=order.argsort() + 1)
