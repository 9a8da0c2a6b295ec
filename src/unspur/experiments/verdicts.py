"""From the results of experiments to yes, no or unknown, and to what a fix did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unspur.experiments.exceptions import Observation
from unspur.experiments.trials import Result
from unspur.run.experiment_records import Check, Experiment, Verdict

MATTERS = 0.05
"""A concept is used if it moves this share of the answers toward its class."""

LARGE = 0.1
"""An effect must be shown to be under this, before a concept is called unused or removed."""

_CLEAR = 0.01  # two edits are tried, so an interval that only just excludes 0 is not enough

NO_EXPERIMENT = (
    "No edit was found that puts it in or takes it out and leaves the class, so it was not tested. "
    "Collect images that break the pattern, and run `unspur evaluate` on them."
)
NOT_SEEN = (
    "It is not known which images show it, so it was not tested. Use `unspur teach` to show it."
)


@dataclass(frozen=True)
class Accuracy:
    """The share right of some unedited images: of the concept's own classes, and of the others."""

    own: float
    others: float
    chance: float


@dataclass(frozen=True)
class Outcome:
    """All that one classifier showed of one concept."""

    results: Sequence[Result]
    accuracy: Accuracy | None
    """None if there are no results."""


def verdict(
    concept: str, results: Sequence[Result], exceptions: Observation | None = None
) -> Verdict:
    """Only an edit can say yes or no. Each is judged alone, and none is pooled with another."""
    experiments = [result.experiment for result in results]
    if exceptions:
        experiments.append(exceptions.experiment)
    if clear := [result for result in results if shows_use(result)]:
        best = max(clear, key=lambda result: result.experiment.effect)
        found = best.experiment
        return Verdict(concept, "yes", found.sentence, found.effect, experiments, best.pairs)

    said = [experiment.sentence for experiment in experiments]
    if not results:
        pairs = exceptions.pairs if exceptions else []
        return Verdict(
            concept, "unknown", " ".join([NO_EXPERIMENT, *said]), None, experiments, pairs
        )
    effect = max(result.experiment.effect for result in results)
    doubt = _doubt(results, exceptions)
    uses = "unknown" if doubt else "no"
    evidence = " ".join([*said, doubt] if doubt else said)
    return Verdict(concept, uses, evidence, effect, experiments, results[0].pairs)


def shows_use(result: Result) -> bool:
    """Whether the edit moved answers toward the concept's class, as no control of it did.

    A control that upsets a weak model does not spoil that, unless it gives the same answers.
    """
    found = result.experiment
    return result.control_followed < 0.5 and found.effect >= MATTERS and found.low > _CLEAR


def is_close(results: Sequence[Result]) -> bool:
    """Whether putting the concept in hints at use, and more images might show it."""
    if any(map(shows_use, results)):
        return False
    added = [result for result in results if result.experiment.kind == "add"]
    return any(one.experiment.effect >= MATTERS / 2 and not _is_spoilt(one) for one in added)


def fares_worse(exceptions: Observation | None) -> bool:
    """Whether the exceptions get clearly more wrong answers than usual images."""
    if exceptions is None:
        return False
    return exceptions.experiment.effect >= LARGE and exceptions.experiment.low > 0


def check(concept: str, before: Outcome, after: Outcome | None, tested: str | None = None) -> Check:
    """What a fix did to a concept, from the same trials on the model before and after it.

    ``after`` is needed only if the model used it before. ``tested`` is `Verdict.tested`.
    """
    old = replace(verdict(concept, before.results), tested=tested)
    if not before.results:
        return Check(concept, "cannot tell", NO_EXPERIMENT, old)
    if old.uses != "yes":
        spared = "On the images that could be kept from the repair"
        said = "did not use it" if old.uses == "no" else "was not shown to use it"
        return Check(concept, "cannot tell", f"{spared}, the model {said}. {old.evidence}", old)

    assert after and after.accuracy and before.accuracy
    new = replace(verdict(concept, after.results), tested=tested)
    otherwise = "not removed" if new.uses == "yes" else "cannot tell"
    at = [result.experiment.sentence for result in before.results].index(old.evidence)
    was = before.results[at].experiment
    now = after.results[at]
    evidence = f"Before: {was.sentence} After: {now.experiment.sentence}"
    if loss := _loss_of_accuracy(before.accuracy, after.accuracy, was.effect):
        return Check(concept, otherwise, f"{evidence} {loss}", old, new, loss)
    if _is_spoilt(now) or not has_fallen(was, now.experiment):
        return Check(concept, otherwise, evidence, old, new)
    # An edit that the repair trained on may be all that it has learned to ignore.
    is_gone = new.uses == "no" and now.is_independent and now.experiment.high < was.effect / 2
    return Check(concept, "removed" if is_gone else "reduced", evidence, old, new)


def _is_spoilt(result: Result) -> bool:
    return result.control_changed >= 0.5


def _doubt(results: Sequence[Result], exceptions: Observation | None) -> str | None:
    """Why edits that did not show use have not ruled it out; None if they have."""
    decisive = [result for result in results if result.is_decisive]
    if any(map(_is_spoilt, decisive or results)):
        return "The control itself changed most answers, so that shows nothing."
    if not decisive:
        return "A model that uses it need not follow such an edit, so that does not rule it out."
    if any(result.disturbed >= LARGE for result in results):
        return "The edit changes answers, but not toward the class that it goes with."
    is_open = any(result.at_most >= LARGE for result in decisive)
    if is_open or any(result.experiment.effect >= LARGE for result in results):
        return "That is too close to call."
    if fares_worse(exceptions):
        return "The exceptions fare worse than the edits explain, so it is not ruled out."
    return None


def _loss_of_accuracy(before: Accuracy, after: Accuracy, effect: float) -> str | None:
    """A model that answers nothing right follows no concept either. None if accuracy held.

    The concept helped the old model on these images, so a repair may lose half of its ``effect``.
    """
    allowed = max(effect / 2, MATTERS)
    sides = {
        "its own class": (before.own, after.own),
        "the other classes": (before.others, after.others),
    }
    for side, (old, new) in sides.items():
        if new < old - allowed or new <= after.chance:
            return (
                f"But on unedited images of {side}, the share right went from {old:.0%} to "
                f"{new:.0%}, so the repair may have removed more than the concept."
            )
    return None


def has_fallen(before: Experiment, after: Experiment) -> bool:
    """Whether the effect is smaller by more than the two intervals allow."""
    noise = np.hypot(before.high - before.low, after.high - after.low) / 2
    return bool(before.effect - after.effect > noise)
