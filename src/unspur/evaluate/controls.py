"""What a fix is compared with: the same repair with no marks, and the encoder alone."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unspur import methods
from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.data.dataset import Data
from unspur.errors import InputError
from unspur.progress import log, quiet
from unspur.repair import with_encoder
from unspur.repair.fix_input import FixInput
from unspur.run.classifier import Classifier
from unspur.run.context import Context
from unspur.run.records import Control, Fix
from unspur.run.rows import Rows

_KEPT_OF_VAL = ("y", "units", "embeddings", "logits")


def repeatable(fix: Fix, given: FixInput) -> Fix:
    """The fix, with what `without_marks` will need of its input."""
    val = {}
    if given.val is not None:
        val = {name: getattr(given.val, name) for name in ("files", *_KEPT_OF_VAL)}
    options = json.loads(json.dumps(given.options, default=str))
    if "bank" in options:
        options["bank"] = str(Path(str(options["bank"])).absolute())
    return replace(fix, seed=given.seed, options=options, val=val)


def without_marks(fix: Fix, original: Classifier, catalog: Catalog) -> Classifier:
    """The fix's method, options, seed, rows and extent, with nothing marked. Fitted once."""
    if not fix.marks:
        return methods.load(fix, original)
    if fix.options is None:
        raise InputError("This fix does not record its options. Run `unspur fix` again.")
    val = _val_rows(fix, original.context)
    store = original.training.store
    how = [fix.method, fix.options, fix.seed, fix.extent, fix.reserved]
    about = json.dumps([*how, fix.stamp, fix.inputs], sort_keys=True)
    arrays = (value for value in fix.val.values() if isinstance(value, np.ndarray))
    stamp = digest(about, fix.val_keys, *sorted(map(digest, arrays)))
    control = store.optional(Control)
    if control is None or control.stamp != stamp:
        log.info("Fitting the same repair with no marks, as a control. It is kept for next time.")
        given = FixInput(original, catalog, [], val, fix.seed, fix.options)
        given = replace(given, reserved=np.array(fix.reserved, "S32"), extent=fix.extent)
        if val is not None:
            given = replace(given, val=given.without_reserved(val))
        with quiet():
            fitted = methods.fit(fix.method, given)
        control = Control(fitted.method, fitted.reasons, state=fitted.state, stamp=stamp)
        with suppress(OSError):  # a read-only run can still be evaluated
            store.commit(control)
    return methods.load(replace(control, threshold=fix.threshold), original)


def zero_shot(repaired: Classifier, original: Classifier, catalog: Catalog) -> Classifier | None:
    """None unless the encoder takes part in the repaired model, and the classes have names."""
    if not repaired.uses_encoder or original.context.class_vectors is None:
        return None
    return with_encoder.load(with_encoder.zero_shot(FixInput(original, catalog, [])), original)


def _val_rows(fix: Fix, context: Context) -> Rows | None:
    if not fix.val:
        return None
    files = fix.val["files"]
    known = {name: fix.val[name] for name in _KEPT_OF_VAL}
    labels = [context.classes[c] for c in known["y"]]
    data = Data(files, files, labels, pd.DataFrame(index=range(len(files))), context.store.path)
    return Rows(context, data, keys=fix.val_keys, ok=np.ones(len(files), bool), **known)
