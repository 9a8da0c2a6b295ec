"""``probe``: run experiments on the model, and keep what they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.errors import InputError
from unspur.experiments.plan import subjects_of, verdicts_on
from unspur.experiments.standard_edits import run_standard_edits
from unspur.experiments.stored import what_is_tested
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Experiment, Verdict
from unspur.run.records import Experiments, Findings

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
    original: Classifier, repaired: Classifier | None, concepts: Sequence[Concept], catalog: Catalog
) -> Probe:
    """With no ``concepts``, the standard edits. The unrepaired model's results are stored."""
    if not can_run(original):
        original.picture_logits([])  # a table says what to do
        raise InputError("Experiments need images that can be edited, and this run has none.")
    concepts = [one for concept in concepts for one in concept.expand()[:_MOST_VALUES]]
    classifiers = [original, repaired] if repaired and can_run(repaired) else [original]
    meant = [what_is_tested(concept) for concept in concepts]
    # Another `find` would number the patterns afresh, so it waits, and one that ran first is seen.
    with original.training.store.working():
        if meant != [what_is_tested(catalog.named(concept.name)) for concept in concepts]:
            raise InputError(
                "The run was made again while `probe` waited, so a name may now mean another "
                "concept. Look at the new findings, and run `unspur probe` again."
            )
        before, *after = _run(classifiers, concepts, catalog)
        _store(original, before)
    return replace(before, repaired=after[0]) if after else before


def probe_flagged(original: Classifier, catalog: Catalog) -> None:
    """What ``find`` does with a model: test every flagged concept."""
    table = original.training.store.read(Findings).table
    names = table.concept[table.flagged].unique()
    if len(names) and can_run(original):
        (result,) = _run([original], [catalog.named(name) for name in names], catalog)
        _store(original, result)


def can_run(classifier: Classifier) -> bool:
    return classifier.runs_on_pictures and classifier.training.rows.can_be_edited


def _run(
    classifiers: Sequence[Classifier], concepts: Sequence[Concept], catalog: Catalog
) -> list[Probe]:
    if not concepts:
        rows = classifiers[0].training.sample(_STANDARD_IMAGES)
        return [Probe([], run_standard_edits(one, rows)) for one in classifiers]
    subjects = subjects_of(concepts, catalog)
    others = list(subjects.values())
    by_concept = [verdicts_on(subjects[one.name], others, classifiers) for one in concepts]
    return [Probe(list(verdicts), []) for verdicts in zip(*by_concept, strict=True)]


def _store(original: Classifier, new: Probe) -> None:
    store = original.training.store
    old = store.optional(Experiments) or Experiments({}, [])
    verdicts = old.verdicts | {one.concept: one for one in new.verdicts}
    experiments = Experiments(verdicts, new.standard or old.standard)
    findings = store.read(Findings)
    store.commit(experiments, replace(findings, table=experiments.written_into(findings.table)))
