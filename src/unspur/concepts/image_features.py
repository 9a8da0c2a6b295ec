"""The features that patterns and taught concepts are scored from."""

from collections.abc import Mapping

import numpy as np

from unspur.cache import READER_VERSION, cached
from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.run.context import Context
from unspur.run.pattern_files import DICTIONARY, Patterns
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample

MOST_ROWS = 1500
"""How many images patterns are learned from. Their patch features are kept in the cache."""

_CHUNK = 256


def learning_sample(rows: Rows) -> np.ndarray:
    """The numbers of the rows to learn from: even over classes, in order of content."""
    return even_sample(rows.y, rows.keys, MOST_ROWS)


def stored_dictionary(arrays: Mapping[str, np.ndarray]) -> PatchDictionary:
    return PatchDictionary(*(arrays[name].astype(np.float32) for name in DICTIONARY))


def run_dictionary(context: Context) -> PatchDictionary | None:
    """None for a run without patterns, such as one made from embeddings."""
    patterns = context.store.optional(Patterns)
    return None if patterns is None else stored_dictionary(patterns.dictionary)


def features(
    rows: Rows, dictionary: PatchDictionary | None, patches: np.ndarray | None = None
) -> list[np.ndarray]:
    """Blocks of (n, f): the best match with each cluster, the mean patch, and the embedding.

    Without a dictionary there is only the last. ``patches`` are the rows' own, if they are at hand.
    """
    if dictionary is None:
        return [rows.embeddings]

    def describe(at: list[int]) -> np.ndarray:
        if patches is not None:
            return dictionary.describe(patches[at])
        return dictionary.describe(rows.take(np.array(at)).patch_features(len(rows) <= MOST_ROWS))

    described = np.zeros((len(rows), sum(dictionary.clusters.shape)), np.float32)
    if rows.is_edited:
        described = dictionary.describe(rows.patch_features())
    elif (ok := np.flatnonzero(rows.ok)).size:
        spec = rows.context.encoder.spec
        described[ok] = cached(
            f"patch descriptions {dictionary.fingerprint} {spec} {READER_VERSION}",
            np.array(rows.cache_keys)[ok].tolist(),
            lambda at: describe(ok[at].tolist()),
            batch_size=_CHUNK,
        )
    return [*np.hsplit(described, [len(dictionary.clusters)]), rows.embeddings]
