"""The result of ``evaluate``, as JSON, a table and text."""

import html
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from unspur.evaluate import wording
from unspur.metrics.accuracy import Scores
from unspur.metrics.paired import Difference

_MOST_CLASSES_IN_MATRIX = 12
_CELL_NAMES = {"classes": "class", "column": "group", "estimate": "estimated group"}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores before and after the fix. With no fix yet, only ``before`` has any."""

    before: Scores
    after: Scores | None
    control: Scores | None
    """The same repair with no marks. None if it cannot be fitted: see ``no_control``."""
    zero_shot: Scores | None
    """The encoder and the class names alone, where the encoder takes part in the repair."""
    groups_from: str
    """``column`` (ground truth), ``estimate`` (from the marked concepts) or ``classes``."""
    classes: list[str]
    decisions: list[np.ndarray]
    """Each row's class before and, with a fix, after; -1 for no answer."""
    unreadable: int
    shared_with_training: int
    """How many of the images the model or its fix was fitted on."""
    shared_with_val: int
    """How many of those were given to ``fix --val``."""
    unit: str | None
    shared_units: int | None
    """How many values of the ``unit`` column are in the training data; None with no such column."""
    marks_helped: str = "unknown"
    """``yes``, ``no`` or ``unknown``."""
    marks_effect: Difference | None = None
    """Mean group accuracy after the fix, less the control's, on images that were not fitted on."""
    no_control: str = ""
    auroc_gain: Difference | None = None
    """For two classes: after, less before."""
    matched_sensitivity: dict[str, float] = field(default_factory=dict)
    """For two classes: each stage's sensitivity at the specificity of ``before``."""
    gains: dict[str, Any] | None = None
    """After, less before, with paired intervals: for ``mean_group``, and for each of ``groups``.

    ``changed`` counts the answers that differ.
    """
    scored_fix: dict[str, Any] | None = None
    """The fix of ``after``: its ``method``, its ``hash``, and the concepts of its ``marks``."""
    by: str | None = None
    by_value: dict[str, dict[str, Scores]] = field(default_factory=dict)
    """For each value of the column ``by``, the scores of each stage. An empty cell is ``""``."""
    name: str = ""
    origin: str = ""
    """Hashes by which the data is known again, separated by spaces."""

    @property
    def stages(self) -> dict[str, Scores]:
        every = {key: getattr(self, key) for key in wording.STAGES}
        return {key: scores for key, scores in every.items() if scores}

    def to_dict(self) -> dict[str, Any]:
        figures = {
            name: value.to_dict() if isinstance(value, Scores) else value
            for name, value in vars(self).items()
            if name not in ("classes", "decisions")
        }
        figures |= {name: asdict(v) for name, v in figures.items() if isinstance(v, Difference)}
        figures["by_value"] = {
            value: {stage: scores.to_dict() for stage, scores in stages.items()}
            for value, stages in self.by_value.items()
        }
        figures["groups_estimated"] = self.groups_from == "estimate"
        return figures | {"conclusions": wording.conclusions(figures)}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each figure: ``measure, n``, then each stage's value, low and high."""
        tables = [
            pd.DataFrame(
                self._figures(s) + self._figures_by_value(s),
                columns=["measure", "n", s, f"{s}_low", f"{s}_high"],
            )
            for s in self.stages
        ]
        return pd.concat([tables[0], *(table.iloc[:, 2:] for table in tables[1:])], axis=1)

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts by true class (rows) and answer (columns), before and after the fix."""
        matrices = {}
        for stage in list(self.stages)[:2]:
            counts = self.stages[stage].confusion.pivot(
                index="class", columns="predicted", values="n"
            )
            answers = [*self.classes, ""] if "" in counts else self.classes
            matrices[stage] = counts.reindex(columns=answers).rename(columns={"": "(none)"})
        return pd.concat(matrices, axis=1).fillna(0).astype(int).rename_axis(columns=[None, "said"])

    def __repr__(self) -> str:
        shown = self._shown().set_index("measure").rename_axis(None)
        title, confusion = self._confusion_shown()
        notes = "\n".join(textwrap.fill(note, 100) for note in self._notes())
        return f"{shown.to_string()}\n\n{title}\n{confusion.to_string()}\n\n{notes}"

    def _repr_html_(self) -> str:
        title, confusion = self._confusion_shown()
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return f"{self._shown().to_html(index=False)}<p>{title}</p>{confusion.to_html()}{notes}"

    def _figures(self, stage: str) -> list[tuple[Any, ...]]:
        s = self.stages[stage]
        no_interval = (np.nan, np.nan)
        cell = _CELL_NAMES[self.groups_from]
        rows: list[tuple[Any, ...]] = [
            ("accuracy", s.n, s.accuracy, *s.accuracy_interval),
            ("balanced accuracy", s.n, s.balanced_accuracy, *s.balanced_accuracy_interval),
            (f"mean {cell}", s.n, s.mean_group, *s.mean_group_interval),
            (f"worst {cell}", s.n, s.worst_group, *s.worst_group_interval),
            *((f"class {name}", *rest) for name, *rest, _ in s.classes.to_numpy()),
        ]
        if self.groups_from != "classes":
            for name, group, *rest, judged in s.groups.to_numpy():
                note = "" if judged else " (too few)"
                rows.append((f"{name} / {group or 'all'}{note}", *rest))
        if s.diagnostics is None:
            for name, n, value in s.classes[["class", "n", "auroc"]].to_numpy():
                rows.append((f"AUROC / {name}", n, value, *no_interval))
            return [*rows, ("AUROC, mean over classes", s.n, s.mean_auroc, *no_interval)]
        by_group = s.diagnostics.to_numpy().tolist() if self.groups_from == "column" else []
        for group, n, *values in [["", s.n, s.sensitivity, s.specificity, s.auroc], *by_group]:
            for name, value in zip(("sensitivity", "specificity", "AUROC"), values, strict=True):
                rows.append((f"{name} / {group}" if group else name, n, value, *no_interval))
        if self.matched_sensitivity:
            value = self.matched_sensitivity[stage]
            rows.append(("sensitivity, specificity matched", s.n, value, *no_interval))
        return rows

    def _figures_by_value(self, stage: str) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        no_interval = (np.nan, np.nan)
        for value, stages in self.by_value.items():
            s = stages[stage]
            figures: dict[str, tuple[Any, ...]] = {
                "accuracy": (s.accuracy, *s.accuracy_interval),
                "balanced accuracy": (s.balanced_accuracy, *s.balanced_accuracy_interval),
                "AUROC": (s.mean_auroc, *no_interval),
            }
            if s.diagnostics is not None:
                figures["sensitivity"] = (s.sensitivity, *no_interval)
                figures["specificity"] = (s.specificity, *no_interval)
            name = wording.value_name(self.by or "", value)
            rows += [(f"{name}: {measure}", s.n, *figure) for measure, figure in figures.items()]
        return rows

    def _shown(self) -> pd.DataFrame:
        """Controls are shown without intervals, to fit a terminal."""
        table = self.table
        shown = table[["measure", "n"]].copy()
        for stage in self.stages:
            values = 100 * table[[stage, f"{stage}_low", f"{stage}_high"]].to_numpy(float)
            points = ["" if np.isnan(value) else f"{value:.1f}" for value in values[:, 0]]
            if stage in ("before", "after"):
                ranges = ("" if np.isnan(a) else f" ({a:.1f}-{b:.1f})" for a, b in values[:, 1:])
                points = [point + r.ljust(14) for point, r in zip(points, ranges, strict=True)]
            shown[wording.STAGES[stage]] = points
        return shown

    def _confusion_shown(self) -> tuple[str, pd.DataFrame]:
        if len(self.classes) <= _MOST_CLASSES_IN_MATRIX:
            return "Confusion matrix", self.confusion
        pairs = (self.after or self.before).confusion
        wrong = pairs[pairs["class"] != pairs.predicted].nlargest(_MOST_CLASSES_IN_MATRIX, "n")
        return "The most common errors", wrong.set_index(["class", "predicted"])

    def _notes(self) -> list[str]:
        figures = self.to_dict()
        legend = "Percent, with 95% intervals."
        if self.before.diagnostics is not None:
            legend += f" Sensitivity is for {self.classes[1]!r}."
        legend += f" {wording.GROUPS_FROM[self.groups_from]}"
        scored = wording.scored_fix_in_words(figures)
        return [legend, scored, *wording.data_warnings(figures), *figures["conclusions"]]
