"""``probe``: run experiments on the model, and keep what they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.errors import InputError
from unspur.experiments.standard_edits import run_standard_edits
from unspur.experiments.study import Study
from unspur.experiments.trials import trials_for
from unspur.experiments.verdicts import verdict
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Experiment, Verdict
from unspur.run.records import Experiments, Findings

_IMAGES_A_SIDE = 100
_EXCEPTIONS = 100
_STANDARD_IMAGES = 200
_MOST_VALUES = 6


@dataclass(frozen=True, repr=False)
class Probe:
    """What experiments showed of the unrepaired model and, if there is a fix, the repaired one."""

    verdicts: list[Verdict]
    standard: list[Experiment]
    repaired: "Probe | None" = None

    def __repr__(self) -> str:
        lines = [f"{one.kind}: {one.sentence}" for one in self.standard]
        if self.standard:
            lines.append(
                "These are training images. A model that stays right with the subject blanked is "
                "using something else."
            )
        for one in self.verdicts:
            lines.append(f"Does the model use {one.concept}? {one.uses}")
            if one.experiments and one.uses == "yes":
                lines += [f"  {experiment.sentence}" for experiment in one.experiments]
            else:
                lines.append(f"  {one.evidence}")
        if self.repaired:
            return "\n".join(["Before the fix", *lines, "", "After the fix", repr(self.repaired)])
        return "\n".join(lines)


def run_probe(
    original: Classifier, repaired: Classifier | None, concepts: Sequence[Concept]
) -> Probe:
    """With no ``concepts``, the standard edits. The unrepaired model's results are stored."""
    if not can_run(original):
        original.picture_logits([])  # a table says what to do
        raise InputError("Experiments need images that can be edited, and this run has none.")
    concepts = [one for concept in concepts for one in concept.expand()[:_MOST_VALUES]]
    if repaired and can_run(repaired):
        before, after = _run([original, repaired], concepts)
    else:
        (before,) = _run([original], concepts)
        after = None
    store = original.training.store
    verdicts = _with_evidence_from_outputs(before.verdicts, store.read(Findings))
    result = Probe(verdicts, before.standard, repaired=after)
    with store.working():
        _store(original, result)
    return result


def probe_flagged(original: Classifier, catalog: Catalog) -> None:
    """What ``find`` does with a model: test every flagged concept."""
    table = original.training.store.read(Findings).table
    names = table.concept[table.flagged].unique()
    if len(names) and can_run(original):
        (result,) = _run([original], [catalog.named(name) for name in names])
        _store(original, result)


def can_run(classifier: Classifier) -> bool:
    return classifier.runs_on_pictures and classifier.training.rows.can_be_edited


def _run(classifiers: Sequence[Classifier], concepts: Sequence[Concept]) -> list[Probe]:
    if not concepts:
        rows = classifiers[0].training.sample(_STANDARD_IMAGES)
        return [Probe([], run_standard_edits(one, rows)) for one in classifiers]
    results = [Probe([], []) for _ in classifiers]
    for concept in concepts:
        study = Study.of(concept)
        trials = trials_for(study.take(study.first_rows(_IMAGES_A_SIDE, _EXCEPTIONS)))
        for classifier, result in zip(classifiers, results, strict=True):
            experiments = [trial.run(classifier) for trial in trials]
            result.verdicts.append(verdict(concept.name, experiments))
    return results


def _with_evidence_from_outputs(verdicts: list[Verdict], findings: Findings) -> list[Verdict]:
    """Where no experiment could be run, a finding's yes from the model's outputs stands."""
    used = findings.table.query("uses == 'yes'")
    evidence = dict(zip(used.concept, used.evidence, strict=True))
    completed = []
    for one in verdicts:
        if not one.experiments and one.concept in evidence:
            one = Verdict(one.concept, "yes", evidence[one.concept])
        completed.append(one)
    return completed


def _store(original: Classifier, new: Probe) -> None:
    store = original.training.store
    old = store.optional(Experiments) or Experiments({}, [])
    verdicts = old.verdicts | {one.concept: one for one in new.verdicts}
    experiments = Experiments(verdicts, new.standard or old.standard)
    findings = store.read(Findings)
    store.commit(experiments, replace(findings, table=experiments.written_into(findings.table)))
