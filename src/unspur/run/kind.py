"""What a kind of model gives the loop. ``blackbox`` and ``bottlenecks`` each provide this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from unspur.run.folder import Part
from unspur.run.marks import Mark

if TYPE_CHECKING:
    import pandas as pd

    from unspur.run.core import Run
    from unspur.run.rows import Rows


@dataclass(frozen=True)
class Request:
    """What the user asked of ``fix``."""

    method: str
    marks: list[Mark]
    """Shortcuts, and any class for which one of them is accepted."""
    val: Rows | None = None
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    """The method's own options, such as ``ensemble`` or ``epochs``; only those that were given."""


@dataclass(frozen=True, repr=False)
class Fix:
    """A fitted repair, with an account of it in plain words."""

    method: str
    reasons: list[str]
    """What was chosen, and why."""
    caveats: list[str] = field(default_factory=list)
    """What the fit cannot know."""
    state: Part = field(default_factory=dict)
    """The kind's own arrays, tables and JSON values."""
    parts: dict[str, Part] = field(default_factory=dict)
    """Other parts of the run to replace in the same commit, such as ``findings``."""
    # Run.fix fills in the rest.
    marks: list[Mark] = field(default_factory=list)
    threshold: float | None = None
    stamp: str = ""

    def __repr__(self) -> str:
        caveats = [f"Note: {caveat}" for caveat in self.caveats]
        return "\n".join([f"Repaired with {self.method}.", *self.reasons, *caveats])

    def to_part(self) -> Part:
        about = {name: getattr(self, name) for name in ("method", "reasons", "caveats")}
        about |= {"marks": [mark.to_json() for mark in self.marks]}
        return {**self.state, "fix": about | {"threshold": self.threshold, "stamp": self.stamp}}

    @classmethod
    def from_part(cls, part: Part) -> Fix:
        state = dict(part)
        about = dict(state.pop("fix"))
        about["marks"] = [Mark.from_json(entry) for entry in about["marks"]]
        return cls(**about, state=state)


class Kind(Protocol):
    """A module with these functions. It keeps what it needs with ``run.folder.commit``."""

    def fit(self, run: Run, request: Request) -> Fix:
        """Fit a repair on ``run.training``, which is complete. Refuse an unknown method."""

    def logits(self, run: Run, rows: Rows, fix: Fix | None) -> np.ndarray:
        """(n, k), repaired by ``fix`` if given. A NaN row is unreadable, or an abstention."""

    def explain(self, run: Run, row: Rows, fix: Fix | None) -> pd.DataFrame:
        """Why one image got its prediction: ``concept, contribution``, and perhaps more."""
