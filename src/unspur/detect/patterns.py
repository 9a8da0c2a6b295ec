"""The part of ``find`` that looks for patterns in the pixels."""

from contextlib import suppress

import numpy as np

from unspur.concepts.catalog import Catalog
from unspur.concepts.image_features import features, learning_sample
from unspur.concepts.patch_dictionary import fit_dictionary
from unspur.concepts.pattern import Pattern
from unspur.detect.discovery import discover
from unspur.detect.ranking import Discovered
from unspur.errors import InputError, some
from unspur.metrics.separation import auc, auc_p_values
from unspur.progress import log
from unspur.run import pattern_files
from unspur.run.context import Context
from unspur.run.pattern_files import DICTIONARY, Patterns
from unspur.run.rows import Rows
from unspur.run.store import RunStore

_LOCAL = 0.95  # the AUC with which the best place alone must tell the images apart
_ROWS_FOR_A_MAP = 100
_FEWEST_ROWS = 15  # of a class; with fewer, no link to it passes the test of chance


def keep_marked_patterns(store: RunStore) -> None:
    """Before a run is made again: a mark that was typed into the file has no definition yet."""
    with suppress(InputError):
        for mark in store.marks() if store.exists else ():
            digits = mark.concept.lower().removeprefix(Pattern.PREFIX)
            if digits != mark.concept.lower() and digits.isdecimal():
                pattern_files.keep(store, int(digits))


def encode_with_patches(context: Context, rows: Rows) -> None:
    """Fill the cache for `find_patterns`, in the one pass that also gives the embeddings."""
    if rows.data.embeddings is not None or not context.encoder.has_patch_features:
        return
    files = rows.take(learning_sample(rows)).files
    context.encoder.images(files, patches=True, ray=context.ray)
    if context.has_model:
        context.model.logits_with_feature_maps(files, ray=context.ray)


def find_patterns(rows: Rows, catalog: Catalog) -> Discovered | None:
    """Store the patterns of the ``rows`` that were read, and score those rows with them.

    Patterns that were marked or taught in an earlier run keep their names and definitions.
    """
    context = rows.context
    if rows.data.embeddings is not None or not context.encoder.has_patch_features:
        return None
    sample = rows.take(learning_sample(rows))
    _warn_of_small_classes(sample)
    patches = sample.patch_features()
    dictionary = fit_dictionary(patches)
    blocks = features(sample, dictionary, patches)
    kept = _kept_patterns(catalog)
    known = np.array([pattern.scores(sample) for pattern in kept])
    candidates = discover(
        dictionary,
        patches,
        blocks,
        sample.y,
        sample.units,
        model_matches=_model_matches(sample),
        known=known.reshape(len(kept), len(sample)).T,
    )
    taken = {*pattern_files.kept_numbers(context.store)}
    taken |= {c.number or 0 for c in _marked_patterns(catalog)}
    numbers = [n for n in range(1, len(candidates) + len(taken) + 1) if n not in taken]
    found = {}
    for number, candidate in zip(numbers, candidates, strict=False):
        regions = candidate.regions
        best_place = (blocks[0][:, regions.clusters] - regions.levels).max(axis=1, keepdims=True)
        clearest = patches[np.flatnonzero(candidate.shown)[:_ROWS_FOR_A_MAP]]
        found[number] = {
            "weight": candidate.detector.weight,
            "bias": np.array([candidate.detector.bias], np.float32),
            "regions": regions.clusters,
            "levels": regions.levels.astype(np.float32),
            "is_distinct": np.array([candidate.is_distinct]),
            "is_local": auc(best_place, candidate.shown[:, None])[0] >= _LOCAL,
            "place": (regions.evidence(clearest) > 0).mean(axis=0).astype(np.float16),
        }
    context.store.commit(Patterns({name: getattr(dictionary, name) for name in DICTIONARY}, found))
    names = [pattern.name for pattern in kept] + [f"{Pattern.PREFIX}{number}" for number in found]
    if not names:
        return None
    scores = catalog.scores(names, rows)
    chance = [_p_values(column > 0, rows, len(names)) for column in scores.T[: len(kept)]]
    p_values = np.column_stack([*chance, *(candidate.p_values for candidate in candidates)])
    is_distinct = np.array([p.is_distinct for p in kept] + [c.is_distinct for c in candidates])
    # The order settles ties between cards, so it must not depend on which patterns are marked.
    at = np.argsort([pattern.number or 0 for pattern in kept] + list(found))
    names, levels = [names[j] for j in at], np.zeros(len(names))
    return Discovered(names, scores[:, at], levels, len(names), p_values[:, at], is_distinct[at])


def _warn_of_small_classes(sample: Rows) -> None:
    classes = np.array(sample.context.classes)
    if len(small := classes[np.bincount(sample.y, minlength=len(classes)) < _FEWEST_ROWS]):
        log.warning(
            "Fewer than %d images of %s were searched for patterns, so a shortcut there that has "
            "no name would be missed.",
            *(_FEWEST_ROWS, some(small)),
        )


def _marked_patterns(catalog: Catalog) -> list[Pattern]:
    named = (catalog.named(mark.concept).untaught for mark in catalog.sources.context.store.marks())
    return [concept for concept in named if isinstance(concept, Pattern)]


def _kept_patterns(catalog: Catalog) -> list[Pattern]:
    kept = []
    for number in pattern_files.kept_numbers(catalog.sources.context.store):
        pattern = Pattern(f"{Pattern.PREFIX}{number}", catalog.sources)
        try:
            pattern.expand()
            kept.append(pattern)
        except InputError as error:
            log.warning("%s", error)
    return kept


def _p_values(shown: np.ndarray, rows: Rows, tests: int) -> np.ndarray:
    """(k,) for a pattern that was defined before these labels were seen."""
    classes = rows.y[:, None] == np.arange(len(rows.context.classes))
    found = auc_p_values(auc(shown[:, None], classes), classes, len(np.unique(rows.units)))
    return (found[:, 0] * tests * classes.shape[1]).clip(max=1)


def _model_matches(rows: Rows) -> np.ndarray | None:
    """(n, m) each row's best match with clusters of the user's model's own features."""
    context = rows.context
    found = context.model.feature_maps(rows.files, ray=context.ray) if context.has_model else None
    if found is None:
        return None
    dictionary = fit_dictionary(found.maps, clusters=128, dimensions=96)
    return dictionary.describe(found.maps)[:, : len(dictionary.clusters)]
