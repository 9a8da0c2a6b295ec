"""A run's held-out images: labelled images that the model was not trained on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unspur.data.dataset import Data
from unspur.data.images import UnreadableImage
from unspur.data.predictions import has_paths
from unspur.errors import InputError
from unspur.progress import log, quiet
from unspur.run import relocation
from unspur.run.context import Context
from unspur.run.records import ValidationRows
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData
from unspur.stats.moments import even_sample

NONE = "none"
"""As ``--val``: use no held-out images, even if there are some beside the training data."""

_MOST_ROWS = 2000
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_SPELLINGS = ("val", "valid", "validation")


def read_validation(training: Rows, source: Any, val: Any, predictions: Any) -> Rows | None:
    """The rows of ``val``, with no image read yet.

    By default they are the ``val`` split of the training data's ``source``, or else the table or
    folder beside it that is named like it, such as ``val.csv`` beside ``train.csv``.
    """
    if isinstance(val, str) and val == NONE:
        return None
    if val is not None:
        rows = _read(training, val, predictions)
        if not len(rows):
            raise InputError("Every image of --val is a training image. Give others.")
        return rows
    has_outputs = training.context.has_model or training.context.has_table
    if training.data.embeddings is not None or not has_outputs:
        return None
    for candidate in (source, *_named_alike(source)):
        try:
            with quiet():
                rows = _read(training, candidate, predictions)
        except InputError as error:
            if candidate is not source:
                log.warning("%s was not used as held-out images. %s", candidate, error)
            continue
        if len(rows):
            where = "the val split" if candidate is source else candidate
            log.info("Judging the model on %s. `--val none` leaves it out.", where)
            return rows
    return None


def keep_validation(rows: Rows) -> Rows:
    """Store the readable ones among ``rows``, which are returned."""
    import pandas as pd

    _ = rows.ok, rows.embeddings, rows.measurements  # computed now, so that `take` keeps them
    if not rows.ok.all():
        log.warning("Left out %d held-out images that cannot be read.", (~rows.ok).sum())
    rows = rows.take(rows.ok)
    table = pd.DataFrame({"path": rows.data.paths, "file": rows.files}, dtype=object)
    record = ValidationRows(
        table=table.map(os.fsencode),
        columns=rows.data.columns,
        y=rows.y,
        keys=rows.keys.view(np.uint8).reshape(len(rows), -1),
        used=np.arange(len(rows)),
        embeddings=rows.embeddings,
        measurements=rows.measurements,
        tiles=None,
        logits=rows.logits if rows.context.has_table else None,
    )
    rows.context.store.commit(record)
    return rows


def stored_validation(training: TrainingData) -> Rows | None:
    """The held-out rows that ``find`` kept, where they are now."""
    context = training.context
    stored = training.store.optional(ValidationRows)
    if stored is None:
        return None
    paths, files, root = relocation.locate(stored, context.settings.data, training.store.path)
    labels = [context.classes[c] for c in stored.y]
    data = Data(paths, files, labels, stored.columns.reindex(range(len(paths))), root)
    known: dict[str, Any] = {"logits": stored.logits} if context.has_table else {}
    return Rows(context, data, y=stored.y, **known)


def _read(training: Rows, source: Any, predictions: Any) -> Rows:
    """An even sample of the rows of ``source`` that are not training images."""
    rows = Rows.read(training.context, source, predictions=predictions, split="val")
    if set(rows.files) <= set(training.files) and all(rows.files):
        return rows.take(np.zeros(0, int))
    _ = rows.y, rows.keys  # computed now, so that `take` keeps them
    is_copy = np.isin(rows.keys, training.keys) & (rows.keys != b"")
    if is_copy.any():
        log.warning("Left out %d held-out images that are training images too.", is_copy.sum())
    rows = rows.take(~is_copy)
    if not len(rows):
        return rows
    if training.context.has_table:  # read now: a fault in it should not wait for the encoder
        if not has_paths(predictions, training.data, training.context.classes):
            raise InputError(
                "The predictions have no paths, so they are only for the training images. Give a "
                "table with a 'path' column that lists the held-out images too."
            )
        _ = rows.logits
    rows = rows.take(even_sample(rows.y, rows.keys, _MOST_ROWS))
    if not any(_can_be_read(rows.context, file) for file in rows.files):
        raise InputError("No held-out image can be read. Mend them, or give `--val none`.")
    return rows


def _can_be_read(context: Context, file: str) -> bool:
    try:
        context.open_image(file, at_least=1)
    except UnreadableImage:
        return False
    return True


def _named_alike(source: Any) -> Iterator[Path]:
    if not isinstance(source, str | os.PathLike):
        return
    path = Path(source).expanduser()
    path = path if path.name else Path.cwd()  # it was `.`
    wanted = {_TRAIN.sub(spelling, path.name).casefold() for spelling in _SPELLINGS}
    if _TRAIN.search(path.name):
        yield from sorted(one for one in path.parent.glob("*") if one.name.casefold() in wanted)
