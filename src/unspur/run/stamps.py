"""Hashes of what a run was made from. A fix is current while they stay the same."""

import hashlib
import json

import numpy as np

from unspur.run.records import Settings, StoredRows
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample

# The numbers of rows whose outputs stand for all.
_TABLE_ROWS = 10_000
_FUNCTION_ROWS = 200

LABEL_KEY = "\0"
"""A name for the labels among metadata columns, which no user's column has."""


def content_hash(rows: Rows) -> bytes:
    """A hash of the images, labels and metadata, in any order."""
    import pandas as pd

    columns = rows.data.columns.sort_index(axis=1).assign(**{LABEL_KEY: rows.y})
    about = pd.util.hash_pandas_object(columns, index=False).to_numpy()
    order = np.lexsort((about, rows.keys))
    return hashlib.sha256(rows.keys[order].tobytes() + about[order].tobytes()).digest()


def data_stamp(rows: Rows) -> str:
    """`Summary.stamp`. Stored fixes hold it, so what goes into it must never change."""
    settings = rows.context.settings
    about = [
        settings.kind,
        settings.classes,
        settings.class_words,
        settings.unit,
        settings.tiles,
        settings.encoder | {"name": ""},  # its folder may move
        (settings.model or {}).get("fingerprint"),
        settings.background,
    ]
    if settings.pixel_scale:
        about.append(settings.pixel_scale)
    stamp = hashlib.sha256(content_hash(rows) + json.dumps(about).encode())
    if rows.context.has_table and rows.logits is not None:
        first = np.argsort(rows.keys)[:_TABLE_ROWS]
        stamp.update(rows.logits[first].astype(np.float32).tobytes())
    return stamp.hexdigest()[:32]


def inputs_stamp(settings: Settings, stored: StoredRows) -> str:
    """`Summary.inputs`. Python code has no weights to hash, so its outputs are hashed."""
    stamp = hashlib.sha256(json.dumps(sorted(settings.vocabulary or [])).encode())
    keys = stored.hashes[stored.used]
    if settings.data.embeddings_given:
        for row in np.argsort(keys, kind="stable"):
            stamp.update(stored.embeddings[row].tobytes())
    model = settings.model
    if model and (not model["source"] or model["python_transform"] or model["python_loader"]):
        assert stored.logits is not None
        sample = even_sample(stored.y[stored.used], keys, _FUNCTION_ROWS)
        logits = stored.logits[sample]
        below_top = logits - logits.max(axis=1, keepdims=True)
        stamp.update(below_top.astype(np.float16).tobytes())
    return stamp.hexdigest()[:32]
