"""``check``: test another version of the model against the run's marks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unspur import methods
from unspur.commands.probe import can_run
from unspur.concepts import scope
from unspur.concepts.catalog import Catalog
from unspur.concepts.titles import title
from unspur.data.outputs import OutputLayout
from unspur.errors import InputError, some
from unspur.evaluate import wording
from unspur.evaluate.comparison import overlap_with_training
from unspur.evaluate.conclusion import names_of_groups
from unspur.evaluate.groups import Groups, find_groups
from unspur.evaluate.regressions import GroupResult, compare_groups
from unspur.evaluate.repair_hash import repair_hash
from unspur.evaluate.version_check import ConceptResult, VersionCheck
from unspur.experiments.pilot import Subject
from unspur.experiments.plan import subjects_of, verdicts_on
from unspur.experiments.study import Study
from unspur.models.loading import load_model
from unspur.run.black_box import NewVersion
from unspur.run.checks_file import CheckedVersion
from unspur.run.classifier import Classifier
from unspur.run.records import Fix, RunKind
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData

_MOST_UNREADABLE = 0.1
_NO_PICTURES = "Experiments need the run's training images, and a model that takes pictures."
_NOT_ITS_CLASS = "It goes only with classes for which it is not marked, so no edit can test it."


def open_version(training: TrainingData, source: Any, **options: Any) -> NewVersion:
    """As ``find`` opens a model. ``options`` are for `load_model`."""
    context = training.context
    layout = OutputLayout(target=context.layout.target, exclusive=context.layout.exclusive)
    model = load_model(source, classes=context.classes, layout=layout, **options)
    model.scale = context.scale
    return NewVersion(training, model)


def check_version(
    new: NewVersion, rows: Rows, original: Classifier, fix: Fix | None, catalog: Catalog
) -> VersionCheck:
    """The current model is ``original`` with the ``fix``."""
    marks = catalog.marks_in_force()
    scope.check_classes(marks, rows.context.classes)
    current = methods.load(fix, original) if fix else original
    before = current.decide(current.probabilities(rows))
    answers = new.decide(new.probabilities(rows))
    _refuse_unreadable(rows, answers < 0)

    groups = find_groups(rows, marks, catalog)
    is_unrepaired = bool(marks) and (fix is None or fix.method == "none")
    results = compare_groups(rows, groups, answers, before, is_unrepaired=is_unrepaired)
    if groups.source == "estimate":
        names = names_of_groups(catalog)
        results = [replace(one, group=names.get(one.group or "", one.group)) for one in results]
    concepts = _test_concepts(new, catalog)
    source = rows.data.source
    return VersionCheck(
        model=_name_of(new),
        data=f"{source.name} ({len(rows):,} images)" if source else f"{len(rows):,} images",
        compared_with=_name_of_current(original, fix),
        concepts=concepts,
        groups=results,
        groups_from=groups.source,
        untested=_untested(concepts, results, rows),
        notes=_notes(rows, groups, results, original, fix, unreadable=int((answers < 0).sum())),
    )


def for_the_record(result: VersionCheck) -> CheckedVersion:
    return CheckedVersion(
        date=date.today().isoformat(),
        model=result.model,
        data=result.data,
        compared_with=result.compared_with,
        failures=result.failures,
        unused=[one.title for one in result.concepts if one.uses == "no"],
        untested=result.untested,
    )


@dataclass(frozen=True, eq=False)
class _MarkedSubject(Subject):
    """Answers may follow a concept to a class for which it is not marked."""

    forbidden: np.ndarray
    """(k,) bool"""

    @cached_property
    def study(self) -> Study:
        study = Study.of(self.concept)
        if len(self.forbidden) == 2:  # what matters to one of two classes matters to the other
            return study
        return replace(study, goes_with=study.goes_with & self.forbidden)


def _test_concepts(new: NewVersion, catalog: Catalog) -> list[ConceptResult]:
    marks = catalog.marks_in_force()
    classes = new.context.classes
    concepts = catalog.shortcuts(marks)
    if not concepts or not can_run(new):
        return [ConceptResult(one.name, title(one), "unknown", _NO_PICTURES) for one in concepts]
    subjects = subjects_of(concepts, catalog)
    marked = []
    for concept in concepts:
        forbidden = scope.decisions(marks, concept, classes) == "shortcut"
        if forbidden.any():  # one value of a marked column may be accepted
            subjects[concept.name] = _MarkedSubject(concept, forbidden)
            marked.append(subjects[concept.name])
    return [_test_concept(subject, list(subjects.values()), new) for subject in marked]


def _test_concept(subject: Subject, others: Sequence[Subject], new: NewVersion) -> ConceptResult:
    concept = subject.concept
    if subject.is_seen and not subject.study.goes_with.any():
        return ConceptResult(concept.name, title(concept), "unknown", _NOT_ITS_CLASS)
    (found,) = verdicts_on(subject, others, [new])
    return ConceptResult(concept.name, title(concept), found.uses, found.evidence, found.effect)


def _refuse_unreadable(rows: Rows, is_unreadable: np.ndarray) -> None:
    """Both models get such an image wrong, so enough of them would let any model pass."""
    if is_unreadable.mean() > _MOST_UNREADABLE:
        paths = [rows.data.paths[row] for row in np.flatnonzero(is_unreadable)]
        raise InputError(
            f"{len(paths):,} of the {len(rows):,} images cannot be read ({some(paths, 2)}), so "
            "the check cannot pass. Mend or remove them."
        )


def _name_of(new: NewVersion) -> str:
    record = new.model.record
    name = Path(record["source"]).name if record["source"] else f"a {record['format']}"
    return f"{name} (hash {record['fingerprint'][:12]})" if record["fingerprint"] else name


def _name_of_current(original: Classifier, fix: Fix | None) -> str:
    if fix and fix.method != "none":
        return f"the repaired model ({fix.method}, hash {repair_hash(fix)})"
    if original.context.settings.kind == RunKind.NO_MODEL:
        return "a linear classifier on the encoder, since the run has no model"
    return "the run's unrepaired model"


def _untested(
    concepts: Sequence[ConceptResult], groups: Sequence[GroupResult], rows: Rows
) -> list[str]:
    said = [f"{one.title}. {one.evidence}" for one in concepts if one.uses == "unknown"]
    if not concepts:
        said.append("any concept, since none is marked as a shortcut.")
    if few := [one.name for one in groups if one.result == "too few"]:
        said.append(f"{some(few)}: too few images or units to show a loss.")
    if absent := [name for c, name in enumerate(rows.context.classes) if c not in rows.y]:
        said.append(f"{some(absent)}: the data has no such images.")
    return said


def _notes(
    rows: Rows,
    groups: Groups,
    results: Sequence[GroupResult],
    original: Classifier,
    fix: Fix | None,
    *,
    unreadable: int,
) -> list[str]:
    said = [wording.GROUPS_FROM[groups.source]]
    figures = overlap_with_training(rows, original, fix) | {"unreadable": unreadable}
    said += wording.data_warnings(figures | {"before": {"n": len(rows)}})
    if fix and fix.threshold is not None:
        said.append(
            f"The current model has the threshold {fix.threshold:g}. The new one answers by its "
            "larger output, so build any threshold into it."
        )
    if any(one.result == "evened out" for one in results):
        said.append(
            "A group that is evened out lost only what the unrepaired model may owe to a marked "
            "concept, at a cost to other groups."
        )
    return said
