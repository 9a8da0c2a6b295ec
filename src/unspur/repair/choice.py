"""Fit repairs, test each, and decide which is kept. The one that was tested is the one shipped."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from unspur.errors import some
from unspur.progress import steps
from unspur.repair import fine_tune, last_layer, summary, with_encoder
from unspur.repair.fix_input import FixInput, Method
from unspur.repair.judge import Judge, Judgement
from unspur.repair.offer import offer_of_blend
from unspur.repair.repaired_model import FineTuned, NewLastLayer
from unspur.run.classifier import Classifier
from unspur.run.records import Fix
from unspur.run.rows import Rows
from unspur.run.validation import stored_validation

_VAL_SHARE = 3  # one in so many units of --val is kept back, to judge on
_TESTING = "Testing your model"
_REPAIRING = "Repairing"
_CHECKING = "Checking the repair"
_ANYWAY = "`--method last-layer` or `--method fine-tune` changes it anyway."
_COLLECT = (
    "Collect labelled images that break the pattern, such as other classes with the marked "
    "concept, and give them with `unspur fix --val`."
)
_TRY_BLEND = (
    "If the encoder knows your classes, `--method blend` may do better. The repaired classifier "
    "then needs the encoder as well as your model."
)
_ONLY_THE_LAST_LAYER = (
    "Of an ONNX model, only the last layer can be changed. Given the PyTorch model that it was "
    "exported from, `fix` can fine-tune the layers below, which removes more of a shortcut."
)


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


def by_method(method: Method, given: FixInput) -> Fix:
    """The user has named it, so it is kept whatever the tests show."""
    with steps([_TESTING, _REPAIRING, _CHECKING]) as begin:
        begin(_TESTING)
        judge = Judge(given, _held_out(given))
        begin(_REPAIRING)
        fix = method.fit(judge.given)
        begin(_CHECKING)
        return _recorded(fix, judge, judge.examine(_loaded(method, fix, given)))


def by_default(given: FixInput) -> Fix:
    """The first candidate that is shown to help and does no harm, or else the model as it is."""
    candidates = _changes_of_the_model(given)
    is_own = bool(candidates)
    held_out = _held_out(given)
    if is_own:
        given, kept_back = _without_some_val(given)
        held_out = [*held_out, *kept_back]

    with steps([_TESTING, _REPAIRING, _CHECKING]) as begin:
        begin(_TESTING)
        judge = Judge(given, held_out)
        if is_own and not judge.shows_a_problem and given.val is None:
            return _not_needed(judge)
        # A table of outputs may give no way to show the problem, and then none to show a gain.
        must_help = is_own or judge.shows_a_problem
        refused: list[str] = []
        for method in candidates or [with_encoder.BLEND]:
            begin(_REPAIRING)
            fix = method.fit(judge.given)
            begin(_CHECKING)
            judgement = judge.examine(_loaded(method, fix, given), fix.cross_validated)
            if not judgement.harm and (judgement.helps or not must_help):
                fix = replace(fix, reasons=[*fix.reasons, *refused])
                return _with_advice(_recorded(fix, judge, judgement), judge, judgement, is_own)
            refused.append(summary.why_refused(fix, judgement))
        why = "No repair was shown to be better, so the model is left as it is."
        return _unchanged(judge, [why, *refused], [_COLLECT], may_offer=is_own)


def _changes_of_the_model(given: FixInput) -> list[Method]:
    """The repairs that give the user's own model back, in the order in which to try them.

    A last layer has only features that memorised the training images. New images make up for that.
    """
    if not given.original.context.has_model:
        return []
    found = [fine_tune.FINE_TUNE] if fine_tune.can_fit(given) else []
    if given.original.inspected_model().layer is not None:
        found.insert(len(found) if given.val is None else 0, last_layer.LAST_LAYER)
    return found


def _held_out(given: FixInput) -> list[Rows]:
    """The run's held-out images, less any that share a unit with those that the fit is given."""
    rows = stored_validation(given.training)
    if rows is None:
        return []
    is_left = rows.ok & (rows.keys != b"")
    val = given.val
    if val is not None:
        is_left &= ~np.isin(rows.keys, val.keys)
        if rows.has_units and val.has_units:
            column = rows.context.settings.unit
            is_left &= ~np.isin(
                rows.data.columns[column], [*filter(None, val.data.columns[column])]
            )
    return [rows.take(is_left)] if is_left.any() else []


def _without_some_val(given: FixInput) -> tuple[FixInput, list[Rows]]:
    """The input without some units of its ``--val`` rows, and their rows."""
    val = given.val
    if val is None:
        return given, []
    units, unit = np.unique(val.units, return_inverse=True)
    if len(units) < 2 * _VAL_SHARE:
        return given, []
    back = unit % _VAL_SHARE == 0
    return replace(given, val=val.take(~back), reserved=val.keys[back]), [val.take(back)]


def _loaded(method: Method, fix: Fix, given: FixInput) -> Classifier:
    assert method.load is not None
    repaired = method.load(fix, given.original)
    repaired.threshold = given.threshold
    return repaired


def _recorded(fix: Fix, judge: Judge, judgement: Judgement) -> Fix:
    """``fix``, with what its tests showed, and with the rows that it was and was not given."""
    given = judge.given
    reserved = [] if fix.method == "none" else [key.decode() for key in given.reserved]
    reasons = fix.reasons
    if reserved:
        kept = f"{len(reserved):,} images were kept from the repair, to test it."
        reasons = [*reasons, kept]
    fix = replace(fix, checks=judgement.checks, reserved=reserved, reasons=reasons)
    return replace(fix, summary=summary.of(fix, judgement, given))


def _with_advice(fix: Fix, judge: Judge, judgement: Judgement, may_offer: bool) -> Fix:
    given = judge.given
    context = given.original.context
    caveats = list(fix.caveats)
    is_removed = all(check.outcome == "removed" for check in fix.checks)
    if may_offer and context.model.format == "onnx" and not is_removed:
        caveats.append(_ONLY_THE_LAST_LAYER)
    if may_offer and judgement.on_held_out:
        caveats += offer_of_blend(given, judgement.on_held_out)
    elif may_offer and fix.method == "none":
        caveats.append(_TRY_BLEND)
    return replace(fix, caveats=caveats)


def _unchanged(judge: Judge, reasons: list[str], caveats: Sequence[str], *, may_offer: bool) -> Fix:
    given = judge.given
    fix = Fix("none", reasons, list(caveats))
    is_compared = given.threshold is not None or (may_offer and judge.has_held_out)
    same = _loaded(NONE, fix, given) if is_compared else None
    judgement = judge.examine(same)
    return _with_advice(_recorded(fix, judge, judgement), judge, judgement, may_offer)


def _not_needed(judge: Judge) -> Fix:
    """For a model that followed no marked concept in the experiments."""
    checks = judge.examine(None).checks
    if not checks:
        why = "Nothing is marked as a shortcut, so the model is left as it is."
        return _unchanged(judge, [f"{why} {_ANYWAY}"], [], may_offer=False)
    is_cleared = all(check.before and check.before.uses == "no" for check in checks)
    found = "does not use" if is_cleared else "could not be shown to use"
    names = some([check.concept for check in checks])
    why = f"In experiments your model {found} {names}, so it is left as it is."
    return _unchanged(judge, [f"{why} {_ANYWAY}"], [], may_offer=not is_cleared)


NONE = Method(leave_alone, load_unchanged, ("prior",))
