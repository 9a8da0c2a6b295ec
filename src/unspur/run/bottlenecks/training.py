"""``train``: make a run that holds an interpretable model."""

from __future__ import annotations

from typing import Any

import numpy as np

from unspur.bottleneck.backbone import FROZEN_BACKBONE, TRAINED_BACKBONE
from unspur.bottleneck.model import Bottleneck, Inputs
from unspur.bottleneck.prototypes import PIPNet, prototype_count, train_prototypes
from unspur.bottleneck.text import train_concepts
from unspur.concepts import vocabulary
from unspur.encode import hardware, hub
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.progress import log
from unspur.run import marking, scoring, training
from unspur.run import marks as marks_file
from unspur.run.bottlenecks import models
from unspur.run.bottlenecks.findings import findings
from unspur.run.core import Run
from unspur.run.folder import Folder, write_json


def train(
    data: Any,
    out: StrPath,
    *,
    kind: str,
    backbone: StrPath | None,
    train_backbone: bool | None,
    epochs: int | None,
    seed: int,
    words: list[str] | None,
    **options: Any,
) -> Run:
    earlier = _prototype_vectors(out)
    with training.start(data, out, kind=kind, vocabulary=words, **options) as (run, rows):
        run.settings["backbone"] = _choose(backbone, train_backbone) if kind != "concepts" else None
        network = None
        if kind == "prototypes":  # A bad backbone should not wait for the encoder.
            network = models.trainable(run)
            models.inputs(run, rows.files[:1], network)
        training.store(run, rows)
        x, y = models.training_inputs(run, network), run.training.y
        model: Bottleneck
        with models.checkpoint(run, epochs, seed) as checkpoint:
            if kind == "prototypes":
                model = _untrained(x, len(run.classes), network)
                train_prototypes(model, x, y, epochs=epochs, seed=seed, checkpoint=checkpoint)
            else:
                text = vocabulary.vectors(run.encoder, words or vocabulary.phrases())
                model = train_concepts(run.training.embeddings, y, text)
            own = models.describe(run, model, x)
            table = findings(own)
            run.folder.commit(
                trained=own.state, findings={"table": table}, sight=marking.sight(run)
            )
    if earlier is not None and not np.array_equal(earlier, own.state["model/vectors"]):
        _retire_ids(run)
    return run


def _choose(backbone: StrPath | None, trained: bool | None) -> dict[str, Any]:
    trained = hardware.has_gpu() if trained is None else trained
    default = TRAINED_BACKBONE if trained else FROZEN_BACKBONE
    try:
        name, revision = hub.identify(str(backbone or default))
    except InputError as error:
        raise InputError(
            f"The backbone {backbone or default} cannot be found or downloaded. Give --backbone a "
            "hub name, or a folder that holds config.json and model.safetensors."
        ) from error
    return {"name": name, "revision": revision, "trained": trained}


def _untrained(x: Inputs, classes: int, network: Any) -> PIPNet:
    grid, channels = (network.grid, network.channels) if network else x[np.arange(1)].shape[2:]
    count = prototype_count(len(x), classes)
    return PIPNet(classes, channels, grid, prototypes=count, backbone=network).to(hardware.device())


def _prototype_vectors(out: StrPath) -> np.ndarray | None:
    try:
        return (Folder(out).part("trained") or {}).get("model/vectors")
    except InputError:
        return None


def _retire_ids(run: Run) -> None:
    """An id means nothing in another model, and must not remove whatever now has that number."""
    with marks_file.editing(run.path) as marks:
        if old := [mark for mark in marks if scoring.sort_of(mark.concept) == "prototype"]:
            write_json(file := run.path / "marks.retired.json", [mark.to_json() for mark in old])
            marks[:] = [mark for mark in marks if mark not in old]
            log.warning("The prototypes are new, so %d marks by id moved to %s.", len(old), file)
