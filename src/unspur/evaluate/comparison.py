"""The one before-and-after comparison, for ``evaluate``, the page and the model card."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from unspur import methods
from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.errors import InputError
from unspur.evaluate import controls as fitted_controls
from unspur.evaluate.evaluation import Evaluation
from unspur.evaluate.groups import Groups, find_groups, rows_by_value
from unspur.evaluate.repair_hash import repair_hash
from unspur.evaluate.wording import lack_of_exceptions
from unspur.metrics.accuracy import SMALLEST_CELL, Scores, score
from unspur.metrics.paired import (
    NO_DIFFERENCE,
    SAME_PROBABILITY,
    Difference,
    auroc_gain,
    mean_difference,
    mean_group_gain,
)
from unspur.metrics.separation import sensitivity_at
from unspur.run.classifier import Classifier
from unspur.run.records import Fix, StoredRows
from unspur.run.rows import Rows

WORTHWHILE_GAIN = 0.02
"""The gain in mean group accuracy from which marks are said to have helped."""


def compare(
    rows: Rows,
    original: Classifier,
    fix: Fix | None,
    catalog: Catalog,
    *,
    controls: bool = False,
    by: str | None = None,
) -> Evaluation:
    """Estimated groups follow the fix's own marks, or with no fix the marks in force.

    ``controls`` adds the same repair with no marks, which may have to be fitted, and zero-shot.
    ``by`` names a column, each of whose values gets its own scores.
    """
    values = {} if by is None else rows_by_value(rows, by)
    y = rows.y
    classes = rows.context.classes
    stages = {"before": original}
    if fix:
        stages["after"] = methods.load(fix, original)
    chances = {stage: classifier.probabilities(rows) for stage, classifier in stages.items()}
    no_control = ""
    if fix and controls:
        try:
            stages["control"] = fitted_controls.without_marks(fix, original, catalog)
        except InputError as error:
            no_control = str(error)
        if zero_shot := fitted_controls.zero_shot(stages["after"], original, catalog):
            stages["zero_shot"] = zero_shot
        chances |= {s: c.probabilities(rows) for s, c in stages.items() if s not in chances}

    groups = find_groups(rows, fix.marks if fix else catalog.marks_in_force(), catalog)

    def scores_of(among: np.ndarray | slice) -> dict[str, Scores]:
        return {
            stage: score(
                y[among],
                chances[stage][among],
                classes,
                groups=None if groups.names is None else groups.names[among],
                units=rows.units[among] if rows.has_units else None,
                threshold=classifier.threshold,
                smallest_cell=SMALLEST_CELL,
            )
            for stage, classifier in stages.items()
        }

    scores = scores_of(slice(None))
    decisions = {stage: stages[stage].decide(p) for stage, p in chances.items()}
    result = Evaluation(
        before=scores["before"],
        after=scores.get("after"),
        control=scores.get("control"),
        zero_shot=scores.get("zero_shot"),
        groups_from=groups.source,
        classes=classes,
        decisions=[decisions[stage] for stage in ("before", "after") if stage in stages],
        unreadable=_unreadable(rows, stages, decisions),
        **overlap_with_training(rows, original, fix),
        no_control=no_control,
        scored_fix=_identity(fix) if fix else None,
        by=by,
        by_value={value: scores_of(among) for value, among in values.items()},
    )
    if fix:
        result = replace(result, gains=_gains(rows, groups, decisions))
    positive = y == 1
    if fix and len(classes) == 2 and 0 < positive.sum() < len(y):
        specificity = float(result.before.specificity or 0)
        result = replace(
            result,
            matched_sensitivity={
                stage: sensitivity_at(positive, p[:, 1], specificity)
                for stage, p in chances.items()
            },
            auroc_gain=auroc_gain(
                positive, chances["after"][:, 1], chances["before"][:, 1], rows.units
            ),
        )
    unseen = ~(_was_fitted_on(rows, original, fix) | _is_of_a_training_unit(rows))
    if fix and fix.marks and "control" in stages and unseen.any():
        right = (decisions["after"] == y)[unseen]
        baseline = (decisions["control"] == y)[unseen]
        effect = mean_group_gain(right, baseline, groups.cells(y, unseen), rows.units[unseen])
        same = np.allclose(
            chances["after"], chances["control"], atol=SAME_PROBABILITY, equal_nan=True
        )
        helped = "no" if same else _marks_helped(effect, groups, y, unseen)
        if helped == "no" and not same and lack_of_exceptions(result.to_dict()):
            helped = "unknown"
        if np.array_equal(decisions["after"], decisions["control"]):
            effect = NO_DIFFERENCE
        result = replace(result, marks_effect=effect, marks_helped=helped)
    return result


def overlap_with_training(rows: Rows, original: Classifier, fix: Fix | None) -> dict[str, Any]:
    """The fields of an `Evaluation` that say how far its images are new to the model."""
    return {
        "shared_with_training": int(_was_fitted_on(rows, original, fix).sum()),
        "shared_with_val": int(np.isin(rows.keys, fix.val_keys).sum()) if fix else 0,
        "shared_units": _shared_units(rows),
        "unit": rows.context.settings.unit,
    }


def named(result: Evaluation, rows: Rows, name: str | None) -> Evaluation:
    """With ``name``, by default that of its table or folder.

    Other data that has the name keeps its evaluation, and this one gets a longer name. Data is the
    same if it is in the same place or, where it has no place or is given a name, has the same rows.
    """
    source = rows.data.source
    origins = []
    if source:
        origins.append(digest(str(source)))
    if name or not source:
        origins.append(digest(np.sort(rows.keys).tobytes()))

    def is_of_other_data(figures: dict[str, Any]) -> bool:
        return set(origins).isdisjoint(figures.get("origin", "").split())

    taken = {one["name"] for one in rows.context.store.evaluations() if is_of_other_data(one)}
    base = name or (source.name if source else f"{len(rows):,} images")
    choices = [base]
    if source and not name:
        choices.append(Path(*source.parts[-2:]).as_posix())
    choices += [f"{base} ({number})" for number in range(2, len(taken) + 3)]
    free = next(choice for choice in choices if choice not in taken)
    return replace(result, name=free, origin=" ".join(origins))


def _identity(fix: Fix) -> dict[str, Any]:
    """`Evaluation.scored_fix`."""
    concepts = dict.fromkeys(mark.concept for mark in fix.marks if not mark.accepted)
    return {"method": fix.method, "hash": repair_hash(fix), "marks": list(concepts)}


def _gains(rows: Rows, groups: Groups, decisions: dict[str, np.ndarray]) -> dict[str, Any]:
    """`Evaluation.gains`. The groups are in the order of `Scores.groups`."""
    right = decisions["after"] == rows.y
    was_right = decisions["before"] == rows.y
    gain = right.astype(int) - was_right
    cells = groups.cells(rows.y, np.ones(len(rows), bool))
    members = (cells.rows[cells.cell == cell] for cell in range(len(cells.labels)))
    return {
        "changed": int((decisions["after"] != decisions["before"]).sum()),
        "mean_group": asdict(mean_group_gain(right, was_right, cells, rows.units)),
        "groups": [asdict(mean_difference(gain[at], rows.units[at])) for at in members],
    }


def _marks_helped(effect: Difference, groups: Groups, y: np.ndarray, unseen: np.ndarray) -> str:
    """Marks help on the exceptions, so "no" needs groups, all large enough to judge."""
    if effect.low > 0 and effect.value >= WORTHWHILE_GAIN:
        return "yes"
    cells = groups.cells(y, unseen)
    has_exceptions = np.bincount(cells.labels[cells.judged]).max() > 1 and cells.judged.all()
    return "no" if effect.high < WORTHWHILE_GAIN and has_exceptions else "unknown"


def _unreadable(rows: Rows, stages: dict[str, Classifier], decisions: dict[str, np.ndarray]) -> int:
    blank = np.flatnonzero(decisions["before"] < 0)
    if len(blank) and stages["before"].can_abstain:
        return int((~rows.take(blank).ok).sum())
    return len(blank)


def _was_fitted_on(rows: Rows, original: Classifier, fix: Fix | None) -> np.ndarray:
    """(n,) bool"""
    in_training = original.training.contains(rows)
    return in_training | np.isin(rows.keys, fix.val_keys) if fix else in_training


def _shared_units(rows: Rows) -> int | None:
    if not rows.has_units:
        return None
    return rows.data.columns[rows.context.settings.unit][_is_of_a_training_unit(rows)].nunique()


def _is_of_a_training_unit(rows: Rows) -> np.ndarray:
    """(n,) bool"""
    if not rows.has_units:
        return np.zeros(len(rows), bool)
    unit = rows.context.settings.unit
    in_training = set(rows.context.store.read(StoredRows).columns[unit]) - {""}
    return rows.data.columns[unit].isin(in_training).to_numpy()
