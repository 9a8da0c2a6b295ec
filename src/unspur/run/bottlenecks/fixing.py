"""``fix`` on a bottleneck. Each round starts from the trained model, with all the marks so far."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unspur.bottleneck.augment import Pastes
from unspur.bottleneck.model import MIXUP_SHARE, Bottleneck, Inputs
from unspur.bottleneck.retrain import Debugged, debug
from unspur.data.dataset import read_data
from unspur.data.images import open_image
from unspur.encode.stream import batch_size, batches
from unspur.errors import InputError, some
from unspur.progress import bar
from unspur.repair.paste import mixup, paste
from unspur.run import scoring
from unspur.run.bottlenecks import models
from unspur.run.bottlenecks.findings import findings
from unspur.run.bottlenecks.stored import Concepts, cell_box
from unspur.run.kind import Fix, Request
from unspur.run.marks import Mark

if TYPE_CHECKING:
    from unspur.run.core import Run

_PASTING = ("epochs", "bank", "pixels")
# Each method, the options that it takes, and what it does after removal.
METHODS = {
    "auto": (("epochs",), "Retrained with what the marks say about the label already given."),
    "remove": ((), "Nothing was retrained."),
    "retrain": (("epochs",), "Retrained on the same images."),
    "protopdebug": (("epochs",), "Retrained to keep other prototypes off the marked patches."),
    "augment": (_PASTING, "Retrained with marked concepts added to the other classes' images."),
    "reweight": (("epochs",), "Retrained on images weighted to undo the marked concepts."),
    "cbdebug": ((*_PASTING, "first"), "Retrained on augmented and weighted images."),
}
_SEES_SCORES = ("auto", "reweight", "cbdebug")
_THIN_SAMPLE = 0.1
_SIDE = 224


def fit(run: Run, request: Request) -> Fix:
    method, options = request.method, dict(request.options)
    if method not in METHODS:
        raise InputError(f"There is no method {method!r} for this run. Use {some(METHODS, 9)}.")
    if stray := [name for name in options if name not in METHODS[method][0]]:
        raise InputError(f"The method {method!r} does not take {some(stray)}. Leave it out.")
    if request.val is not None:
        raise InputError("Fixing a bottleneck uses no --val. Score on it with `unspur evaluate`.")
    own, rows = Concepts(run, run.part("trained")), run.training
    marked = own.marked(request.marks)
    shortcuts = [mark for mark in request.marks if not mark.accepted]
    beyond = [mark for mark in shortcuts if not own.reach(mark).any()]
    measured = [mark for mark in shortcuts if mark in beyond or mark.examples]
    names = dict.fromkeys(name for mark in measured for name in scoring.expand(run, mark.concept))

    model = models.load(own)
    backbone = getattr(model, "backbone", None)
    x = models.training_inputs(run, backbone)
    donors = rows.files
    if "bank" in options:
        donors = read_data(options["bank"], split=None, labelled=False).files
        options["bank"] = _bank(run, donors, model)
    if options.pop("pixels", False) and backbone is None:
        options["paste"] = lambda pastes: _on_pixels(own, x, donors, pastes)
    about = [run.folder.version("trained"), method, request.seed, repr(request.options), *names]
    with models.checkpoint(run, about, hashlib.sha256(marked.tobytes()).hexdigest()) as checkpoint:
        debugged = debug(
            model,
            x,
            rows.y,
            marked,
            method=method,
            scores=run.scores(list(names)),
            seed=request.seed,
            checkpoint=checkpoint,
            **options,
        )
        after = models.describe(run, debugged.model, x)
    state = after.state | {"trained": run.folder.version("trained")}
    if debugged.weighting:
        state["effective_size"] = debugged.weighting.effective_size
    reasons = _reasons(method, own, after, debugged)
    caveats = _caveats(method, after, debugged, shortcuts, beyond)
    return Fix(method, reasons, caveats, state, {"findings": {"table": findings(after)}})


def _bank(run: Run, files: Sequence[str], model: Bottleneck) -> Inputs:
    bank: Inputs
    if run.kind == "prototypes":
        bank, failures = models.inputs(run, files, getattr(model, "backbone", None))
        unreadable = [files[row] for row in failures]
    else:
        encoded = run.encoder.images(files, ray=run.ray)
        bank, unreadable = encoded.vectors, list(encoded.failures)
    if unreadable:
        raise InputError(f"Cannot read {some(unreadable, 3)}. Take them out of the bank.")
    return bank


def _on_pixels(own: Concepts, x: Inputs, donors: Sequence[str], pastes: Pastes) -> np.ndarray:
    """CutMix or mixup on the images themselves, which then go through the network again."""
    run = own.run
    if not all(files := run.training.files):
        raise InputError("This run was made from embeddings alone. Leave out --pixels.")
    encode: Callable[[Sequence[Image.Image]], np.ndarray]
    encode = models.frozen_backbone(run).pictures if own.are_prototypes else run.encoder.pictures

    def picture(at: int) -> Image.Image:
        image = open_image(files[pastes.rows[at]], at_least=_SIDE)
        sources = [open_image(donors[donor], at_least=_SIDE) for donor in pastes.donors[at]]
        if not own.are_prototypes:
            return mixup(image, sources[0], share=MIXUP_SHARE)
        grid = own.state["grid"]
        cells = (pastes.targets[at] * grid).astype(int) @ (grid, 1)
        for source, place, cell in zip(sources, pastes.places[at], cells, strict=True):
            image = paste(image, source, cell_box(place, grid), at=cell_box(cell, grid))
        return image

    pasted = x[np.arange(len(x))]
    with bar("Augmenting images", len(pastes.rows)) as advance:
        for batch in batches(range(len(pastes.rows)), batch_size()):
            pasted[pastes.rows[batch]] = encode([picture(at) for at in batch])
            advance(len(batch))
    return pasted


def _reasons(method: str, before: Concepts, after: Concepts, debugged: Debugged) -> list[str]:
    noun = "prototypes" if before.are_prototypes else "concepts"
    was, now = before.used.any(0), after.used.any(0)
    reasons = [
        f"Removed {after.removed.any(0).sum()} {noun}, of which the model used "
        f"{(after.removed & before.used).any(0).sum()}.",
        METHODS[method][1],
        f"It used {was.sum()} {noun} and now uses {now.sum()}, {(now & ~was).sum()} of them new.",
    ]
    if weighting := debugged.weighting:
        size, n = weighting.effective_size, len(weighting.weights)
        reasons.append(f"The weights' effective sample size is {size:,.0f} of {n:,} images.")
    return reasons


def _caveats(
    method: str, after: Concepts, debugged: Debugged, shortcuts: list[Mark], beyond: list[Mark]
) -> list[str]:
    n, caveats = len(after.run.training), []
    if not shortcuts:
        caveats.append("Nothing is marked, so no shortcut was removed. Use `unspur mark` first.")
    if beyond and method not in _SEES_SCORES:
        listed = some(mark.concept for mark in beyond)
        caveats.append(
            f"No concept shows {listed}, so {method} ignored it. Use the default method."
        )
    if debugged.weighting and debugged.weighting.effective_size < _THIN_SAMPLE * n:
        caveats.append("A few images carry most of the weight, so the result may vary by seed.")
    if bare := [c for c, used in zip(after.run.classes, after.used, strict=True) if not used.any()]:
        caveats.append(f"No concept is left for {some(bare)}. Undo a mark, or accept a concept.")
    if abstained := after.state["abstained"]:
        caveats.append(f"The model abstains on {abstained:,} of its {n:,} training images.")
    return caveats
