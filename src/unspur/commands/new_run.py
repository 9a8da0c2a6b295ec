"""The start that ``find`` and ``train`` share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.column import check_column
from unspur.data.class_names import named_classes, read_class_names
from unspur.data.dataset import read_data, training_classes
from unspur.data.images import choose_scale
from unspur.data.names import check_phrase
from unspur.data.outputs import are_log_probabilities
from unspur.data.predictions import choose_layout
from unspur.data.reading import ReadingOptions
from unspur.encode.encoder import Encoder
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run import stamps
from unspur.run.context import Context
from unspur.run.records import DataLocation, Fix, ReferenceVectors, Settings, StoredRows
from unspur.run.rows import Rows
from unspur.run.store import RunStore
from unspur.run.training_data import MOST_CELLS, TrainingData


@contextmanager
def start(
    data: Any,
    out: StrPath,
    *,
    kind: str,
    words: list[str] | None,
    predictions: Any = None,
    model: Any = None,
    embeddings: Any = None,
    encoder: StrPath = DEFAULT_ENCODER,
    exact: bool = False,
    class_names: Any = None,
    background: str = "other",
    model_classes: Sequence[str] | None = None,
    pixel_range: Any = None,
    unit: str | None = None,
    tiles: bool = False,
    ray: str | None = None,
    **reading: Unpack[ReadingOptions],
) -> Iterator[tuple[TrainingData, Rows]]:
    """Begin a run, and yield its empty training data and all its rows, none of them encoded yet.

    The block calls `TrainingData.save`. The run appears, or replaces the old one, when it ends.
    ``model`` is a loaded model, and ``words`` the vocabulary if it is not the default one.
    """
    known = partial(named_classes, class_names)
    data = read_data(data, embeddings=embeddings, known_names=known, **reading)
    classes = training_classes(data)
    if unit is not None:
        check_column(data, unit)
    embeddings_given = data.embeddings is not None
    if embeddings_given and tiles:
        raise InputError("Tiles are cut from images. Leave out --tiles, or the embeddings.")
    store = RunStore(out)
    chosen = Encoder.choose(encoder, exact=exact or embeddings_given)
    chosen.scale = choose_scale(data.files, pixel_range)
    if model is not None:
        model.scale = chosen.scale
    is_file = isinstance(predictions, str | os.PathLike)
    settings = Settings(
        kind=kind,
        classes=classes,
        class_words=list(read_class_names(class_names, classes, data.reading.target).values()),
        encoder=asdict(chosen.spec),
        background=check_phrase(background),
        data=DataLocation(
            source=str(data.source) if data.source else None,
            root=str(data.root),
            root_from_run=os.path.relpath(data.root, store.path),
            embeddings_given=embeddings_given,
            path_column=data.reading.path_column,
            label_column=data.reading.label_column,
            options=data.reading.to_json(data.root),
        ),
        unit=unit,
        tiles=tiles,
        made_at=str(store.path),
        vocabulary=words,
        predictions=str(Path(predictions).absolute()) if is_file else None,
        model=model.record if model else None,
        output_layout=asdict(choose_layout(predictions, data, classes, model_classes)),
        pixel_scale=chosen.scale.to_json(),
    )
    _check_replaceable(store, settings)
    earlier_fix = _fix_with_inputs(store)
    with store.starting(settings):
        context = Context(store, model=model, ray=ray)
        context.encoder = chosen
        rows = Rows(context, data, predictions=predictions)
        if context.has_table:  # read now: a fault in the table should not wait for the encoder
            logits = np.asarray(rows.logits)
            layout = replace(context.layout, probabilities=are_log_probabilities(logits))
            store.amend(output_layout=asdict(layout))
            rows.logits = _compact(logits)
        kept = [earlier_fix] if earlier_fix else []
        store.commit(_text_vectors(chosen, settings), *kept)
        yield TrainingData(context), rows
        if model and model.output_scale:
            store.amend(output_scale=asdict(model.output_scale))


def _check_replaceable(store: RunStore, new: Settings) -> None:
    if store.exists and not new.is_bottleneck and store.settings.is_bottleneck:
        raise InputError(
            f"{store.path} holds a model made by `unspur train`, which `find` would delete. Give "
            "--out another folder."
        )


def _fix_with_inputs(store: RunStore) -> Fix | None:
    """A stored fix that lacks `Fix.inputs`, with those of the run that is about to be replaced."""
    with suppress(InputError):  # a damaged fix is refused when it is used
        fix = store.optional(Fix) if store.exists else None
        if fix and fix.inputs is None:
            inputs = "unknown"
            with suppress(InputError):
                inputs = stamps.inputs_stamp(store.settings, RunStore(store.path).read(StoredRows))
            return replace(fix, inputs=inputs)
    return None


def _text_vectors(encoder: Encoder, settings: Settings) -> ReferenceVectors:
    named = [words for words in settings.class_words if words]
    if len(named) < len(settings.classes):
        named = []
    vectors = vocabulary.vectors(encoder, [settings.background, *named])
    centre = vocabulary.vectors(encoder, vocabulary.phrases()).mean(axis=0)
    return ReferenceVectors(vectors[0], vectors[1:], centre)


def _compact(logits: np.ndarray) -> np.ndarray:
    """Training outputs as they are stored. Huge tables get half precision, which a fit can bear."""
    if logits.dtype == np.float16:
        return logits
    if logits.size <= 2 * MOST_CELLS:
        return logits.astype(np.float32, copy=False)
    logits -= logits.max(axis=1, keepdims=True)
    return logits.clip(min=np.finfo(np.float16).min, out=logits).astype(np.float16)
