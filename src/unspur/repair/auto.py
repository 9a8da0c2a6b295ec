"""``fix --method auto`` for the user's own model: take the smallest change that is shown to work.

The candidates are the model as it is, a new last layer, and fine-tuning. Each is tried in the same
experiments, on images that are kept back from it.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from unspur.errors import some
from unspur.experiments.exceptions import Observation
from unspur.experiments.verdicts import LARGE, MATTERS, Outcome, shows_use
from unspur.repair import fine_tune, last_layer, with_encoder
from unspur.repair.checking import RepairTest
from unspur.repair.fix_input import FixInput
from unspur.repair.repaired_model import FineTuned, NewLastLayer
from unspur.run.classifier import Classifier
from unspur.run.experiment_records import Experiment
from unspur.run.records import Fix
from unspur.run.rows import Rows

_VAL_SHARE = 3  # one in so many --val images is kept back to compare the candidates on
_TRY_BLEND = (
    "If the encoder knows your classes, `--method blend` may do better. The repaired classifier "
    "then needs the encoder as well as your model."
)


@dataclass(frozen=True)
class _Candidate:
    fix: Fix
    outcomes: Mapping[str, Outcome]
    observed: dict[str, Observation]


@dataclass(frozen=True)
class _Score:
    """Over the experiments in which the unrepaired model followed a marked concept."""

    effect: float
    accuracy: float
    """The mean of the accuracy on usual images and on counterexamples."""
    noise: float
    """The reach of that accuracy's 95% interval."""
    on_val: float | None = None

    @property
    def worst(self) -> float:
        """The accuracy on whichever fares worse, usual images or counterexamples."""
        return self.accuracy - self.effect / 2

    def in_words(self, name: str) -> str:
        said = f"the marked concepts change {self.effect:.0%} of its answers"
        said += f", and {self.accuracy:.0%} are right"
        if self.on_val is not None:
            on_val = f"{self.on_val:.0%} right on --val images that were kept back"
            said = f"{on_val}; {said}" if self.noise else on_val
        return f"{name}: {said}."

    def improves_on(self, old: "_Score", chance: float) -> bool:
        """The old model has memorised these images, so only a clear loss of accuracy counts."""
        least = max(old.accuracy - old.noise - MATTERS, chance)
        return self.effect < old.effect - MATTERS and self.accuracy > least


def picks(given: FixInput) -> bool:
    """Whether the user's own model can be changed. Otherwise the default is ``blend``."""
    context = given.original.context
    if not context.has_model:
        return False
    return given.original.inspected_model().layer is not None or fine_tune.can_fit(given)


def leave_alone(given: FixInput) -> Fix:
    return Fix("none", ["The model is left as it is."])


def load_unchanged(fix: Fix, original: Classifier) -> Classifier:
    """The original, as a classifier that can be exported."""
    context = original.context
    if context.has_model:
        model = original.inspected_model()
        if model.layer is not None:
            return NewLastLayer(original.training, model.layer)
        if model.is_trainable:
            return FineTuned(original.training, {})
    return copy(original)


def fit(given: FixInput) -> Fix:
    if not picks(given):
        return with_encoder.blend(given)
    test = RepairTest.of(given)
    is_needed = bool(test.used or test.observed_before)
    if not is_needed and given.val is None:
        if given.options.get("prior"):
            return test.recorded_in(last_layer.fit(given), {}, dict)
        return _not_needed(test)

    rehearsal, kept_back = _without_some_val(test.rehearsal)
    old = _Candidate(leave_alone(given), test.before, test.observed_before)
    old_score = _score(test, old, given.original, kept_back)
    chance = 1 / len(given.original.context.classes)
    tried = [old_score.in_words("Your model")]
    better: list[tuple[_Candidate, _Score]] = []
    for method, name, possible in (
        (last_layer, "With a new last layer", given.original.context.model.layer is not None),
        (fine_tune, "Fine-tuned", fine_tune.can_fit(given) and is_needed),
    ):
        if not possible:
            continue
        fix = method.fit(rehearsal)
        repaired = _at_threshold(method.load(fix, given.original), given)
        new = _Candidate(fix, test.run(repaired), test.observe(repaired))
        score = _score(test, new, repaired, kept_back)
        tried.append(score.in_words(name))
        learns_val = given.val is not None and method is last_layer
        holds_on_val = learns_val and (score.on_val or 0) >= (old_score.on_val or 0)
        if score.improves_on(old_score, chance) or holds_on_val:
            better.append((new, score))
        if _is_enough(test, old, new):
            break

    if not better:
        why = "No repair was shown to be better, so the model is left as it is."
        return _unchanged(test, [why, *tried], [*_more_with_the_source(given), _TRY_BLEND])
    # A new last layer sits on features that have memorised the images, which flatters it.
    chosen, first = better[0]
    deeper, second = better[-1]
    if (second.on_val or 0) >= (first.on_val or 0) and second.worst > first.worst - LARGE:
        chosen = deeper
    fix = chosen.fix
    after = chosen.outcomes
    if test.observed_before or kept_back is not None:  # it can learn from what it was compared on
        method = last_layer if fix.method == "last-layer" else fine_tune
        fix = method.fit(test.given)
        after = test.run(_at_threshold(method.load(fix, given.original), given))
    fix = test.recorded_in(fix, after, lambda: chosen.observed)
    compared = "Compared, on images that were kept back from them:"
    reasons = [*fix.reasons, compared, *(f"  {line}" for line in tried)]
    return replace(fix, reasons=reasons, caveats=[*fix.caveats, *_more_with_the_source(given, fix)])


def _at_threshold(repaired: Classifier, given: FixInput) -> Classifier:
    repaired.threshold = given.threshold
    return repaired


def _telling(test: RepairTest, candidate: _Candidate) -> list[Experiment]:
    """The experiments in which the unrepaired model followed a marked concept."""
    found = [observed.experiment for observed in candidate.observed.values()]
    for name in test.used:
        results = zip(test.before[name].results, candidate.outcomes[name].results, strict=True)
        found += [new.experiment for old, new in results if shows_use(old)]
    return found


def _score(
    test: RepairTest, candidate: _Candidate, classifier: Classifier, kept_back: Rows | None
) -> _Score:
    on_val = None
    if kept_back is not None:
        on_val = float((classifier.logits(kept_back).argmax(axis=1) == kept_back.y).mean())
    found = _telling(test, candidate)
    if not found:
        return _Score(0.0, 0.0, 0.0, on_val)
    images = np.array([one.images for one in found])
    effect = np.average([abs(one.effect) for one in found], weights=images)
    both = [(one.right_as_usual + one.right_against) / 2 for one in found]
    noise = 1.96 * np.sqrt(0.125 / images.sum())
    return _Score(float(effect), float(np.average(both, weights=images)), float(noise), on_val)


def _is_enough(test: RepairTest, old: _Candidate, new: _Candidate) -> bool:
    """Whether the concepts are gone, with every sort of image about as right as usual ones were."""
    checks = test.checks(new.outcomes, lambda: new.observed)
    needed = {*test.used, *test.observed_before}
    are_gone = all(check.outcome == "removed" for check in checks if check.concept in needed)
    return are_gone and all(
        min(now.right_as_usual, now.right_against) > was.right_as_usual - LARGE
        for was, now in zip(_telling(test, old), _telling(test, new), strict=True)
    )


def _without_some_val(given: FixInput) -> tuple[FixInput, Rows | None]:
    """The input without some units of its ``--val`` rows, and their rows."""
    val = given.val
    if val is None:
        return given, None
    units, unit = np.unique(val.units, return_inverse=True)
    if len(units) < 2 * _VAL_SHARE:
        return given, None
    back = unit % _VAL_SHARE == 0
    return replace(given, val=val.take(~back)), val.take(back)


def _unchanged(test: RepairTest, reasons: list[str], caveats: list[str] | None = None) -> Fix:
    given = test.source
    after = test.before
    if given.threshold is not None:
        after = test.run(_at_threshold(copy(given.original), given))
    return test.recorded_in(
        Fix("none", reasons, caveats or []), after, lambda: test.observed_before
    )


def _not_needed(test: RepairTest) -> Fix:
    """For a model that followed no marked concept in the experiments."""
    anyway = "`--method last-layer` or `--method fine-tune` changes it anyway."
    checks = test.checks({}, dict)
    if not checks:
        why = "Nothing is marked as a shortcut, so the model is left as it is."
        return _unchanged(test, [f"{why} {anyway}"])
    is_cleared = all(check.before and check.before.uses == "no" for check in checks)
    found = "does not use" if is_cleared else "could not be shown to use"
    names = some([check.concept for check in checks])
    why = f"In experiments your model {found} {names}, so it is left as it is."
    return _unchanged(test, [f"{why} {anyway}"], [] if is_cleared else [_TRY_BLEND])


def _more_with_the_source(given: FixInput, fix: Fix | None = None) -> list[str]:
    is_done = fix is not None and all(check.outcome == "removed" for check in fix.checks)
    if given.original.context.model.format != "onnx" or is_done:
        return []
    return [
        "Of an ONNX model, only the last layer can be changed. Given the PyTorch model that it was "
        "exported from, `fix` can fine-tune the layers below, which removes more of a shortcut."
    ]
