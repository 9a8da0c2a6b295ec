"""Search a run's images for things and looks, and store those that go with a class as patterns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from unspur.concepts.catalog import Catalog
from unspur.concepts.image_features import (
    Detector,
    can_be_searched,
    dictionary_arrays,
    features,
    search_sample,
)
from unspur.concepts.patch_dictionary import PatchDictionary, fit_dictionary
from unspur.concepts.pattern import Pattern
from unspur.concepts.regions import fit_regions, regions_of
from unspur.detect.links import SHARP, Links
from unspur.detect.looks import Look, find_looks
from unspur.detect.near_copies import layouts, with_copies_joined
from unspur.detect.roles import CHANCE, Discovered
from unspur.detect.self_training import SelfTraining
from unspur.detect.survey import Survey, survey
from unspur.detect.things import FEWEST_UNITS, Images, Thing, find_things
from unspur.errors import InputError
from unspur.metrics.separation import auc, correlation
from unspur.progress import bar, log
from unspur.run import pattern_files
from unspur.run.pattern_files import Patterns
from unspur.run.rows import Rows
from unspur.run.store import RunStore
from unspur.stats.two_groups import log_odds_slope

SMALL_CLASS = 2 * FEWEST_UNITS

_REFERENCE_ROWS = 400  # the dictionary is fitted on these, and each class is compared with them
_REST_ROWS = 200
_MOST_ROWS_OF_A_CLASS = 400
_MOST_THINGS = 48
_MOST_PATTERNS = 40
_SAME = 0.8  # the correlation from which two patterns are one
_LOCAL = 0.95  # the AUC with which the best place alone must tell a look's images apart
_LONGEST = 3.0  # of a patch, against the median in its picture
_ROWS_FOR_A_MAP = 32


@dataclass(frozen=True)
class _Candidate:
    """A thing or a look, on the n rows that were searched."""

    detector: Detector
    """Over all the `features` or, if it ``is_distinct``, over its ``parts`` alone."""
    left_out: np.ndarray
    """(n,) the log-odds of each row, as if the row had not been learned from."""
    parts: np.ndarray | None = None
    """For a thing, the numbers of its parts in the dictionary."""
    is_distinct: bool = False


@dataclass(frozen=True)
class _PlacedThing:
    thing: Thing
    rows: np.ndarray
    """The numbers of the rows of `Thing.left_out`."""


@dataclass(frozen=True)
class PatternSearch:
    found: Discovered | None = None
    small_classes: Sequence[str] = ()
    """Those with too few independent images for a thing to recur in a part of them."""


def keep_marked_patterns(store: RunStore) -> None:
    """Before a run is made again: a mark that was typed into the file has no definition yet."""
    with suppress(InputError):
        for mark in store.marks() if store.exists else ():
            digits = mark.concept.lower().removeprefix(Pattern.PREFIX)
            if digits != mark.concept.lower() and digits.isdecimal():
                pattern_files.keep(store, int(digits))


def find_patterns(rows: Rows, catalog: Catalog) -> PatternSearch:
    """Store the patterns of the ``rows`` that were read, and score those rows with them.

    Patterns that were marked or taught in an earlier run keep their names and definitions.
    The scores are those before any teaching, which `recount` adds.
    """
    if not can_be_searched(rows):
        return PatternSearch()
    sample = rows.take(search_sample(rows))
    dictionary, candidates, units = _search(sample)
    blocks = features(sample, dictionary)
    candidates = _with_details(_linked(candidates, sample, units), blocks, units)

    left_out = {}
    for pattern in _kept_patterns(catalog):
        scores = pattern.scores(sample)
        twin = _twin(scores, candidates)
        left_out[pattern.number or 0] = scores if twin is None else candidates.pop(twin).left_out
    new = dict(zip(_free_numbers(catalog, len(candidates)), candidates, strict=True))
    matches, _, _ = blocks
    definitions = {
        number: _definition(one, sample, dictionary, matches) for number, one in new.items()
    }
    rows.context.store.commit(Patterns(dictionary_arrays(dictionary), definitions))
    left_out |= {number: one.left_out for number, one in new.items()}
    small_classes = _small_classes(sample, units)
    if not left_out:
        return PatternSearch(None, small_classes)

    # The order settles ties between cards, so it must not depend on which patterns are marked.
    numbers = sorted(left_out)
    patterns = [Pattern(f"{Pattern.PREFIX}{number}", catalog.sources) for number in numbers]
    found = Discovered(
        names=[pattern.name for pattern in patterns],
        scores=Pattern.score_together(patterns, rows),
        chosen_from=len(sample),
        is_distinct=np.array([pattern.is_distinct for pattern in patterns]),
        left_out=_survey([left_out[number] for number in numbers], sample, units),
    )
    return PatternSearch(found, small_classes)


def _search(sample: Rows) -> tuple[PatchDictionary, list[_Candidate], np.ndarray]:
    """Every thing and look, and the rows' (n,) units with near copies joined."""
    reference = sample.take(np.arange(min(len(sample), _REFERENCE_ROWS))).patch_features()
    dictionary = fit_dictionary(reference)
    things, units = _things_of_each_class(sample, dictionary, _local(reference, dictionary))

    first_part = len(dictionary.clusters)
    if things:
        dictionary = dictionary.with_parts(np.vstack([one.thing.parts for one in things]))
    blocks = features(sample, dictionary)
    candidates = []
    for placed in things:
        clusters = first_part + np.arange(len(placed.thing.parts))
        candidates.append(_from_thing(placed, clusters, blocks))
        first_part += len(clusters)
    _, mean_patches, _ = blocks
    looks = find_looks(mean_patches, sample.y, units)
    candidates += [_from_look(look, blocks) for look in looks]
    return dictionary, candidates, units


def _things_of_each_class(
    sample: Rows, dictionary: PatchDictionary, whitened: np.ndarray
) -> tuple[list[_PlacedThing], np.ndarray]:
    """One class's patches are held at a time, beside the ``whitened`` ones of the first rows."""
    units = sample.units.copy()
    reference = Images.of(whitened, dictionary.clusters, units[: len(whitened)])
    usual_layout = layouts(whitened).mean(axis=0)
    found = []
    with bar("Searching for patterns", len(sample.context.classes)) as advance:
        for c in range(len(sample.context.classes)):
            own = np.flatnonzero(sample.y == c)[:_MOST_ROWS_OF_A_CLASS]
            rest = np.flatnonzero(sample.y[: len(whitened)] != c)[:_REST_ROWS]
            if len(own) >= FEWEST_UNITS and len(rest):
                patches = _local(sample.take(own).patch_features(), dictionary)
                units[own] = with_copies_joined(units[own], layouts(patches) - usual_layout)
                images = Images.of(patches, dictionary.clusters, units[own])
                things = find_things(images, reference.take(rest), dictionary.clusters)
                found += [_PlacedThing(thing, np.r_[own, rest]) for thing in things]
            advance(1)
    return _without_repeats(found)[:_MOST_THINGS], units


def _local(patches: np.ndarray, dictionary: PatchDictionary) -> np.ndarray:
    """Whitened ``patches`` (n, h, w, d), with zeros for those that do not describe their place.

    A vision transformer keeps notes on the whole picture in a few blank patches, which are then
    many times longer than the rest.
    """
    lengths = np.einsum("nhwd,nhwd->nhw", patches, patches, dtype=np.float32) ** 0.5
    is_long = lengths > _LONGEST * np.median(lengths, axis=(1, 2), keepdims=True)
    whitened = dictionary.whitened(patches)
    whitened[is_long] = 0
    return whitened


def _without_repeats(found: list[_PlacedThing]) -> list[_PlacedThing]:
    """The sharpest first. A thing that two classes share was found in each of them."""
    kept: list[_PlacedThing] = []
    for placed in sorted(found, key=lambda one: -one.thing.sharpness):
        parts = placed.thing.parts
        if all((parts @ earlier.thing.parts.T).max(axis=1).mean() < _SAME for earlier in kept):
            kept.append(placed)
    return kept


def _from_thing(placed: _PlacedThing, clusters: np.ndarray, blocks: list[np.ndarray]) -> _Candidate:
    """``clusters`` are the numbers of its parts in the dictionary."""
    thing = placed.thing
    matches, _, _ = blocks
    scores = matches[:, clusters].mean(axis=1)
    scores[placed.rows] = thing.left_out
    shown = scores > thing.level
    slope = float(log_odds_slope(scores, shown))

    weight = np.zeros(sum(block.shape[1] for block in blocks), np.float32)
    weight[clusters] = slope / len(clusters)
    is_distinct = thing.sharpness >= SHARP
    return _Candidate(
        detector=Detector(weight[clusters] if is_distinct else weight, -slope * thing.level),
        left_out=slope * (scores - thing.level),
        is_distinct=is_distinct,
        parts=clusters,
    )


def _from_look(look: Look, blocks: list[np.ndarray]) -> _Candidate:
    matches, _, embeddings = blocks
    weight = np.pad(look.detector.weight, (matches.shape[1], embeddings.shape[1]))
    return _Candidate(Detector(weight, look.detector.bias), look.left_out)


def _with_details(
    candidates: list[_Candidate], blocks: list[np.ndarray], units: np.ndarray
) -> list[_Candidate]:
    """Fit each look's detector again, on the best matches of the clusters as well.

    A look such as hair lies in places, which the mean patch barely shows. But details can divide
    any images sharply, so a look keeps the `left_out` scores by which it was judged.
    """
    looks = [at for at, one in enumerate(candidates) if one.parts is None]
    if not looks:
        return candidates
    matches, mean_patches, embeddings = blocks
    spread = [np.sqrt(block.var(axis=0).sum()) + 1e-9 for block in (matches, mean_patches)]
    scale = np.repeat(spread, [matches.shape[1], mean_patches.shape[1]])
    trainer = SelfTraining(np.hstack([matches, mean_patches]) / scale, units)
    shown = np.column_stack([candidates[at].left_out > 0 for at in looks])
    refined = trainer.refine(shown)
    is_same = np.diag(correlation(shown, refined > 0.5)) >= _SAME
    detailed = list(candidates)
    for at, guess in zip(np.array(looks)[is_same], refined.T[is_same], strict=True):
        found = trainer.detector(guess)
        weight = np.pad(found.weight / scale, (0, embeddings.shape[1])).astype(np.float32)
        detailed[at] = replace(candidates[at], detector=Detector(weight, found.bias))
    return detailed


def _linked(candidates: list[_Candidate], sample: Rows, units: np.ndarray) -> list[_Candidate]:
    """Those that go with a class beyond chance, each once, the most prominent first."""
    if not candidates:
        return []
    found = _survey([one.left_out for one in candidates], sample, units)
    links = Links.of(found)
    everyone = np.arange(len(candidates))
    p_values = np.array([found.p_values(c, everyone) for c in range(len(links.strength))])
    is_linked = (p_values * len(sample) < CHANCE) & (links.strength > 0)
    prominence = np.where(is_linked, links.prominence, -np.inf).max(axis=0)
    presence = found.presence(everyone).T
    # Two sharp things in the same images are still two, as a tag and the class's own object are.
    are_same = np.abs(correlation(presence, presence)) >= _SAME
    kept: list[int] = []
    for j in np.argsort(-prominence.round(4), kind="stable")[: is_linked.any(axis=0).sum()]:
        if candidates[j].is_distinct or not are_same[j, kept].any():
            kept.append(j)
    return [candidates[j] for j in kept[:_MOST_PATTERNS]]


def _survey(log_odds: list[np.ndarray], sample: Rows, units: np.ndarray) -> Survey:
    scores = np.column_stack(log_odds)
    return survey(
        lambda rows: scores[rows],
        sample.y,
        len(sample.context.classes),
        find_levels=lambda _: np.zeros(len(log_odds)),
        order=sample.keys,
        units=units,
    )


def _twin(scores: np.ndarray, candidates: list[_Candidate]) -> int | None:
    """Which candidate is an earlier pattern with these ``scores`` (n,), found again."""
    if not candidates:
        return None
    theirs = np.column_stack([one.left_out for one in candidates])
    likeness = correlation(scores[:, None], theirs)[0]
    agrees = correlation(scores[:, None] > 0, theirs > 0)[0] >= _SAME
    return int(np.where(agrees, likeness, -1).argmax()) if agrees.any() else None


def _definition(
    candidate: _Candidate, sample: Rows, dictionary: PatchDictionary, matches: np.ndarray
) -> dict[str, np.ndarray]:
    """As `pattern_files.Definition` lists it. ``matches`` (n, m) are those of the sample."""
    shown = candidate.left_out > 0
    if candidate.parts is not None:
        regions = regions_of(dictionary, matches, shown, candidate.parts)
        is_local = True
    else:
        regions = fit_regions(dictionary, matches, shown)
        best_place = (matches[:, regions.clusters] - regions.levels).max(axis=1, keepdims=True)
        is_local = auc(best_place, shown[:, None])[0, 0] >= _LOCAL
    examples = sample.take(np.flatnonzero(shown)[:_ROWS_FOR_A_MAP])
    evidence = regions.evidence(examples.patch_features())
    return {
        "weight": candidate.detector.weight,
        "bias": np.array([candidate.detector.bias], np.float32),
        "regions": regions.clusters,
        "levels": regions.levels.astype(np.float32),
        "is_distinct": np.array([candidate.is_distinct]),
        "is_local": np.array([is_local]),
        "place": (evidence > 0).mean(axis=0).astype(np.float16),
    }


def _small_classes(sample: Rows, units: np.ndarray) -> list[str]:
    classes = sample.context.classes
    counts = np.bincount(np.unique(np.c_[sample.y, units], axis=0)[:, 0], minlength=len(classes))
    return [name for name, count in zip(classes, counts, strict=True) if count < SMALL_CLASS]


def _free_numbers(catalog: Catalog, count: int) -> list[int]:
    """The lowest that no kept or marked pattern has."""
    store = catalog.sources.context.store
    marked = (catalog.named(mark.concept).untaught for mark in store.marks())
    taken = {one.number for one in marked if isinstance(one, Pattern)}
    taken.update(pattern_files.kept_numbers(store))
    return [number for number in range(1, count + len(taken) + 1) if number not in taken][:count]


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
