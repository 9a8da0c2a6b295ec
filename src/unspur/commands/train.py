"""``train``: make a run that holds an interpretable model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unspur.bottleneck import prototype_networks
from unspur.bottleneck.classifier import BottleneckClassifier
from unspur.bottleneck.prototype_classifier import PrototypeBottleneck
from unspur.bottleneck.text_classifier import TextBottleneck
from unspur.commands import new_run
from unspur.concepts.phrase import sample_vocabulary
from unspur.concepts.prototype import Prototype
from unspur.concepts.vocabulary import listed
from unspur.detect.conclusions import conclusions
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.progress import log
from unspur.run.folder import write_json
from unspur.run.records import BottleneckState, Findings
from unspur.run.store import RunStore
from unspur.run.training_data import TrainingData


def train_bottleneck(
    data: Any,
    out: StrPath,
    *,
    kind: str,
    backbone: StrPath | None,
    train_backbone: bool | None,
    epochs: int | None,
    seed: int,
    vocabulary: StrPath | Sequence[str] | None,
    phrases: Sequence[str],
    **options: Any,
) -> TrainingData:
    """See `unspur.train`. ``options`` are for `new_run.start`."""
    if kind not in ("prototypes", "concepts"):
        raise InputError(f"There is no kind {kind!r}. Choose 'prototypes' or 'concepts'.")
    if kind == "concepts" and (backbone or train_backbone or epochs):
        raise InputError("Text concepts have no backbone and no epochs. Leave those options out.")
    words = None if vocabulary is None and not phrases else listed(vocabulary, phrases)
    earlier = _concept_vectors(RunStore(out))
    with new_run.start(data, out, kind=kind, words=words, **options) as (training, rows):
        model: BottleneckClassifier
        if kind == "prototypes":
            about = prototype_networks.choose_backbone(backbone, train_backbone)
            training.store.amend(backbone=about)
            network = prototype_networks.trainable(about)
            # A bad backbone should not wait for the encoder.
            prototype_networks.file_inputs(about, network, rows.files[:1])
            training.save(rows)
            model = PrototypeBottleneck.train(training, network, epochs=epochs, seed=seed)
        else:
            training.save(rows)
            model = TextBottleneck.train(training)
        findings = Findings(model.own_findings(), conclusions(rows, training.rows))
        training.store.commit(model.state, findings, sample_vocabulary(training.rows))
    if earlier is not None and not np.array_equal(earlier, model.state.weights["vectors"]):
        _retire_prototype_marks(training.store)
    return training


def _concept_vectors(store: RunStore) -> np.ndarray | None:
    try:
        state = store.optional(BottleneckState)
    except InputError:
        return None
    return state.weights["vectors"] if state else None


def _retire_prototype_marks(store: RunStore) -> None:
    """An id means nothing in another model, and must not remove whatever now has that number."""
    with store.editing_marks() as marks:
        old = [mark for mark in marks if mark.concept.startswith(Prototype.PREFIX)]
        if old:
            file = store.path / "marks.retired.json"
            write_json(file, [mark.to_json() for mark in old])
            marks[:] = [mark for mark in marks if mark not in old]
            log.warning("The prototypes are new, so %d marks by id moved to %s.", len(old), file)
