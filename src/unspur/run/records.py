"""What a run stores. Field names are those on disk, so a new field needs a default."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from unspur.data.reading import Reading
from unspur.run.experiment_records import Check, Experiment, Verdict
from unspur.run.folder import Part
from unspur.run.marks_file import Mark
from unspur.run.priority import by_rank

if TYPE_CHECKING:
    import pandas as pd


UNCHANGED = {"steps": 0.0}
"""The `Fix.extent` of a method that found nothing to do."""


def _known_fields(cls: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {known.name: values[known.name] for known in fields(cls) if known.name in values}


def _with_prefix(prefix: str, values: Part) -> Part:
    return {prefix + name: value for name, value in values.items()}


def _under_prefix(prefix: str, part: Part) -> Part:
    """Undo `_with_prefix`, for the values that have that prefix."""
    names = [name for name in part if name.startswith(prefix)]
    return {name.removeprefix(prefix): part[name] for name in names}


class RunKind(StrEnum):
    """What a run audits. The values are those of ``run.json`` and of `Run.kind`."""

    TABLE = "table"
    """The user's model, known only by a table of its outputs."""
    MODEL = "model"
    NO_MODEL = "probe"
    """The data alone. A linear classifier on the embeddings stands in for a model."""
    PROTOTYPES = "prototypes"
    CONCEPTS = "concepts"


@dataclass(frozen=True)
class DataLocation:
    """Where the training data was, and how its table was read."""

    source: str | None
    root: str
    root_from_run: str
    embeddings_given: bool
    path_column: str | None
    label_column: str | None
    options: dict[str, Any] = field(default_factory=dict)
    """The rest of the `Reading`."""

    def reading(self, root: Path) -> Reading:
        """How to read the training data, which is now in ``root``."""
        names = {"path_column": self.path_column, "label_column": self.label_column}
        return Reading.from_json(names | self.options, root)


@dataclass(frozen=True)
class Settings:
    """``run.json``: what ``find`` or ``train`` was given."""

    kind: str
    """A `RunKind`."""
    classes: list[str]
    class_words: list[str | None]
    encoder: dict[str, str]
    """An `EncoderSpec`."""
    background: str
    data: DataLocation
    unit: str | None = None
    tiles: bool = False
    vocabulary: list[str] | None = None
    """None for the default one."""
    predictions: str | None = None
    """The file that the training outputs came from."""
    model: dict[str, Any] | None = None
    """`Model.record`."""
    output_scale: dict[str, Any] | None = None
    """An `OutputScale`: whether the model gives logits or probabilities."""
    output_layout: dict[str, Any] = field(default_factory=dict)
    """An `OutputLayout`: the order of unnamed outputs, and how a target's are read."""
    pixel_scale: dict[str, Any] | None = None
    """A `PixelScale`. With None, the range of each deep image is guessed from that image."""
    backbone: dict[str, Any] | None = None
    """For prototypes: its ``name`` and ``revision``, and whether it is ``trained``."""
    made_at: str | None = None
    """Where the run folder was made, by which the files that move with it are found again."""

    @property
    def is_bottleneck(self) -> bool:
        return self.kind in (RunKind.PROTOTYPES, RunKind.CONCEPTS)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        location = DataLocation(**_known_fields(DataLocation, values["data"]))
        return cls(**_known_fields(cls, {**values, "data": location}))


@dataclass(frozen=True, eq=False)
class Record:
    """One part of the run. Its fields are arrays, DataFrames, or values that JSON can hold."""

    PART: ClassVar[str]

    def to_part(self) -> Part:
        return dict(vars(self))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(**_known_fields(cls, part))


@dataclass(frozen=True, eq=False)
class ReferenceVectors(Record):
    PART = "words"

    background: np.ndarray
    """(d,) the word that Holmex's methods subtract from every phrase."""
    classes: np.ndarray
    """(k, d) the classes' names; (0, d) unless every class has words."""
    centre: np.ndarray
    """(d,) the mean of the default vocabulary. Phrases are scored against it."""


@dataclass(frozen=True, eq=False)
class StoredRows(Record):
    """All n training rows, and what was computed for the m that were read and readable."""

    PART = "rows"

    table: pd.DataFrame
    """``path`` and ``file``, as bytes."""
    columns: pd.DataFrame
    y: np.ndarray
    keys: np.ndarray
    """(n, 32) bytes of each content hash."""
    used: np.ndarray
    """(m,) row numbers."""
    embeddings: np.ndarray
    measurements: np.ndarray | None
    tiles: np.ndarray | None
    logits: np.ndarray | None
    """(n, k) from a table of outputs, or (m, k) from a model."""

    @property
    def hashes(self) -> np.ndarray:
        """(n,) as `Rows.keys`."""
        return self.keys.view("S32").ravel()


@dataclass(frozen=True, eq=False)
class ValidationRows(StoredRows):
    """The held-out images that ``find`` was given."""

    PART = "val"


@dataclass(frozen=True, eq=False)
class Summary(Record):
    """What can be asked of the training rows without loading them."""

    PART = "summary"

    total: int
    read: int
    counts: list[int]
    stamp: str
    """A hash of the images, labels, columns, encoder, and the model's weights or table."""
    inputs: str | None = None
    """A hash of the vocabulary, supplied embeddings, and the outputs of Python code."""


@dataclass(frozen=True, eq=False)
class Findings(Record):
    PART = "findings"

    table: pd.DataFrame
    conclusions: list[str] = field(default_factory=list)
    """Paragraphs about the data as a whole."""
    flagged_by_data: list[str] | None = None
    """The concepts that were flagged before the model had a say; None if that was not recorded."""

    @classmethod
    def from_part(cls, part: Part) -> Self:
        """A table that lacks verdicts or priorities gets those that it supports."""
        table = part["table"]
        if "uses" not in table and "weight" in table:
            uses = np.where(table["weight"], "yes", "no")
            table = table.assign(uses=uses, evidence=table.summary)
        elif "uses" not in table:
            evidence = "This run holds no verdicts. Run `unspur find` again for them."
            table = table.assign(uses="unknown", evidence=evidence, name="")
        if "priority" not in table:
            table = by_rank(table).assign(cost=np.nan, cost_evidence="")
        return super().from_part(part | {"table": table})


@dataclass(frozen=True, eq=False)
class Experiments(Record):
    """What ``find`` and ``probe`` have shown of the unrepaired model."""

    PART = "experiments"

    verdicts: dict[str, Verdict]
    standard: list[Experiment]

    def written_into(self, findings: pd.DataFrame) -> pd.DataFrame:
        """A findings table with these verdicts."""
        table = findings.copy()
        for name, verdict in self.verdicts.items():
            rows = table.concept.str.casefold() == name.casefold()
            if "weight" in table and verdict.uses == "unknown":
                continue  # a bottleneck's weights say what it uses
            table.loc[rows, ["uses", "evidence"]] = verdict.uses, verdict.evidence
        return table

    def to_part(self) -> Part:
        verdicts = [verdict.to_json() for verdict in self.verdicts.values()]
        return {"verdicts": verdicts, "standard": [asdict(one) for one in self.standard]}

    @classmethod
    def from_part(cls, part: Part) -> Self:
        verdicts = {one["concept"]: Verdict.from_json(one) for one in part["verdicts"]}
        return cls(verdicts, [Experiment(**one) for one in part["standard"]])


@dataclass(frozen=True, eq=False)
class VocabularySample(Record):
    """Some training images, on which a phrase is tried when it is marked."""

    PART = "sight"

    images: np.ndarray
    """(m, d) embeddings."""


@dataclass(frozen=True, eq=False)
class LinearWeights(Record):
    """A `LinearRepair`. As a part of the run, it is the stand-in of a run with no model."""

    PART = "probe"

    weight: np.ndarray
    bias: np.ndarray
    keep: np.ndarray


@dataclass(frozen=True, eq=False)
class BottleneckState(Record):
    """A bottleneck's weights, and enough about its m concepts to show and mark them."""

    PART = "trained"
    _PREFIX = "model/"

    weights: dict[str, np.ndarray]
    names: list[str]
    """The phrases, or the names that the encoder suggests for prototypes."""
    gap: np.ndarray
    """(k, m) a concept's mean in a class, less its mean in the other classes."""
    abstained: int
    trained: str | None = None
    """In a fix: the version of the trained model that it started from."""
    effective_size: float | None = None
    # For prototypes only.
    name_match: Any = None
    """(m,) how well the suggested name fits."""
    meanings: Any = None
    """(m, d) in the encoder's text space."""
    activations: Any = None
    """(n, m) on the training rows."""
    places: Any = None
    """(n, m) the cell of the ``grid`` where each fires most."""
    grid: int = 0

    def to_part(self) -> Part:
        part = {name: value for name, value in vars(self).items() if value is not None}
        weights = part.pop("weights")
        return part | _with_prefix(self._PREFIX, weights)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(weights=_under_prefix(cls._PREFIX, part), **_known_fields(cls, part))


@dataclass(frozen=True, eq=False, repr=False)
class Fix(Record):
    """A fitted repair, with an account of it in plain words."""

    PART = "fix"
    _VAL_KEYS = "fix/val_keys"
    _VAL = "fix/val/"

    method: str
    reasons: list[str]
    """What was chosen, and why."""
    caveats: list[str] = field(default_factory=list)
    """What the fit cannot know."""
    state: Part = field(default_factory=dict)
    """The method's own arrays, tables and JSON values."""
    checks: list[Check] = field(default_factory=list)
    """For each marked concept, whether experiments show it to be gone."""
    extent: dict[str, float] = field(default_factory=dict)
    """How far the marks took the method, such as its steps. The control goes as far."""
    reserved: list[str] = field(default_factory=list)
    """Content hashes of the training and ``--val`` images that were kept from it, to judge it."""
    summary: list[str] = field(default_factory=list)
    """What changed, who gained, who lost, and what is unknown. Not every fix has one."""
    cross_validated: dict[bytes, int] = field(default_factory=dict)
    """By content hash, a class for each training image, from a fit of the repair's teacher that did
    not see that image. It is for the judge, and is not stored."""
    # `unspur.methods.fit` fills in the rest.
    marks: list[Mark] = field(default_factory=list)
    threshold: float | None = None
    stamp: str = ""
    """`Summary.stamp`, and the version of a trained bottleneck."""
    inputs: str | None = None
    """`Summary.inputs`."""
    definitions: dict[str, str] = field(default_factory=dict)
    """`Concept.definition` of the marked concepts that have one."""
    val_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, "S32"))
    """Content hashes of the ``--val`` rows that it was fitted on."""
    # What fitting it again with no marks takes: see `unspur.evaluate.controls`.
    seed: int = 0
    options: dict[str, Any] | None = None
    """The method's own options; None if they were not recorded."""
    val: Part = field(default_factory=dict)
    """The ``files`` of the ``--val`` rows, and some of their `Rows` attributes."""

    def __repr__(self) -> str:
        caveats = [f"Note: {caveat}" for caveat in self.caveats]
        if self.summary:
            return "\n".join([*self.summary, *caveats])
        checks = [f"{check.concept}: {check.outcome}. {check.evidence}" for check in self.checks]
        done = "Not changed." if self.method == "none" else f"Repaired with {self.method}."
        return "\n".join([done, *self.reasons, *checks, *caveats])

    def to_part(self) -> Part:
        about = {**vars(self)}
        about["marks"] = [mark.to_json() for mark in self.marks]
        about["checks"] = [check.to_json() for check in self.checks]
        del about["cross_validated"]
        state = about.pop("state")
        val = _with_prefix(self._VAL, about.pop("val"))
        val_keys = about.pop("val_keys").view(np.uint8)
        return {**state, **val, "fix": about, self._VAL_KEYS: val_keys}

    @classmethod
    def from_part(cls, part: Part) -> Self:
        state = {name: value for name, value in part.items() if not name.startswith(cls._VAL)}
        about = _known_fields(cls, state.pop("fix"))
        about["marks"] = [Mark.from_json(entry) for entry in about["marks"]]
        about["checks"] = [Check.from_json(entry) for entry in about.get("checks", ())]
        if cls._VAL_KEYS in state:
            about["val_keys"] = state.pop(cls._VAL_KEYS).view("S32")
        about["val"] = _under_prefix(cls._VAL, part)
        return cls(**about, state=state)


@dataclass(frozen=True, eq=False, repr=False)
class Control(Fix):
    """A repair fitted with no marks. Its ``stamp`` is a hash of all that it was fitted from."""

    PART = "control"
