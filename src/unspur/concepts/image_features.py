"""The features that patterns and taught concepts are scored from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unspur.cache import READER_VERSION, cached
from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.run.context import Context
from unspur.run.pattern_files import DICTIONARY, PART_COUNT, Patterns
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample

_FEWEST_SEARCHED = 1500
_SEARCHED_IN_A_CLASS = 64
_MOST_SEARCHED = 12_800
_CHUNK = 256
_ROWS_IN_MEMORY = 3200


@dataclass(frozen=True)
class Detector:
    """A linear score over `features`, side by side. It is above 0 where the pattern is."""

    weight: np.ndarray  # (f,)
    bias: float

    def __call__(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        return (np.hstack(blocks, dtype=np.float32) @ self.weight + self.bias).astype(np.float32)


def search_sample(rows: Rows) -> np.ndarray:
    """The numbers of the rows to seek patterns in: even over classes, in order of content."""
    return even_sample(rows.y, rows.keys, _most_searched(rows))


def can_be_searched(rows: Rows) -> bool:
    return rows.data.embeddings is None and rows.context.encoder.has_patch_features


def encode_with_patches(rows: Rows) -> None:
    """Fill the cache for the `search_sample`, in the one pass that also gives the embeddings."""
    if can_be_searched(rows):
        is_few = len(rows) <= _most_searched(rows)
        files = rows.files if is_few else rows.take(search_sample(rows)).files
        for start in range(0, len(files), _ROWS_IN_MEMORY):
            chunk = files[start : start + _ROWS_IN_MEMORY]
            rows.context.encoder.images(chunk, patches=True, ray=rows.context.ray)


def encode_once(rows: Rows) -> None:
    """Before patterns are scored on new rows, so that the patches need no second pass."""
    if not rows.is_encoded and len(rows) <= _most_searched(rows):
        encode_with_patches(rows)


def _most_searched(rows: Rows) -> int:
    """The patch features of so many images are kept in the cache."""
    wanted = _SEARCHED_IN_A_CLASS * len(rows.context.classes)
    return int(np.clip(wanted, _FEWEST_SEARCHED, _MOST_SEARCHED))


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
    title = f"patch descriptions {dictionary.fingerprint}"
    described = _from_patches(rows, title, dictionary.describe, sum(dictionary.clusters.shape))
    return [*np.hsplit(described, [len(dictionary.clusters)]), rows.embeddings]


def corners(rows: Rows, dictionary: PatchDictionary) -> np.ndarray:
    """(n, r) the mean of the four corner patches, where frames, vignettes and tags lie."""

    def describe(patches: np.ndarray) -> np.ndarray:
        return dictionary.whitened(patches[:, [0, 0, -1, -1], [0, -1, 0, -1]]).mean(axis=1)

    title = f"corner patches {dictionary.fingerprint}"
    return _from_patches(rows, title, describe, dictionary.whitening.shape[1])


def _from_patches(
    rows: Rows, title: str, describe: Callable[[np.ndarray], np.ndarray], width: int
) -> np.ndarray:
    """(n, width), through the cache; zeros for an image that cannot be read."""
    if rows.is_edited:
        return describe(rows.patch_features())
    encode_once(rows)
    described = np.zeros((len(rows), width), np.float32)
    ok = np.flatnonzero(rows.ok)
    keep = len(rows) <= _most_searched(rows)
    if len(ok):
        described[ok] = cached(
            f"{title} {rows.context.encoder.spec} {READER_VERSION}",
            np.array(rows.cache_keys)[ok].tolist(),
            lambda at: describe(rows.take(ok[at]).patch_features(keep)),
            batch_size=_CHUNK,
            progress="Looking for patterns",
        )
    return described
