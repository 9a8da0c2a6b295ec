"""The record to sign: what was audited, marked, repaired and measured, and what is still unknown.

It is plain text in a few kinds of block, so the model card and the report say the same thing.
Making it reads only what the run has stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from unspur.concepts import scope
from unspur.concepts.catalog import Catalog
from unspur.concepts.titles import title, with_titles
from unspur.errors import some
from unspur.evaluate import wording
from unspur.evaluate.checks import checks_of
from unspur.evaluate.conclusion import conclude, leading, with_names
from unspur.evaluate.repair_hash import repair_hash
from unspur.evaluate.wording import Figures
from unspur.experiments.stored import current_experiments
from unspur.methods import what_changed
from unspur.run.checks_file import CheckedVersion
from unspur.run.experiment_records import Check, Verdict
from unspur.run.marks_file import Mark
from unspur.run.records import Experiments, Findings, Fix, RunKind, Summary
from unspur.run.training_data import TrainingData

_MOST_ROWS = 24  # in a list of classes or of groups
_MOST_FAILURES = 4  # of one check
_MODELS: dict[str, str] = {
    RunKind.TABLE: "your model, known only by a table of its outputs",
    RunKind.MODEL: "your model",
    RunKind.NO_MODEL: "a linear classifier on the encoder, since no model was given",
    RunKind.PROTOTYPES: "a prototype network (PIP-Net) trained by unspur",
    RunKind.CONCEPTS: "a sparse classifier on text concepts, trained by unspur",
}
_OUTDATED = {
    "marks": "The marks have changed since this repair, so it does not follow those listed here.",
    "inputs": "A repair was made for other data or another model, and is left out here.",
}


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar = "paragraph"
    text: str


@dataclass(frozen=True)
class Heading:
    kind: ClassVar = "heading"
    text: str


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar = "bullets"
    items: list[str]


@dataclass(frozen=True)
class Table:
    kind: ClassVar = "table"
    columns: list[str]
    rows: list[list[str]]


Block = Paragraph | Heading | Bullets | Table


@dataclass(frozen=True)
class Section:
    key: str
    """One of conclusion, data, marks, method, experiments, evaluations, checks and unknown."""
    title: str
    blocks: list[Block]


def assemble(training: TrainingData, catalog: Catalog) -> list[Section]:
    """No text is escaped. It names no training file."""
    store = training.store
    marks = store.marks()
    fix = store.optional(Fix)
    changed = what_changed(fix, catalog) if fix else None
    evaluations = [] if changed == "inputs" else store.evaluations()
    evaluations = [with_names(figures, catalog) for figures in evaluations]
    fix = None if changed == "inputs" else fix
    if fix:
        fix = replace(fix, checks=checks_of(fix, training, catalog))
    method = f"Method: {fix.method}" if fix else "Method"
    experiments = current_experiments(catalog)
    return [
        Section("conclusion", "Conclusion", _conclusion(fix, evaluations)),
        Section("data", "Data", _data(training)),
        Section("marks", "Marks", _marks(marks, catalog)),
        Section("method", method, _method(fix, changed, catalog)),
        Section("experiments", "Experiments", _experiments(experiments, fix, catalog)),
        Section("evaluations", "Measured effect", _evaluations(evaluations)),
        Section("checks", "Other versions of the model", _checks(store.checked_versions())),
        Section("unknown", "What is still unknown", _unknown(training, catalog, fix, evaluations)),
    ]


def _conclusion(fix: Fix | None, evaluations: Sequence[Figures]) -> list[Block]:
    if fix is None:
        return [Paragraph("The model has not been repaired.")]
    found = conclude(leading(evaluations))
    lines = [f"{asked} {'; '.join(said)}." for asked, said in found.answers.items()]
    lines.append(f"The repaired model has the hash {repair_hash(fix)}.")
    return [Paragraph(f"{found.title}. {found.basis}"), Bullets(lines)]


def _data(training: TrainingData) -> list[Block]:
    settings = training.context.settings
    summary = training.store.read(Summary)
    sizes = [f"{name} ({n:,})" for name, n in zip(settings.classes, summary.counts, strict=True)]
    more = f" and {len(sizes) - _MOST_ROWS:,} more" if len(sizes) > _MOST_ROWS else ""
    model = _MODELS[settings.kind]
    if settings.model and settings.model["fingerprint"]:
        model += f" ({settings.model['format']}, hash {settings.model['fingerprint'][:12]})"
    encoder = settings.encoder["name"].replace("\\", "/").rpartition("/")[2]
    facts = [
        f"{summary.total:,} training images (hash {summary.stamp[:12]}), by class: "
        f"{', '.join(sizes[:_MOST_ROWS])}{more}.",
        f"The classifier that was audited is {model}.",
        f"The encoder is {encoder}, revision {settings.encoder['revision'][:12]}.",
    ]
    if summary.read < summary.total:
        facts.append("The findings are from a sample of the images.")
    if unreadable := summary.read - len(training.row_numbers):
        facts.append(f"{unreadable:,} were unreadable, and were left out.")
    if settings.unit:
        facts.append(f"Images with the same {settings.unit!r} count as one in tests and intervals.")
    return [Bullets(facts), *map(Paragraph, training.store.read(Findings).conclusions)]


def _marks(marks: Sequence[Mark], catalog: Catalog) -> list[Block]:
    def called(mark: Mark) -> str:
        concept = catalog.of_mark(mark)
        is_named = title(concept) != concept.title()
        return f"{title(concept)} ({mark.concept})" if is_named else mark.concept

    lines = [
        f"{called(mark)} {'may' if mark.accepted else 'must not'} matter to "
        + (mark.class_name or "any class")
        + (f": {mark.reason}" if mark.reason else "")
        for mark in marks
    ]
    return [Bullets(lines) if lines else Paragraph("None.")]


def _method(fix: Fix | None, changed: str | None, catalog: Catalog) -> list[Block]:
    outdated: list[Block] = [Paragraph(_OUTDATED[changed])] if changed else []
    if fix is None:
        return outdated or [Paragraph("The model has not been repaired.")]
    threshold = [] if fix.threshold is None else [f"The threshold is {fix.threshold:g}."]
    reasons = [with_titles(reason, catalog) for reason in fix.reasons]
    return [*outdated, Bullets([*reasons, *threshold])]


def _experiments(experiments: Experiments, fix: Fix | None, catalog: Catalog) -> list[Block]:
    def said(verdict: Verdict | None) -> str:
        return f"{verdict.uses}. {verdict.evidence}" if verdict else "not tested"

    def result(check: Check) -> str:
        why = check.caveat if check.before else check.evidence
        return f"{check.outcome}. {why}" if why else check.outcome

    blocks: list[Block] = []
    if fix and fix.checks:
        rows = [
            [
                title(catalog.named(c.concept)),
                said(c.before),
                said(c.after),
                result(c),
            ]
            for c in fix.checks
        ]
        columns = ["marked concept", "used before the repair", "used after it", "result"]
        blocks += [Heading("Before and after the repair"), Table(columns, rows)]
    tested_by_the_fix = {check.concept for check in fix.checks if check.before} if fix else set()
    verdicts = experiments.verdicts.values()
    if others := [v for v in verdicts if v.experiments or v.concept not in tested_by_the_fix]:
        rows = [[title(catalog.named(v.concept)), v.uses, v.evidence] for v in others]
        blocks += [Heading("The unrepaired model"), Table(["concept", "used", "evidence"], rows)]
    if experiments.standard:
        sentences = [experiment.sentence for experiment in experiments.standard]
        blocks += [Heading("Standard edits, on the unrepaired model"), Bullets(sentences)]
    return blocks or [Paragraph("None have been run.")]


def _evaluations(evaluations: Sequence[Figures]) -> list[Block]:
    if not evaluations:
        how = "Run `unspur evaluate` on images that the model was not trained on."
        return [Paragraph(f"Not measured. Training images would flatter the model. {how}")]
    return [block for figures in evaluations for block in _evaluation(figures)]


def _evaluation(figures: Figures) -> list[Block]:
    stages = {key: figures[key] for key in wording.STAGES if figures.get(key)}
    cell = "class" if figures["groups_from"] == "classes" else "group"
    names = {"accuracy": "accuracy", "mean_group": f"mean {cell}", "worst_group": f"worst {cell}"}
    if cell == "group" and "balanced_accuracy" in figures["before"]:
        names["balanced_accuracy"] = "balanced accuracy"
    rows = [_row(name, key, stages) for key, name in names.items()]
    for key in ("sensitivity", "specificity", "auroc"):
        if figures["before"][key] is not None:
            name = "AUROC" if key == "auroc" else f"{key} for {wording.positive_class(figures)}"
            rows.append([name, *(_percent(s[key]) for s in stages.values())])
    rows += _worst_cells(stages)
    for value, scores in list(figures.get("by_value", {}).items())[:_MOST_ROWS]:
        name = f"{wording.value_name(figures['by'], value)} ({scores['before']['n']:,} images)"
        rows.append(_row(f"{name}: balanced accuracy", "balanced_accuracy", scores))
    about = f"On {figures['before']['n']:,} images. {wording.GROUPS_FROM[figures['groups_from']]}"
    columns = ["percent (95% interval)", *(wording.STAGES[key] for key in stages)]
    notes = wording.conclusions(figures)
    blocks: list[Block] = [
        Heading(figures["name"]),
        Paragraph(" ".join([about, *wording.data_warnings(figures)])),
        Table(columns, rows),
    ]
    if notes:
        blocks.append(Bullets(notes))
    return blocks


def _row(name: str, key: str, stages: dict[str, Figures]) -> list[str]:
    """A table's row: each stage's figure with its interval."""
    return [name, *(_percent(s[key], *s[f"{key}_interval"]) for s in stages.values())]


def _worst_cells(stages: dict[str, Figures]) -> list[list[str]]:
    """A table's rows: the judged cells, the worst before or after the fix first."""
    cells = stages["before"]["groups"]

    def lowest_accuracy(at: int) -> float:
        return min(stages[s]["groups"][at]["accuracy"] for s in ("before", "after") if s in stages)

    judged = [at for at, cell in enumerate(cells) if cell.get("judged", True)]
    rows = []
    for at in sorted(judged, key=lowest_accuracy)[:_MOST_ROWS]:
        cell = cells[at]
        name = f"{cell['class']} / {cell['group']}" if cell["group"] else cell["class"]
        accuracies = [_percent(scores["groups"][at]["accuracy"]) for scores in stages.values()]
        rows.append([f"{name} ({cell['n']:,} images)", *accuracies])
    return rows


def _checks(checked: Sequence[CheckedVersion]) -> list[Block]:
    def result(one: CheckedVersion) -> str:
        said = ["Failed." if one.failures else "Passed.", *one.failures[:_MOST_FAILURES]]
        if len(one.failures) > _MOST_FAILURES:
            said.append(f"It has {len(one.failures) - _MOST_FAILURES:,} more failures.")
        if one.unused:
            said.append(f"It does not use {some(one.unused)}.")
        return " ".join([*said, *(f"Not settled: {why}" for why in one.untested)])

    if not checked:
        return [Paragraph("None have been checked.")]
    rows = [
        [one.date, one.model, f"{one.data}, beside {one.compared_with}", result(one)]
        for one in reversed(checked[-_MOST_ROWS:])
    ]
    return [Table(["date", "model", "on", "result"], rows)]


def _unknown(
    training: TrainingData, catalog: Catalog, fix: Fix | None, evaluations: Sequence[Figures]
) -> list[Block]:
    def listed(concepts: list[str]) -> str:
        return some([title(catalog.named(concept)) for concept in concepts], 12)

    said = [with_titles(caveat, catalog) for caveat in fix.caveats] if fix else []
    if undecided := _undecided(training, catalog):
        said.append(f"Nobody has decided on these flagged concepts: {listed(undecided)}.")
    outcomes = {check.concept: check.outcome for check in fix.checks} if fix else {}
    shortcuts = dict.fromkeys(m.concept for m in fix.marks if not m.accepted) if fix else {}
    covered = [name.partition("=")[0] for name in outcomes] + list(outcomes)
    unproven = [name for name, outcome in outcomes.items() if outcome != "removed"]
    unproven += [name for name in shortcuts if name not in covered]
    if unproven:
        said.append(f"No experiment shows that the repair removed {listed(unproven)}.")
    unseen = [one for one in evaluations if one["shared_with_training"] < one["before"]["n"]]
    if not unseen:
        said.append("How well the model does on images that it was not fitted on.")
    elif not any(one["groups_from"] == "column" for one in unseen):
        said.append("How well it does in the true groups: no evaluation had a `group` column.")
    if shortcuts and unseen and all(one.get("marks_helped") != "yes" for one in unseen):
        said.append("No evaluation shows that the marks helped.")
    return [Bullets([*said, "Shortcuts that were not found, or that nobody marked, remain."])]


def _undecided(training: TrainingData, catalog: Catalog) -> list[str]:
    flagged = training.store.read(Findings).table.query("flagged")
    marks = training.store.marks()

    def is_marked(name: str, class_name: str) -> bool:
        return bool(marks and scope.deciding_mark(marks, catalog.named(name), class_name))

    undecided = []
    for concept, also, class_name in flagged[["concept", "also", "class"]].to_numpy():
        members = [concept, *also.split("; ")]
        if not any(is_marked(name, class_name) for name in members):
            undecided.append(concept)
    return list(dict.fromkeys(undecided))


def _percent(value: Any, *interval: float) -> str:
    if not interval:
        return f"{100 * value:.1f}"
    low, high = interval
    return f"{100 * value:.1f} ({100 * low:.1f} to {100 * high:.1f})"
