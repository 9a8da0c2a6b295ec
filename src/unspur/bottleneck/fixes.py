"""``fix`` on a bottleneck. Each round starts from the trained model, with all the marks so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from unspur.bottleneck.classifier import BottleneckClassifier, cell_box, checkpoint
from unspur.bottleneck.prototype_classifier import PrototypeBottleneck, check_readable
from unspur.cache import digest
from unspur.concepts.catalog import score_concepts
from unspur.errors import InputError, some
from unspur.experiments.paste import mixup, paste
from unspur.progress import bar
from unspur.repair.fix_input import FixInput, Method
from unspur.run.classifier import Classifier
from unspur.run.marks_file import Mark
from unspur.run.records import BottleneckState, Fix
from unspur.run.rows import Rows

if TYPE_CHECKING:
    from unspur.bottleneck.augment import Pastes
    from unspur.bottleneck.model import Bottleneck, Inputs
    from unspur.repair.weights import Weighting


class _Retraining(NamedTuple):
    options: tuple[str, ...]
    in_words: str
    """What it does after removal."""


_TRAINING = ("epochs",)
_PASTING = ("epochs", "bank", "pixels")
_METHODS = {
    "auto": _Retraining(_TRAINING, "Retrained so that using the marked concepts gains it nothing."),
    "remove": _Retraining((), "Nothing was retrained."),
    "retrain": _Retraining(_TRAINING, "Retrained on the same images."),
    "protopdebug": _Retraining(
        _TRAINING, "Retrained to keep other prototypes off the marked patches."
    ),
    "augment": _Retraining(
        _PASTING, "Retrained with marked concepts added to the other classes' images."
    ),
    "reweight": _Retraining(_TRAINING, "Retrained on images weighted to undo the marked concepts."),
    "cbdebug": _Retraining((*_PASTING, "first"), "Retrained on augmented and weighted images."),
}
_SEES_SCORES = ("auto", "reweight", "cbdebug")
_THIN_SAMPLE = 0.1
_SIDE = 224


def methods() -> dict[str, Method]:
    return {
        name: Method(partial(_fit, method=name), _load, retraining.options)
        for name, retraining in _METHODS.items()
    }


def _load(fix: Fix, original: Classifier) -> BottleneckClassifier:
    assert isinstance(original, BottleneckClassifier)
    return type(original)(original.training, BottleneckState.from_part(fix.state))


def _fit(given: FixInput, method: str) -> Fix:
    from unspur.bottleneck.retrain import debug

    if given.val is not None:
        raise InputError("Fixing a bottleneck uses no --val. Score on it with `unspur evaluate`.")
    before = given.original
    training = given.training
    catalog = given.catalog
    assert isinstance(before, BottleneckClassifier)
    forbidden = before.forbidden(given.marks, catalog)
    shortcuts = [mark for mark in given.marks if not mark.accepted]
    unreached = [mark for mark in shortcuts if not before.reach(catalog.of_mark(mark)).any()]
    scored = catalog.shortcuts([mark for mark in shortcuts if mark in unreached or mark.examples])

    network = before.network()
    rows = training.rows
    options = dict(given.options)
    x, unreadable = before.row_inputs(network, rows)
    check_readable(rows, unreadable)
    donors = rows
    if "bank" in options:
        donors = Rows.read(before.context, options["bank"], split=None, labelled=False)
        options["bank"], unreadable = before.row_inputs(network, donors)
        if unreadable:
            listed = some((donors.files[row] for row in unreadable), 3)
            raise InputError(f"Cannot read {listed}. Take them out of the bank.")
    if options.pop("pixels", False):
        options["paste"] = partial(_paste_pixels, before, network, x, donors.files)
    trained = training.store.version(BottleneckState)
    scores = score_concepts(scored, rows)
    marked = digest(forbidden, scores)
    with checkpoint(training, trained, method, given.seed, repr(given.options), marked) as file:
        debugged = debug(
            network,
            x,
            rows.y,
            forbidden,
            method=method,
            scores=scores,
            units=rows.units if rows.has_units else None,
            seed=given.seed,
            checkpoint=file,
            **options,
        )
        after = before.from_network(training, debugged.model, x)
    weighting = debugged.weighting
    size = weighting.effective_size if weighting else None
    # A concept that a reviewer may have seen or marked keeps its name, though its guess may change.
    known = before.used.any(0) | forbidden.any(0)
    names = np.where(known, before.state.names, after.state.names).tolist()
    return Fix(
        method,
        _reasons(method, before, after, weighting),
        _caveats(method, after, size, shortcuts, unreached),
        replace(after.state, names=names, trained=trained, effective_size=size).to_part(),
    )


def _paste_pixels(
    model: BottleneckClassifier,
    network: Bottleneck,
    x: Inputs,
    donors: Sequence[str],
    pastes: Pastes,
) -> np.ndarray:
    """CutMix or mixup on the images themselves, which then go through the network again."""
    from unspur.bottleneck.model import MIXUP_SHARE
    from unspur.encode.stream import batch_size, batches

    files = model.training.rows.files
    if not all(files):
        raise InputError("This run was made from embeddings alone. Leave out --pixels.")

    read = partial(model.context.open_image, at_least=_SIDE)

    def picture(at: int) -> Image.Image:
        image = read(files[pastes.rows[at]])
        sources = [read(donors[donor]) for donor in pastes.donors[at]]
        if not isinstance(model, PrototypeBottleneck):
            return mixup(image, sources[0], share=MIXUP_SHARE)
        grid = model.state.grid
        cells = (pastes.targets[at] * grid).astype(int) @ (grid, 1)
        for source, place, cell in zip(sources, pastes.places[at], cells, strict=True):
            image = paste(image, source, cell_box(place, grid), at=cell_box(cell, grid))
        return image

    pasted = x[np.arange(len(x))]
    with bar("Augmenting images", len(pastes.rows)) as advance:
        for batch in batches(range(len(pastes.rows)), batch_size()):
            pictures = [picture(at) for at in batch]
            pasted[pastes.rows[batch]] = model.picture_inputs(network, pictures)
            advance(len(batch))
    return pasted


def _reasons(
    method: str,
    before: BottleneckClassifier,
    after: BottleneckClassifier,
    weighting: Weighting | None,
) -> list[str]:
    noun = before.NOUN
    was = before.used.any(0)
    now = after.used.any(0)
    reasons = [
        f"Removed {after.removed.any(0).sum()} {noun}, of which the model used "
        f"{(after.removed & before.used).any(0).sum()}.",
        _METHODS[method].in_words,
        f"It used {was.sum()} {noun} and now uses {now.sum()}, {(now & ~was).sum()} of them new.",
    ]
    if weighting:
        size = weighting.effective_size
        n = len(weighting.weights)
        reasons.append(f"The weights' effective sample size is {size:,.0f} of {n:,} images.")
    return reasons


def _caveats(
    method: str,
    after: BottleneckClassifier,
    effective_size: float | None,
    shortcuts: list[Mark],
    unreached: list[Mark],
) -> list[str]:
    n = len(after.training.rows)
    classes = after.context.classes
    caveats = []
    if not shortcuts:
        caveats.append("Nothing is marked, so no shortcut was removed. Use `unspur mark` first.")
    if unreached and method not in _SEES_SCORES:
        listed = some(mark.concept for mark in unreached)
        caveats.append(
            f"No concept shows {listed}, so {method} ignored it. Use the default method."
        )
    if effective_size is not None and effective_size < _THIN_SAMPLE * n:
        caveats.append("A few images carry most of the weight, so the result may vary by seed.")
    if bare := [name for name, used in zip(classes, after.used, strict=True) if not used.any()]:
        caveats.append(f"No concept is left for {some(bare)}. Undo a mark, or accept a concept.")
    if abstained := after.state.abstained:
        caveats.append(f"The model abstains on {abstained:,} of its {n:,} training images.")
    return caveats
