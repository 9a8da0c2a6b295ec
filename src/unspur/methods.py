"""The methods by name: fitting a fix, loading one, and telling whether it is still current."""

from dataclasses import replace
from typing import Literal

import numpy as np

from unspur.bottleneck import fixes as bottleneck_fixes
from unspur.concepts.catalog import Catalog
from unspur.errors import InputError, some
from unspur.metrics.accuracy import decide
from unspur.repair import choice, fine_tune, last_layer, with_encoder
from unspur.repair.fix_input import FixInput, Method
from unspur.repair.judge import untested
from unspur.run.classifier import Classifier
from unspur.run.records import BottleneckState, Fix, Summary
from unspur.run.store import RunStore

BLACK_BOX_METHODS = {
    "auto": Method(choice.by_default, None, ("prior",)),
    "blend": with_encoder.BLEND,
    "last-layer": last_layer.LAST_LAYER,
    "fine-tune": fine_tune.FINE_TUNE,
    "none": choice.NONE,
    "transfer": Method(with_encoder.transfer, with_encoder.load, ("good",)),
    "transfer-ensemble": Method(
        with_encoder.transfer_ensemble, with_encoder.load, ("good", "ensemble")
    ),
    "zero-shot": Method(with_encoder.zero_shot, with_encoder.load),
}
BOTTLENECK_METHODS = bottleneck_fixes.methods()


def fit(name: str, given: FixInput, *, threshold: float | None = None, check: bool = False) -> Fix:
    """Fit a repair, and record in it what it was made from. It is not stored.

    ``check`` also tests by experiment what it did to each marked concept.
    """
    method = _named(name, given.original)
    store = given.training.store
    if stray := [option for option in given.options if option not in method.options]:
        raise InputError(f"The method {name!r} does not take {some(stray)}. Leave it out.")
    decide(np.zeros((0, len(store.settings.classes))), threshold)  # refuses a bad one before work
    given = replace(given, threshold=threshold)
    definitions = given.catalog.definitions(given.marks)
    fix = _fit_and_check(method, given) if check else method.fit(given)
    return replace(
        fix,
        marks=list(given.marks),
        threshold=threshold,
        stamp=_stamp(store),
        inputs=store.read(Summary).inputs,
        definitions=definitions,
        val_keys=np.zeros(0, "S32") if given.val is None else given.val.keys,
    )


def load(fix: Fix, original: Classifier) -> Classifier:
    """The repaired classifier."""
    method = _named(fix.method, original)
    assert method.load is not None
    repaired = method.load(fix, original)
    repaired.threshold = fix.threshold
    return repaired


def what_changed(fix: Fix, catalog: Catalog) -> Literal["inputs", "marks"] | None:
    """Why the fix is outdated, if it is. After a change of marks it can still be run."""
    store = catalog.sources.context.store
    if fix.stamp != _stamp(store) or fix.inputs not in (None, store.read(Summary).inputs):
        return "inputs"
    marks = catalog.marks_in_force()
    if fix.marks != marks or fix.definitions != catalog.definitions(marks):
        return "marks"
    return None


def _fit_and_check(method: Method, given: FixInput) -> Fix:
    if given.original.context.settings.is_bottleneck:
        why = "It was retrained on every training image. `unspur probe` tests it on edited ones."
        return replace(method.fit(given), checks=untested(given, why))
    is_a_choice = method.load is None  # among other methods, each of which it has tested
    return method.fit(given) if is_a_choice else choice.by_method(method, given)


def _named(name: str, original: Classifier) -> Method:
    methods = BOTTLENECK_METHODS if original.context.settings.is_bottleneck else BLACK_BOX_METHODS
    if name not in methods:
        raise InputError(f"There is no method {name!r} for this run. Use {some(methods, 9)}.")
    return methods[name]


def _stamp(store: RunStore) -> str:
    return store.read(Summary).stamp + (store.version(BottleneckState) or "")
