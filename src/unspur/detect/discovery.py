"""Find patterns: what recurs in the pixels and goes with a class, whether or not it has a name.

Clusters of patches that go with a class, and the class itself, are first guesses. Self-training,
which never sees a label, turns each guess into a division of the images that holds up by itself:
with a tag or without, from one scanner or another.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.self_training import Detector, SelfTraining
from unspur.concepts.separation import auc, auc_p_values, correlation


@dataclass(frozen=True)
class DiscoverySettings:
    guesses_a_class: int = 8
    """How many of a class's leading clusters are tried as first guesses."""
    most_guesses: int = 96
    """In all. With more classes than that allows, those with the clearest links are searched."""
    patterns_a_class: int = 3
    chance: float = 0.01
    """A class gets patterns only if some cluster goes with it at this corrected p-value."""
    same: float = 0.7
    """Two patterns are one if their presence correlates this closely."""


@dataclass(frozen=True)
class Candidate:
    """A pattern that goes with a class."""

    detector: Detector
    shown: np.ndarray
    """(n,) bool"""
    p_values: np.ndarray
    """(k,) of the cluster that is most like it, corrected for all clusters and classes."""


def discover(
    matches: np.ndarray,
    trainer: SelfTraining,
    y: np.ndarray,
    units: np.ndarray,
    *,
    model_matches: np.ndarray | None = None,
    known: np.ndarray | None = None,
    settings: DiscoverySettings = DiscoverySettings(),
) -> list[Candidate]:
    """The patterns of ``n`` rows with labels ``y``, those that go most closely with a class first.

    Args:
        matches: (n, m) each row's best match with each cluster of patches.
        model_matches: the same for clusters of the user's model's features. They only suggest
            guesses: a model that has memorised its labels would pass any test of chance.
        known: (n, p) bool, the presence of the run's earlier patterns, which are not repeated.
    """
    classes = y[:, None] == np.arange(y.max() + 1)
    tests = matches.shape[1] * classes.shape[1]
    p_values = tests * auc_p_values(auc(matches, classes), classes, len(np.unique(units)))
    linked = np.flatnonzero(p_values.min(axis=1) < settings.chance)
    linked = linked[np.argsort(p_values.min(axis=1)[linked], kind="stable")]
    sources = [matches] if model_matches is None else [matches, model_matches]
    guesses = _first_guesses(sources, classes[:, linked], settings)
    if not guesses.size:
        return []
    refined = trainer.refine(guesses)

    # "Without a tag" divides the images as "with a tag" does. The pattern is the side with a thing.
    likeness = auc(matches, refined > 0.5) - 0.5
    nearest = np.abs(likeness).argmax(axis=1)
    refined = np.where(likeness[np.arange(len(nearest)), nearest] < 0, 1 - refined, refined)
    shown = refined > 0.5
    links = np.abs(correlation(shown, classes))
    taken = np.zeros((len(y), 0), bool) if known is None else known
    found, counts = [], np.zeros(classes.shape[1], int)
    for j in np.argsort(-links.max(axis=1), kind="stable"):
        c = links[j].argmax()
        is_new = (np.abs(correlation(shown[:, [j]], taken)) < settings.same).all()
        p = p_values[:, nearest[j]].clip(max=1)
        is_linked = shown[:, j].std() > 0 and p[c] < settings.chance
        if is_new and is_linked and counts[c] < settings.patterns_a_class:
            found.append(Candidate(trainer.detector(refined[:, j]), shown[:, j], p))
            taken, counts[c] = np.c_[taken, shown[:, j]], counts[c] + 1
    return found


def _first_guesses(
    sources: list[np.ndarray], classes: np.ndarray, settings: DiscoverySettings
) -> np.ndarray:
    """(n, s) bool: each class, and the rows that best match each of its leading clusters."""
    by_turn = [list(classes.T)]
    for matches in sources:
        leading = np.argsort(-auc(matches, classes), axis=1, kind="stable")
        for turn in leading.T[: settings.guesses_a_class]:
            by_turn.append([_split(matches[:, j], c) for j, c in zip(turn, classes.T, strict=True)])
    each = max(3, settings.most_guesses // max(classes.shape[1], 1))
    guesses = [guess for of_class in zip(*by_turn, strict=True) for guess in of_class[:each]]
    return np.array(guesses[: settings.most_guesses]).T


def _split(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The highest scorers, as many of them as correlate best with ``members``."""
    order, n = np.argsort(-scores, kind="stable"), len(scores)
    count = np.arange(1, n)
    lead = np.cumsum(members[order] - members.mean())[:-1] / np.sqrt(count * (n - count))
    return scores >= scores[order[lead.argmax()]]
