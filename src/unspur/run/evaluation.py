"""``evaluate``: score a run before and after its fix."""

from __future__ import annotations

import html
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unspur.concepts.presence import fit_grouping
from unspur.errors import InputError
from unspur.metrics import Scores, score
from unspur.progress import log
from unspur.run import scoring
from unspur.run.folder import write_json

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.rows import Rows

_RECORD = "evaluation.json"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores before and after the fix. ``after`` is None if there is no fix yet."""

    before: Scores
    after: Scores | None
    groups_from: str
    """``column`` (ground truth), ``estimate`` (from the marked concepts) or ``classes``."""
    shared_with_training: int
    classes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "before": self.before.to_dict(),
            "after": self.after and self.after.to_dict(),
            "groups_from": self.groups_from,
            "groups_estimated": self.groups_from == "estimate",
            "shared_with_training": self.shared_with_training,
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
        return note


def evaluate(run: Run, rows: Rows) -> Evaluation:
    fix, y = run.current_fix(), rows.y
    before = run.probabilities(rows, None)
    after = None if fix is None else run.probabilities(rows, fix)
    groups, groups_from = _groups(run, rows)
    units = rows.units if run.settings["unit"] in rows.data.columns else None
    how: dict[str, Any] = {"classes": run.classes, "groups": groups, "units": units}
    return Evaluation(
        score(y, before, **how),
        None if fix is None or after is None else score(y, after, threshold=fix.threshold, **how),
        groups_from,
        int(np.isin(rows.keys, run.part("rows")["keys"].view("S32"))[rows.keys != b""].sum()),
        run.classes,
    )


def estimated_groups(run: Run, rows: Rows) -> np.ndarray | None:
    """(n,) names of the groups that the marked concepts put the rows in; None with no marks."""
    marked = scoring.marked(run, run.marks_in_force())
    if not len(marked):
        return None
    return fit_grouping(marked)(scoring.scores(run, marked.names, rows))


def warn_of_leaks(run: Run, rows: Rows, result: Evaluation) -> None:
    if result.shared_with_training:
        log.warning(
            "%d of these %d images are also training images, so the figures are too high.",
            *(result.shared_with_training, len(rows)),
        )
    if (unit := run.settings["unit"]) in rows.data.columns:
        shared = set(rows.data.columns[unit]) & set(run.part("rows")["columns"][unit]) - {""}
        if shared:
            log.warning("%d values of %r are also in the training data.", len(shared), unit)
    elif unit:
        log.warning("This data has no column %r, so its images count as independent.", unit)


def record(run: Run, result: Evaluation) -> None:
    """Keep the figures, and none of the rows, for the model card."""
    if result.after is not None:
        with suppress(OSError):  # a read-only run can still be evaluated
            write_json(run.path / _RECORD, result.to_dict() | {"fix": run.folder.version("fix")})


def recorded(run: Run) -> dict[str, Any] | None:
    """The last evaluation of the current fix, as `Evaluation.to_dict` gave it."""
    file = run.path / _RECORD
    found = json.loads(file.read_bytes()) if file.exists() else None
    return found if found and found["fix"] == run.folder.version("fix") else None


def _groups(run: Run, rows: Rows) -> tuple[np.ndarray | None, str]:
    for name in rows.data.columns:
        if name.casefold() == "group":
            return rows.data.columns[name].to_numpy(), "column"
    try:
        groups = estimated_groups(run, rows)
    except InputError as error:
        log.warning("Groups cannot be estimated here. %s", error)
        groups = None
    return groups, "classes" if groups is None else "estimate"
