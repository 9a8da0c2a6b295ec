"""The one before-and-after comparison, for ``evaluate``, the page and the model card."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from unspur.classifiers.base import Classifier
from unspur.concepts.catalog import Catalog
from unspur.concepts.presence import fit_grouping
from unspur.errors import InputError
from unspur.fixes import methods
from unspur.metrics import Scores, score
from unspur.progress import log
from unspur.rows import Rows
from unspur.store.marks_file import Mark
from unspur.store.records import Fix, StoredRows


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores before and after the fix. ``after`` is None if there is no fix yet."""

    before: Scores
    after: Scores | None
    groups_from: str
    """``column`` (ground truth), ``estimate`` (from the marked concepts) or ``classes``."""
    shared_with_training: int
    """How many of the images the model or its fix was fitted on."""
    shared_with_val: int
    """How many of those were given to ``fix --val``."""
    classes: list[str]
    decisions: list[np.ndarray] = field(default_factory=list)
    """Each row's class before and, with a fix, after; -1 for no answer."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "before": self.before.to_dict(),
            "after": self.after and self.after.to_dict(),
            "groups_from": self.groups_from,
            "groups_estimated": self.groups_from == "estimate",
            "shared_with_training": self.shared_with_training,
            "shared_with_val": self.shared_with_val,
        }

    @property
    def table(self) -> pd.DataFrame:
        """A row for each figure: ``measure, n``, then each stage's value, low and high."""
        stages = {"before": self.before} | ({"after": self.after} if self.after else {})
        tables = [
            pd.DataFrame(
                self._figures(scores), columns=["measure", "n", s, f"{s}_low", f"{s}_high"]
            ).iloc[:, 0 if s == "before" else 2 :]
            for s, scores in stages.items()
        ]
        return pd.concat(tables, axis=1)

    def __repr__(self) -> str:
        shown = self._shown().set_index("measure").rename_axis(None)
        return f"{shown.to_string()}\n{self._footnote()}"

    def _repr_html_(self) -> str:
        return f"{self._shown().to_html(index=False)}<p>{html.escape(self._footnote())}</p>"

    def _figures(self, s: Scores) -> list[tuple[Any, ...]]:
        cell = "class" if self.groups_from == "classes" else "group"
        cell = f"estimated {cell}" if self.groups_from == "estimate" else cell
        rows: list[tuple[Any, ...]] = [
            ("accuracy", s.n, s.accuracy, *s.accuracy_interval),
            (f"mean {cell}", s.n, s.mean_group, *s.mean_group_interval),
            (f"worst {cell}", s.n, s.worst_group, *s.worst_group_interval),
            *((f"class {name}", *rest) for name, *rest in s.classes.to_numpy()),
        ]
        if self.groups_from != "classes":
            rows += [(f"{name} / {group}", *rest) for name, group, *rest in s.groups.to_numpy()]
        if s.diagnostics is not None:
            by_group = s.diagnostics.to_numpy().tolist() if self.groups_from != "classes" else []
            for group, n, *values in [["", s.n, s.sensitivity, s.specificity, s.auroc], *by_group]:
                for name, value in zip(
                    ("sensitivity", "specificity", "AUROC"), values, strict=True
                ):
                    rows.append((f"{name} / {group}" if group else name, n, value, np.nan, np.nan))
        return rows

    def _shown(self) -> pd.DataFrame:
        table = self.table
        shown = table[["measure", "n"]].copy()
        for stage in ("before", "after")[: 1 + (self.after is not None)]:
            values = 100 * table[[stage, f"{stage}_low", f"{stage}_high"]].to_numpy(float)
            shown[stage] = [
                ("" if np.isnan(value) else f"{value:.1f}")
                + ("" if np.isnan(low) else f" ({low:.1f}-{high:.1f})").ljust(14)
                for value, low, high in values
            ]
        return shown

    def _footnote(self) -> str:
        note = "Percent, with 95% intervals."
        if self.before.diagnostics is not None:
            note += f" Sensitivity is for {self.classes[1]!r}."
        if self.groups_from == "estimate":
            note += " Groups are estimates from the marked concepts, not ground truth."
        return " ".join(filter(None, [note, overlap_in_words(self.to_dict())]))


def compare(rows: Rows, original: Classifier, fix: Fix | None, catalog: Catalog) -> Evaluation:
    """Estimated groups follow the fix's own marks, or with no fix the marks in force."""
    classifiers = [original, *([methods.load(fix, original)] if fix else [])]
    probabilities = [classifier.probabilities(rows) for classifier in classifiers]
    groups, groups_from = _groups(rows, fix.marks if fix else catalog.marks_in_force(), catalog)
    classes, units = rows.context.classes, rows.units if rows.has_units else None
    stages = list(zip(classifiers, probabilities, strict=True))
    scores = [
        score(rows.y, p, classes, groups=groups, units=units, threshold=classifier.threshold)
        for classifier, p in stages
    ]
    in_val = int(np.isin(rows.keys, fix.val_keys).sum()) if fix else 0
    return Evaluation(
        before=scores[0],
        after=scores[1] if fix else None,
        groups_from=groups_from,
        shared_with_training=int(original.training.contains(rows).sum()) + in_val,
        shared_with_val=in_val,
        classes=classes,
        decisions=[classifier.decide(p) for classifier, p in stages],
    )


def overlap_in_words(figures: dict[str, Any]) -> str | None:
    """What to say of an `Evaluation.to_dict` whose images were also fitted on."""
    in_val = figures.get("shared_with_val", 0)
    counts = {
        "are also training images": figures["shared_with_training"] - in_val,
        "were given to `unspur fix --val`": in_val,
    }
    n = figures["before"]["n"]
    said = [f"{count:,} of these {n:,} images {what}" for what, count in counts.items() if count]
    return f"{', and '.join(said)}, so the figures are too high." if said else None


def leaks(result: Evaluation, rows: Rows) -> list[str]:
    """Ways in which ``rows`` are not independent of the training data, or of each other."""
    said = list(filter(None, [overlap_in_words(result.to_dict())]))
    unit = rows.context.settings.unit
    if rows.has_units:
        in_training = rows.context.store.read(StoredRows).columns[unit]
        if shared := set(rows.data.columns[unit]) & set(in_training) - {""}:
            said.append(f"{len(shared)} values of {unit!r} are also in the training data.")
    elif unit:
        said.append(f"This data has no column {unit!r}, so its images count as independent.")
    return said


def _groups(rows: Rows, marks: Sequence[Mark], catalog: Catalog) -> tuple[np.ndarray | None, str]:
    """The training data's own ``group`` column is never read."""
    for name in rows.data.columns if rows.training_index is None else ():
        if name.casefold() == "group":
            return rows.data.columns[name].to_numpy(), "column"
    try:
        if len(marked := catalog.marked(marks, catalog.sources.training_rows())):
            return fit_grouping(marked)(catalog.scores(marked.names, rows)), "estimate"
    except InputError as error:
        log.warning("Groups cannot be estimated here. %s", error)
    return None, "classes"
