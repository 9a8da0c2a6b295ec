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

_IMAGES_A_SIDE, _EXCEPTIONS, _STANDARD_IMAGES = 100, 100, 200
_LEADING_CARDS = 4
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
            said = [experiment.sentence for experiment in one.experiments]
            lines += [f"  {s}" for s in (said if said and one.uses == "yes" else [one.evidence])]
        if self.repaired:
            return "\n".join(["Before the fix", *lines, "", "After the fix", repr(self.repaired)])
        return "\n".join(lines)


def probe(original: Classifier, repaired: Classifier | None, concepts: Sequence[Concept]) -> Probe:
    """With no ``concepts``, the standard edits. The unrepaired model's results are stored."""
    if not can_run(original):
        original.picture_logits([])  # a table says what to do
        raise InputError("Experiments need images that can be edited, and this run has none.")
    concepts = [one for concept in concepts for one in concept.expand()[:_MOST_VALUES]]
    classifiers = [original, *([repaired] if repaired and can_run(repaired) else [])]
    results = _run(classifiers, concepts)
    listed = original.training.store.read(Findings).table.query("uses == 'yes'")
    from_outputs = dict(zip(listed.concept, listed.evidence, strict=True))
    results[0].verdicts[:] = [
        one
        if one.experiments or one.concept not in from_outputs
        else Verdict(one.concept, "yes", from_outputs[one.concept])
        for one in results[0].verdicts
    ]
    with original.training.store.working():
        _store(original, results[0])
    return replace(results[0], repaired=results[1] if len(results) > 1 else None)


def probe_leading_cards(original: Classifier, catalog: Catalog) -> None:
    """What ``find`` does with a model: test the first flagged cards of each class."""
    table = original.training.store.read(Findings).table
    table = table.assign(size=-table.strength.abs())[table.flagged].sort_values(["rank", "size"])
    names = table.concept.unique()[:_LEADING_CARDS]
    if len(names) and can_run(original):
        _store(original, _run([original], [catalog.named(name) for name in names])[0])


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
            result.verdicts.append(verdict(concept.name, [t.run(classifier) for t in trials]))
    return results


def _store(original: Classifier, new: Probe) -> None:
    store = original.training.store
    old = store.optional(Experiments) or Experiments({}, [])
    verdicts = old.verdicts | {one.concept: one for one in new.verdicts}
    experiments, findings = (
        Experiments(verdicts, new.standard or old.standard),
        store.read(Findings),
    )
    store.commit(experiments, replace(findings, table=experiments.written_into(findings.table)))
