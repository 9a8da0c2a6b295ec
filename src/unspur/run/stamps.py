"""Hashes of what a run was made from. A fix is current while they stay the same."""

import hashlib
import json

import numpy as np

from unspur.run.records import Settings, StoredRows
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample

_TABLE_ROWS, _FUNCTION_ROWS = 10_000, 200  # whose outputs stand for all


def content_hash(rows: Rows) -> bytes:
    """A hash of the images, labels and metadata, in any order."""
    import pandas as pd

    columns = rows.data.columns.sort_index(axis=1).assign(**{"\0": rows.y})
    about = pd.util.hash_pandas_object(columns, index=False).to_numpy()
    order = np.lexsort((about, rows.keys))
    return hashlib.sha256(rows.keys[order].tobytes() + about[order].tobytes()).digest()


def data_stamp(rows: Rows) -> str:
    """`Summary.stamp`. Stored fixes hold it, so what goes into it must never change."""
    s = rows.context.settings
    about = [s.kind, s.classes, s.class_words, s.unit, s.tiles, s.encoder | {"name": ""}]
    about += [(s.model or {}).get("fingerprint"), s.background]
    about += [s.pixel_scale] if s.pixel_scale else []
    stamp = hashlib.sha256(content_hash(rows) + json.dumps(about).encode())
    if rows.context.has_table and rows.logits is not None:
        stamp.update(rows.logits[np.argsort(rows.keys)[:_TABLE_ROWS]].astype(np.float32).tobytes())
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
        logits = stored.logits[even_sample(stored.y[stored.used], keys, _FUNCTION_ROWS)]
        stamp.update((logits - logits.max(axis=1, keepdims=True)).astype(np.float16).tobytes())
    return stamp.hexdigest()[:32]
