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

from unspur.concepts.moments import class_means
from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.concepts.regions import Regions, fit_regions, regions_around
from unspur.concepts.self_training import Detector, SelfTraining
from unspur.concepts.separation import auc, auc_p_values, correlation


@dataclass(frozen=True)
class DiscoverySettings:
    guesses_a_class: int = 32
    """How many of a class's leading clusters are tried as first guesses."""
    most_guesses: int = 192
    """In all. With more classes than that allows, those with the clearest links are searched."""
    patterns_a_class: int = 3
    chance: float = 0.01
    """A class gets patterns only if some cluster goes with it at this corrected p-value."""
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
        known: (n, p) bool, the presence of the run's earlier patterns, which are not repeated.
    """
    matches, classes = features[0], y[:, None] == np.arange(y.max() + 1)
    tests = matches.shape[1] * classes.shape[1]
    p_values = tests * auc_p_values(auc(matches, classes), classes, len(np.unique(units)))
    linked = np.flatnonzero(p_values.min(axis=1) < settings.chance)
    if not len(linked):
        return []
    linked = linked[np.argsort(p_values.min(axis=1)[linked], kind="stable")]
    sources = [matches] if model_matches is None else [matches, model_matches]
    trainer = SelfTraining(features, units)
    refined = trainer.refine(_first_guesses(sources, classes[:, linked], settings))

    # "Without a tag" divides the images as "with a tag" does. The pattern is the side with a thing.
    lead = auc(matches, refined > 0.5) - 0.5
    flipped = -lead.min(axis=1) > lead.max(axis=1)
    links = np.abs(correlation(refined > 0.5, classes))
    owners, counts = links.argmax(axis=1), np.zeros(classes.shape[1], int)
    earlier = [] if known is None else list(known.T)
    ranked: list[tuple[float, Candidate]] = []
    scores = trainer.log_odds(refined)
    scores -= class_means(scores, y, classes.shape[1])[y]
    related, taken = np.abs(correlation(scores, scores)) > settings.related, []
    is_vague = np.minimum(refined, 1 - refined).mean(axis=0) > settings.clean
    for j in np.argsort(-links.max(axis=1), kind="stable"):
        c, shown = owners[j], refined[:, j] > 0.5
        if links[j, c] < settings.least_link or (is_vague[j] and related[j, taken].any()):
            continue
        taken.append(j)
        if any(_is_same(shown, other, classes[:, c], settings) for other in earlier):
            continue
        earlier.append(shown)
        found = _things(dictionary, patches, matches, refined[:, j], lead[j], units, settings)
        if not found:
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
    return chosen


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
    sides = [matches[guess > 0.5], matches[guess <= 0.5]]
    gap = np.abs(sides[0].mean(axis=0) - sides[1].mean(axis=0))
    sharpness = gap / (sides[0].std(axis=0) + sides[1].std(axis=0) + 1e-9)
    left = np.flatnonzero(np.abs(lead) + 0.5 >= settings.distinct_thing)
    left, things = left[np.argsort(-sharpness[left], kind="stable")], []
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
    sources: list[np.ndarray], classes: np.ndarray, settings: DiscoverySettings
) -> np.ndarray:
    """(n, s) bool: each class, and the rows that best match each of its leading clusters."""
    leading = [np.argsort(-auc(matches, classes), axis=1, kind="stable") for matches in sources]
    each, guesses = max(3, settings.most_guesses // classes.shape[1]), []
    for c, members in enumerate(classes.T[: settings.most_guesses // each]):
        turns = range(min(settings.guesses_a_class, *(order.shape[1] for order in leading)))
        tried = [
            m[:, order[c, t]] for t in turns for m, order in zip(sources, leading, strict=True)
        ]
        guesses += [members, *(_split(scores, members) for scores in tried[: each - 1])]
    return np.array(guesses).T


def _split(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The highest scorers, as many of them as correlate best with ``members``."""
    order, n = np.argsort(-scores, kind="stable"), len(scores)
    count = np.arange(1, n)
    lead = np.cumsum(members[order] - members.mean())[:-1] / np.sqrt(count * (n - count))
    return scores >= scores[order[lead.argmax()]]
