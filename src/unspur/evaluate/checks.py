"""What a fix did to each marked concept, for the record and the cards alike."""

from unspur.concepts import scope
from unspur.concepts.catalog import Catalog
from unspur.kinds import listed_bottleneck, trained_bottleneck
from unspur.run.experiment_records import Check, Verdict
from unspur.run.records import Fix
from unspur.run.training_data import TrainingData

_WEIGHT = {True: "The model gives it weight.", False: "The model gives it no weight."}


def checks_of(fix: Fix, training: TrainingData, catalog: Catalog) -> list[Check]:
    """`Fix.checks`. For a bottleneck's own concepts, weights take the place of an experiment."""
    old = trained_bottleneck(training)
    new = listed_bottleneck(training)
    checks = []
    for check in fix.checks:
        name = check.concept
        if old is None or new is None or name not in old.ids:
            checks.append(check)
            continue
        decisions = scope.decisions(fix.marks, catalog.named(name), training.context.classes)
        forbidden = decisions == "shortcut"
        was_used = bool(old.used[forbidden, old.index(name)].any())
        is_used = bool(new.used[forbidden, new.index(name)].any())
        before = Verdict(name, "yes" if was_used else "no", _WEIGHT[was_used], None)
        after = Verdict(name, "yes" if is_used else "no", _WEIGHT[is_used], None)
        outcome = "not removed" if is_used else "removed"
        checks.append(Check(name, outcome, after.evidence, before, after))
    return checks
