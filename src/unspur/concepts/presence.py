"""Which images show a concept. Cards, teaching, experiments, repairs and evaluation ask here.

An image shows a concept if its score is above the concept's *level*, which no label has a part in.
"""

import numpy as np

from unspur.concepts.concept import Concept
from unspur.run.records import Findings
from unspur.run.rows import Rows
from unspur.stats.logistic import logit, sigmoid

_ROWS_FOR_A_LEVEL = 4000
_ROUNDS = 60


def level_of(concept: Concept) -> float:
    """The level of a concept's card, or the one it would have; infinite if it is unseen."""
    if concept.own_level is not None:
        return concept.own_level
    findings = concept.sources.context.store.read(Findings).table
    listed = findings["level"][findings["concept"].str.casefold() == concept.name.casefold()]
    if len(listed):
        return np.inf if listed.isna().all() else float(listed.max())
    training = concept.sources.training_rows()
    key = level_of, concept
    if key not in training.memo:
        training.memo[key] = concept.level_among(training.take(rows_for_levels(training.keys)))
    return training.memo[key]


def shown(concept: Concept, rows: Rows) -> np.ndarray:
    """(n,) bool, for any pictures, edited or not."""
    return concept.scores(rows) > level_of(concept)


def rows_for_levels(order: np.ndarray) -> np.ndarray:
    """The rows on which levels are set: the first, sorted by ``order`` (n,).

    The labels play no part, and with keys that follow from content neither does row order.
    """
    return np.argsort(order, kind="stable")[:_ROWS_FOR_A_LEVEL]


def chances_given_class(log_odds: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(n,) the probability that each training row shows a concept, knowing its class too.

    If nearly all of a class shows it, it takes clearer evidence to call one of its images an
    exception. Each class's share is estimated by expectation-maximisation (Saerens et al. 2002).
    """
    chances = sigmoid(log_odds)
    overall = chances.mean()
    evidence = log_odds - logit(overall)
    sizes = np.bincount(y)
    for _ in range(_ROUNDS):
        shares = (np.bincount(y, chances) + overall) / (sizes + 1)
        chances = sigmoid(evidence + logit(shares)[y])
    return chances
