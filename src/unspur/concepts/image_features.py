"""The features that patterns and taught concepts are scored from."""

from collections.abc import Mapping

import numpy as np

from unspur.cache import READER_VERSION, cached
from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.run.context import Context
from unspur.run.pattern_files import DICTIONARY, PART_COUNT, Patterns
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample

_LEARNING_ROWS = 1500
_SEARCHED_IN_A_CLASS = 64
_MOST_SEARCHED = 12_800
_CHUNK = 256


def learning_sample(rows: Rows) -> np.ndarray:
    """The numbers of the rows to teach from: even over classes, in order of content."""
    return even_sample(rows.y, rows.keys, _LEARNING_ROWS)


def search_sample(rows: Rows) -> np.ndarray:
    """The same for the rows in which patterns are sought, which are more with many classes."""
    return even_sample(rows.y, rows.keys, _most_searched(rows))


def _most_searched(rows: Rows) -> int:
    """The patch features of so many images are kept in the cache."""
    wanted = _SEARCHED_IN_A_CLASS * len(rows.context.classes)
    return int(np.clip(wanted, _LEARNING_ROWS, _MOST_SEARCHED))


def stored_dictionary(arrays: Mapping[str, np.ndarray]) -> PatchDictionary:
    mean, whitening, clusters = (arrays[name].astype(np.float32) for name in DICTIONARY)
    part_count = int(arrays[PART_COUNT][0]) if PART_COUNT in arrays else 0
    return PatchDictionary(mean, whitening, clusters, part_count)


def dictionary_arrays(dictionary: PatchDictionary) -> dict[str, np.ndarray]:
    """What `stored_dictionary` reads."""
    arrays = {name: getattr(dictionary, name).astype(np.float16) for name in DICTIONARY}
    return arrays | {PART_COUNT: np.array([dictionary.part_count])}


def run_dictionary(context: Context) -> PatchDictionary | None:
    """None for a run without patterns, such as one made from embeddings."""
    patterns = context.store.optional(Patterns)
    return None if patterns is None else stored_dictionary(patterns.dictionary)


def features(rows: Rows, dictionary: PatchDictionary | None) -> list[np.ndarray]:
    """Blocks of (n, f): the best match with each cluster, the mean patch, and the embedding.

    Without a dictionary there is only the last.
    """
    if dictionary is None:
        return [rows.embeddings]

    def describe(at: list[int]) -> np.ndarray:
        keep = len(rows) <= _most_searched(rows)
        return dictionary.describe(rows.take(np.array(at)).patch_features(keep))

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
