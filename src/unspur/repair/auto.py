"""``fix --method auto`` for the user's own model: take the smallest change that is shown to work.

The candidates are the model as it is, a new last layer, and fine-tuning. Each is tried in the same
experiments, on images that are kept back from it until then.
"""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from unspur.errors import some
from unspur.experiments.trials import Z
from unspur.experiments.verdicts import MATTERS
from unspur.repair import fine_tune, last_layer, with_encoder
from unspur.repair.checking import RepairTest, Results
from unspur.repair.fix_input import FixInput
from unspur.repair.repaired_model import FineTuned, NewLastLayer
from unspur.run.classifier import Classifier
from unspur.run.records import Fix
from unspur.run.rows import Rows

_VAL_SHARE = 3  # one in so many --val images is kept back to compare the candidates on
_TRY_BLEND = (
    "If the encoder knows your classes, `--method blend` may do better. The repaired classifier "
    "then needs the encoder as well as your model."
)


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
        said = f"{self.effect:.0%} of answers follow the marks, {self.accuracy:.0%} are right"
        if self.on_val is not None:
            on_val = f"{self.on_val:.0%} right on --val images that were kept back"
            said = f"{on_val}; {said}" if self.noise else on_val
        return f"{name}: {said}."

    def improves_on(self, old: "_Score", chance: float) -> bool:
        """The old model has memorised these images, so only a clear loss of accuracy counts."""
        least = max(old.accuracy - old.noise - MATTERS / 2, chance)
        return self.effect < old.effect - MATTERS / 2 and self.accuracy > least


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
    used = {
        name: [i for i, result in enumerate(results) if abs(result.experiment.effect) >= MATTERS]
        for name, results in test.before.items()
    }
    if not any(used.values()) and given.val is None:
        if given.options.get("prior"):
            return replace(last_layer.fit(given), checks=test.checks({}))
        return _not_needed(test)

    rehearsal, kept_back = _rehearsal(test.given)

    def score(classifier: Classifier, results: Results) -> _Score:
        found = [results[name][i].experiment for name, trials in used.items() for i in trials]
        on_val = None
        if kept_back is not None:
            on_val = float((classifier.logits(kept_back).argmax(axis=1) == kept_back.y).mean())
        if not found:
            return _Score(0.0, 0.0, 0.0, on_val)
        images = np.array([one.images for one in found])
        effect = np.average([abs(one.effect) for one in found], weights=images)
        both = [(one.right_as_usual + one.right_against) / 2 for one in found]
        noise = Z * np.sqrt(0.125 / images.sum())
        return _Score(float(effect), float(np.average(both, weights=images)), float(noise), on_val)

    old = score(given.original, test.before)
    chance = 1 / len(given.original.context.classes)
    tried = [old.in_words("Your model")]
    candidates: list[tuple[Fix, _Score]] = []
    for method, name, possible in (
        (last_layer, "With a new last layer", given.original.context.model.layer is not None),
        (fine_tune, "Fine-tuned", fine_tune.can_fit(given) and any(used.values())),
    ):
        if not possible:
            continue
        fix = method.fit(rehearsal)
        repaired = method.load(fix, given.original)
        after = test.run(repaired)
        fix = replace(fix, checks=test.checks(after))
        new = score(repaired, after)
        tried.append(new.in_words(name))
        learns_val = given.val is not None and method is last_layer
        if new.improves_on(old, chance) or (learns_val and (new.on_val or 0) >= (old.on_val or 0)):
            candidates.append((fix, new))
        if _is_enough(fix, after, test.before, used):
            break

    if not candidates:
        why = "No repair was shown to be better, so the model is left as it is."
        return _unchanged(test, [why, *tried], [*_more_with_the_source(given), _TRY_BLEND])
    # A new last layer sits on features that have memorised the images, which flatters it.
    fix, first = candidates[0]
    deeper, second = candidates[-1]
    if (second.on_val or 0) >= (first.on_val or 0) and second.worst > first.worst - MATTERS:
        fix = deeper
    method = last_layer if fix.method == "last-layer" else fine_tune
    fix = replace(method.fit(test.given), checks=fix.checks)
    compared = "Compared, on images that were kept back from them:"
    caveats = [*fix.caveats, *_more_with_the_source(given, fix)]
    return replace(
        fix, reasons=[*fix.reasons, compared, *(f"  {t}" for t in tried)], caveats=caveats
    )


def _is_enough(fix: Fix, after: Results, before: Results, used: dict[str, list[int]]) -> bool:
    """Whether the concepts are gone, with every sort of image about as right as usual ones were."""
    pairs = [(before[name][i], after[name][i]) for name, trials in used.items() for i in trials]
    are_gone = all(check.outcome == "removed" for check in fix.checks if used.get(check.concept))
    return are_gone and all(
        min(new.experiment.right_as_usual, new.experiment.right_against)
        > old.experiment.right_as_usual - MATTERS
        for old, new in pairs
    )


def _rehearsal(given: FixInput) -> tuple[FixInput, Rows | None]:
    """The input without its reserved rows, and the ``--val`` rows that it is not given either."""
    given = replace(given, is_rehearsal=True)
    val = given.val
    if val is None or len(val) < 2 * _VAL_SHARE:
        return given, None
    rank = np.argsort(np.argsort(val.keys, kind="stable"))
    back = rank % _VAL_SHARE == 0
    return replace(given, val=val.take(~back)), val.take(back)


def _unchanged(test: RepairTest, reasons: list[str], caveats: list[str] | None = None) -> Fix:
    return Fix("none", reasons, caveats or [], checks=test.checks(test.before))


def _not_needed(test: RepairTest) -> Fix:
    """For a model that followed no marked concept in the experiments."""
    anyway = "`--method last-layer` or `--method fine-tune` changes it anyway."
    checks = test.checks(test.before)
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
