"""Find patterns: what recurs in the pixels and goes with a class, whether or not it has a name.

Clusters of patches that go with a class, and the class itself, are first guesses. Self-training,
which never sees a label, turns each guess into a division of the images that holds up by itself:
with a tag or without, from one scanner or another.

Where one cluster alone gives that division, the pattern is a distinct thing. It is then scored only
by the clusters that lie on it, so that it stays apart from whatever else its images share.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.concepts.regions import Regions, fit_regions, regions_around
from unspur.concepts.self_training import Detector, SelfTraining
from unspur.metrics.separation import auc, auc_p_values, correlation
from unspur.stats.moments import class_means


@dataclass(frozen=True)
class DiscoverySettings:
    guesses_a_class: int = 24
    """How many different first guesses are tried for a class."""
    most_guesses: int = 192
    """In all. With more classes than that allows, those with the clearest links are searched."""
    patterns_a_class: int = 3
    chance: float = 0.01
    """A class gets patterns only if some cluster goes with it at this corrected p-value."""
    sharp: float = 2.5
    """A guess needs no refining if its two sides are this far apart, in their summed deviations."""
    distinct_thing: float = 0.99
    """The AUC with which one cluster must give a division, for the pattern to be that thing."""
    least_link: float = 0.3
    """The least correlation of a pattern's presence with its class."""
    related: float = 0.4
    """A weaker division is dropped if, inside the classes, its score correlates this closely."""
    clean: float = 0.005
    """But not if it leaves no more than this share of the images in doubt."""
    same: float = 0.7
    """Two divisions are one if they correlate this closely and have the same exceptions."""


@dataclass(frozen=True)
class Candidate:
    """A pattern that goes with a class."""

    detector: Detector
    """Over all the features or, for a distinct thing, over the matches of its regions' clusters."""
    regions: Regions
    is_distinct: bool
    shown: np.ndarray
    """(n,) bool"""
    p_values: np.ndarray
    """(k,) of the cluster that is most like it, corrected for all clusters and classes."""


def discover(
    dictionary: PatchDictionary,
    patches: np.ndarray,
    features: Sequence[np.ndarray],
    y: np.ndarray,
    units: np.ndarray,
    *,
    model_matches: np.ndarray | None = None,
    known: np.ndarray | None = None,
    settings: DiscoverySettings = DiscoverySettings(),
) -> list[Candidate]:
    """The patterns of ``n`` rows with labels ``y``, those that go most closely with a class first.

    Args:
        patches: (n, h, w, d) patch features.
        features: blocks of (n, f). The first is each row's best match with each cluster.
        model_matches: the same for clusters of the user's model's features. They only suggest
            guesses: a model that has memorised its labels would pass any test of chance.
        known: (n, p) the scores of the run's earlier patterns, which are not repeated.
    """
    matches, classes = features[0], y[:, None] == np.arange(y.max() + 1)
    tests = matches.shape[1] * classes.shape[1]
    p_values = tests * auc_p_values(auc(matches, classes), classes, len(np.unique(units)))
    linked = np.flatnonzero(p_values.min(axis=1) < settings.chance)
    if not len(linked):
        return []
    linked = linked[np.argsort(p_values.min(axis=1)[linked], kind="stable")]
    trainer = SelfTraining(features, units)
    guesses, is_final = _first_guesses(matches, model_matches, classes[:, linked], settings)
    refined = np.where(is_final, guesses, trainer.refine(guesses))

    # "Without a tag" divides the images as "with a tag" does. The pattern is the side with a thing.
    lead = auc(matches, refined > 0.5) - 0.5
    flipped = -lead.min(axis=1) > lead.max(axis=1)
    links = np.abs(correlation(refined > 0.5, classes))
    owners, counts = links.argmax(axis=1), np.zeros(classes.shape[1], int)
    earlier, used = list[np.ndarray](), list[Regions]()
    ranked: list[tuple[float, Candidate]] = []
    scores = trainer.log_odds(refined)
    scores -= class_means(scores, y, classes.shape[1])[y]
    related, taken = np.abs(correlation(scores, scores)) > settings.related, list[int]()
    is_vague = ~is_final & (np.minimum(refined, 1 - refined).mean(axis=0) > settings.clean)
    for j in np.argsort(-links.max(axis=1), kind="stable"):
        c, shown = owners[j], refined[:, j] > 0.5
        if links[j, c] < settings.least_link or (is_vague[j] and related[j, taken].any()):
            continue
        taken.append(j)
        same = [_is_same(shown, other, classes[:, c], settings) for other in earlier]
        if any((shown == other).all() for other in earlier):
            continue
        earlier.append(shown)
        # A tag in nearly the same images as the class's own object is still a thing of its own.
        things = _things(dictionary, patches, matches, refined[:, j], lead[j], units, settings)
        twins = used if any(same) else []
        found = [
            t for t in things if not any(r.hold(t[1].clusters[0], patches, t[3]) for r in twins)
        ]
        used += [one[1] for one in found]
        if not things and not any(same):
            guess = 1 - refined[:, j] if flipped[j] else refined[:, j]
            regions = fit_regions(dictionary, matches, guess > 0.5)
            found = [(trainer.detector(guess), regions, False, guess > 0.5)]
        for turn, one in enumerate(found):  # a second thing in the same images waits its turn
            candidate = Candidate(*one, p_values[:, one[1].clusters[0]].clip(max=1))
            if candidate.p_values[c] < settings.chance:
                ranked.append((links[j, c] * 0.85**turn, candidate))

    chosen = []
    for _, candidate in sorted(ranked, key=lambda pair: -pair[0]):
        c = int(correlation(candidate.shown[:, None], classes).argmax())
        if counts[c] < settings.patterns_a_class:
            chosen.append(candidate)
            counts[c] += 1
    # An earlier pattern takes its own place, so that accepting it brings up no weaker one.
    for column in [] if known is None else known.T:
        likeness = [_likeness(one, column, features, classes, settings) for one in chosen]
        if any(likeness):
            del chosen[int(np.argmax(likeness))]
    return chosen


def _likeness(
    candidate: Candidate,
    known: np.ndarray,
    features: Sequence[np.ndarray],
    classes: np.ndarray,
    settings: DiscoverySettings,
) -> float:
    """The correlation of its scores with ``known`` (n,), or 0 if they divide the rows otherwise."""
    members = classes[:, correlation(candidate.shown[:, None], classes).argmax()]
    if not _is_same(candidate.shown, known > 0, members, settings):
        return 0.0
    own = [features[0][:, candidate.regions.clusters]] if candidate.is_distinct else features
    return float(abs(correlation(candidate.detector(own)[:, None], known[:, None])[0, 0]))


def _things(
    dictionary: PatchDictionary,
    patches: np.ndarray,
    matches: np.ndarray,
    guess: np.ndarray,
    lead: np.ndarray,
    units: np.ndarray,
    settings: DiscoverySettings,
) -> list[tuple[Detector, Regions, bool, np.ndarray]]:
    """The distinct things, on either side, that each give the division ``guess`` (n,) alone.

    ``lead`` (m,) is each cluster's AUC for it, less a half. The sharpest things come first.
    """
    sharpness = _sharpness(matches, guess > 0.5)
    left = np.flatnonzero(np.abs(lead) + 0.5 >= settings.distinct_thing)
    left = left[np.argsort(-sharpness[left], kind="stable")]
    things: list[tuple[Detector, Regions, bool, np.ndarray]] = []
    while len(left) and len(things) < 2 * settings.patterns_a_class:
        own = guess if lead[left[0]] > 0 else 1 - guess
        regions = regions_around(dictionary, patches, matches, own > 0.5, left[0])
        detector = SelfTraining([matches[:, regions.clusters]], units).detector(own)
        things.append((detector, regions, True, detector([matches[:, regions.clusters]]) > 0))
        left = left[~np.isin(left, regions.clusters)]
    return things


def _is_same(
    a: np.ndarray, b: np.ndarray, members: np.ndarray, settings: DiscoverySettings
) -> bool:
    """Whatever goes closely with a class correlates, so the exceptions must agree as well."""
    if abs(correlation(a[:, None], b[:, None])[0, 0]) < settings.same:
        return False
    odd = [x ^ members if (x ^ members).mean() < 0.5 else ~(x ^ members) for x in (a, b)]
    either = (odd[0] | odd[1]).sum()
    return bool(either <= 0.02 * len(a) or (odd[0] & odd[1]).sum() >= 0.2 * either)


def _first_guesses(
    matches: np.ndarray,
    model_matches: np.ndarray | None,
    classes: np.ndarray,
    settings: DiscoverySettings,
) -> tuple[np.ndarray, np.ndarray]:
    """(n, s) bool: each class, and the rows that best match each of its leading clusters.

    With them comes (s,) which are already sharp. Refining one of those could only blur it with
    something stronger that goes with the same class.
    """
    each = int(np.clip(settings.most_guesses // classes.shape[1], 3, settings.guesses_a_class))
    classes = classes[:, : settings.most_guesses // each]
    own = matches.shape[1]
    scores = matches if model_matches is None else np.hstack([matches, model_matches])
    guesses, is_final = [], []
    for members, areas in zip(classes.T, auc(scores, classes), strict=True):
        # The model's clusters would all come first, having been trained on the labels.
        turns = np.concatenate([(-part).argsort().argsort() for part in np.split(areas, [own])])
        tried: list[np.ndarray] = []
        for j in np.argsort(turns, kind="stable")[: 6 * each]:
            guess = _split(scores[:, j], members)
            if len(tried) < each - 1 and all((guess ^ other).mean() > 0.01 for other in tried):
                tried.append(guess)
                is_final.append(j < own and _sharpness(scores[:, j], guess) >= settings.sharp)
        guesses += [*tried, members]
        is_final.append(False)
    return np.array(guesses).T, np.array(is_final)


def _sharpness(scores: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The gap between the two sides' means, over the sum of their deviations."""
    if shown.all():
        return np.zeros(scores.shape[1:])
    one, other = scores[shown], scores[~shown]
    gap = np.abs(one.mean(axis=0) - other.mean(axis=0))
    return gap / (one.std(axis=0) + other.std(axis=0) + 1e-9)


def _split(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The highest scorers, as many of them as correlate best with ``members``."""
    order, n = np.argsort(-scores, kind="stable"), len(scores)
    count = np.arange(1, n)
    lead = np.cumsum(members[order] - members.mean())[:-1] / np.sqrt(count * (n - count))
    return scores >= scores[order[lead.argmax()]]
