"""What experiments showed, as plain data that JSON can hold."""

from __future__ import annotations

import base64
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class ShownPicture:
    """A small JPEG from an experiment, with the model's answer for it."""

    caption: str
    answer: str
    jpeg_base64: str

    @property
    def jpeg(self) -> bytes:
        return base64.b64decode(self.jpeg_base64)


@dataclass(frozen=True)
class Experiment:
    """One comparison of a model's answers."""

    kind: str
    """``add``, ``remove``, or the name of a standard edit. ``exceptions`` is only observed."""
    images: int
    effect: float
    """The share of answers that follow the concept, beyond its control, with a 95% interval."""
    low: float
    high: float
    sentence: str
    right_as_usual: float = 0.0
    """The share right of the controls, or of the usual images."""
    right_against: float = 0.0
    """The share right of the edited images, or of the exceptions."""


@dataclass(frozen=True)
class Verdict:
    """Whether a model's answers depend on a concept."""

    concept: str
    uses: str
    """``yes``, ``no`` or ``unknown``."""
    evidence: str
    effect: float | None = None
    """The share of answers that the concept changes; None if no experiment could be made."""
    experiments: list[Experiment] = field(default_factory=list)
    pairs: list[list[ShownPicture]] = field(default_factory=list)
    """Pictures to show side by side: a control and an edit, or a usual image and an exception."""
    tested: str | None = None
    """A hash of the concept's definition and of the model; None where that was not recorded."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        experiments = [Experiment(**one) for one in values["experiments"]]
        pairs = [[ShownPicture(**picture) for picture in pair] for pair in values["pairs"]]
        return replace(cls(**values), experiments=experiments, pairs=pairs)


@dataclass(frozen=True)
class Check:
    """The same experiments before and after a fix, on images that it did not train on."""

    concept: str
    outcome: str
    """``removed``, ``reduced``, ``not removed`` or ``cannot tell``."""
    evidence: str
    before: Verdict | None = None
    """None where the concept could not be tested."""
    after: Verdict | None = None
    """None unless the model used the concept before."""
    caveat: str = ""
    """What keeps the outcome below what the edits alone would say. It ends the ``evidence``."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        before = Verdict.from_json(values["before"]) if values["before"] else None
        after = Verdict.from_json(values["after"]) if values["after"] else None
        return replace(cls(**values), before=before, after=after)
