"""From the results of experiments to yes, no or unknown, and to what a fix did."""

from collections.abc import Sequence

import numpy as np

from unspur.experiments.trials import Result, paired_interval
from unspur.run.experiment_records import Check, Experiment, Verdict

MATTERS = 0.1
"""A concept is used if it changes this share of the answers, beyond what the control changes."""

NO_EXPERIMENT = (
    "No experiment could test it: no edit puts it in or takes it out, and too few images are "
    "exceptions. Collect images that break the pattern, and run `unspur evaluate` on them."
)


def verdict(concept: str, results: Sequence[Result]) -> Verdict:
    """Any experiment can say yes. Only edits that were seen to work can say no.

    A model may get the exceptions right because it has memorised them, so they never say no.
    """
    if not results:
        return Verdict(concept, "unknown", NO_EXPERIMENT)
    experiments = [result.experiment for result in results]
    if clear := [result for result in results if shows_use(result.experiment)]:
        best = max(clear, key=lambda result: abs(result.experiment.effect))
        effect, evidence = best.experiment.effect, best.experiment.sentence
        return Verdict(concept, "yes", evidence, effect, experiments, best.pairs)
    edits = [result.differences for result in results if result.differences is not None]
    evidence, first = " ".join(one.sentence for one in experiments), results[0]
    if not edits:
        evidence += " That does not rule it out."
        return Verdict(
            concept, "unknown", evidence, experiments[-1].effect, experiments, first.pairs
        )
    effect, low, high = paired_interval(np.concatenate(edits))
    if max(-low, high) < MATTERS:
        return Verdict(concept, "no", evidence, effect, experiments, first.pairs)
    evidence += " That is too close to call."
    return Verdict(concept, "unknown", evidence, effect, experiments, first.pairs)


def shows_use(experiment: Experiment) -> bool:
    """An edit may move the answers either way. Exceptions count only if they fare worse."""
    against = experiment.kind != "exceptions" and experiment.high < 0
    return abs(experiment.effect) >= MATTERS and (experiment.low > 0 or against)


def check(concept: str, before: Sequence[Result], after: Sequence[Result]) -> Check:
    """What a fix did to a concept, from the same trials on the model before and after it.

    It is removed if the edits now change less than half as many answers, beyond doubt, and no
    experiment shows it still in use. Exceptions that showed it in use must show that halving too,
    since a model can learn to ignore edits alone. They had a say in how the fix was tuned, so by
    themselves they show a reduction, and no more. Nor can an edit of the very kind that the fix
    trained on, unless exceptions bear it out.
    """
    old, new = verdict(concept, before), verdict(concept, after)
    if not after:
        return Check(concept, "cannot tell", NO_EXPERIMENT)
    if old.uses != "yes" or old.effect is None:
        outcome = "not removed" if new.uses == "yes" else "cannot tell"
        said = "did not use it" if old.uses == "no" else "was not shown to use it"
        return Check(concept, outcome, f"The model {said} before. Now: {new.evidence}", old, new)
    pairs = list(zip(old.experiments, new.experiments, strict=True))
    was, now = next(pair for pair in pairs if pair[0].effect == old.effect)
    edits = [result.differences for result in after if result.differences is not None]
    gone = False
    if edits and new.uses != "yes" and any(result.is_independent for result in after):
        _, low, high = paired_interval(np.concatenate(edits))
        left = max(abs(one.effect) for one in new.experiments)
        gone = max(-low, high, 2 * left) < abs(old.effect) / 2
        real = [(a, b) for a, b in pairs if a.kind == "exceptions" and shows_use(a)]
        gone &= all(b.high < a.effect / 2 for a, b in real)
    if gone:
        outcome = "removed"
    elif has_fallen(was, now):
        outcome = "reduced"
    else:
        outcome = "not removed" if new.uses == "yes" else "cannot tell"
    return Check(concept, outcome, f"Before: {was.sentence} After: {now.sentence}", old, new)


def has_fallen(before: Experiment, after: Experiment) -> bool:
    """Whether the effect is smaller by more than the two intervals allow."""
    noise = np.hypot(before.high - before.low, after.high - after.low) / 2
    return bool(abs(before.effect) - abs(after.effect) > noise)
