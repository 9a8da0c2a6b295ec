"""What a finding costs: how much worse the model does on held-out images that are exceptions.

Images are compared only with others of their own class, so a hard class is no cost.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unspur.concepts.catalog import Catalog
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept, FieldConcept
from unspur.concepts.pattern import Pattern
from unspur.concepts.phrase import Phrase
from unspur.concepts.taught import Taught
from unspur.detect.roles import CHANCE
from unspur.detect.survey import fisher_test
from unspur.detect.things import FEWEST_UNITS
from unspur.errors import InputError
from unspur.progress import log
from unspur.run.rows import Rows
from unspur.stats.moments import unit_weights

_LARGE = 0.1  # a loss of accuracy
_COMPARISONS = 2  # for a finding: in its class, and in the others


@dataclass(frozen=True)
class Loss:
    """Accuracy on the exceptions, and on the other images of the same classes."""

    on_exceptions: float
    as_usual: float
    exceptions: int
    p_value: float
    is_in_class: bool = True
    """Whether the images are those of the finding's class, and not of the other classes."""

    @property
    def size(self) -> float:
        return self.as_usual - self.on_exceptions


def loss(
    right: np.ndarray, is_exception: np.ndarray, y: np.ndarray, votes: np.ndarray
) -> Loss | None:
    """All four are (n,). ``votes`` add up to 1 in each unit. None if a side has too few units."""
    in_both = np.isin(y, np.intersect1d(y[is_exception], y[~is_exception]))
    odd = in_both & is_exception
    usual = in_both & ~is_exception
    if min(votes[odd].sum(), votes[usual].sum()) < FEWEST_UNITS - 0.5:
        return None
    # The usual images are weighted to have the same mix of classes as the exceptions.
    k = y.max() + 1
    mix = np.bincount(y[odd], votes[odd], k) / np.bincount(y[usual], votes[usual], k).clip(1e-9)
    factors = mix[y[usual]]
    weights = votes[usual] * factors
    odd_units = votes[odd].sum()
    usual_units = weights.sum() ** 2 / (weights @ factors)
    on_exceptions = float(np.average(right[odd], weights=votes[odd]))
    as_usual = float(np.average(right[usual], weights=weights))
    p_value = fisher_test(on_exceptions * odd_units, odd_units, as_usual * usual_units, usual_units)
    return Loss(on_exceptions, as_usual, int(odd.sum()), float(p_value))


def with_costs(
    findings: pd.DataFrame, val: Rows, right: np.ndarray, catalog: Catalog
) -> pd.DataFrame:
    """``findings`` with their ``cost`` on ``val``, of which the model gets ``right`` (n,) right.

    A large and certain loss is flagged, however weak the link in training. That is done once for a
    concept or a column, and not for a pattern that comes by degrees: a model is rightly less sure
    of images with less of the real evidence.
    """
    concepts = {name: _as_ranked(name, catalog) for name in findings["concept"].unique()}
    scores = _scores(list(concepts.values()), val)
    votes = unit_weights(val.units)
    table = findings.copy()
    losses: dict[int, Loss] = {}
    for at, row in findings.dropna(subset="level").iterrows():
        concept = concepts[row["concept"]]
        if found := _clearest_loss(row, scores[concept.name], val, right, votes):
            losses[at] = found
            table.loc[at, "cost"] = round(100 * found.size, 1)
            table.loc[at, "cost_evidence"] = _in_words(found, row, concept)

    flagged = {_subject(concepts[name]) for name in findings["concept"][findings["flagged"]]}
    for at in sorted(losses, key=lambda at: (losses[at].p_value, findings["strength"][at] < 0)):
        concept = concepts[findings["concept"][at]]
        # A site on which the model fails is a fault whichever class it goes with.
        size = abs(losses[at].size) if isinstance(concept, Column) else losses[at].size
        is_certain = losses[at].p_value * _COMPARISONS * len(losses) < CHANCE
        is_by_degrees = isinstance(concept, Pattern) and findings["prominence"][at] < 1
        if size < _LARGE or not is_certain or is_by_degrees or findings["role"][at] == "class":
            continue
        table.loc[at, "prominence"] = max(findings["prominence"][at], 0) + size
        if _subject(concept) not in flagged:
            flagged.add(_subject(concept))
            table.loc[at, ["role", "flagged"]] = "suspect", True
            table.loc[at, "prominence"] = max(findings["prominence"][at], 1) + size
    return table


def _as_ranked(name: str, catalog: Catalog) -> Concept:
    """What a finding's ``level`` is for. Examples may since have taken over a phrase's name."""
    concept = catalog.named(name).untaught
    return Phrase(name, catalog.sources) if isinstance(concept, Taught) else concept


def _scores(concepts: list[Concept], val: Rows) -> dict[str, np.ndarray]:
    """(n,) for each concept; NaN where a row, or the whole of ``val``, cannot give it."""
    patterns = [concept for concept in concepts if isinstance(concept, Pattern)]
    scores = {}
    if patterns and all(val.files):
        together = Pattern.score_together(patterns, val)
        scores = {
            pattern.name: column for pattern, column in zip(patterns, together.T, strict=True)
        }
    problems = set()
    for concept in concepts:
        if concept.name in scores:
            continue
        try:
            scores[concept.name] = np.where(concept.missing(val), np.nan, concept.scores(val))
        except InputError as error:
            scores[concept.name] = np.full(len(val), np.nan)
            problems.add(str(error))
    for problem in sorted(problems):
        log.warning("Some costs could not be measured on the held-out images. %s", problem)
    return scores


def _clearest_loss(
    row: pd.Series, scores: np.ndarray, val: Rows, right: np.ndarray, votes: np.ndarray
) -> Loss | None:
    """The more certain of the losses in the finding's class and in the others."""
    is_own = val.y == val.context.classes.index(row["class"])
    as_in_its_class = (scores > row["level"]) == (row["strength"] >= 0)
    is_exception = as_in_its_class != is_own
    found = []
    for in_class in (True, False):
        rows = (is_own == in_class) & ~np.isnan(scores)
        if one := loss(right[rows], is_exception[rows], val.y[rows], votes[rows]):
            found.append(replace(one, is_in_class=in_class))
    return min(found, key=lambda one: one.p_value, default=None)


def _in_words(found: Loss, row: pd.Series, concept: Concept) -> str:
    high, low = ("high in it", "low in it") if concept.is_quantity else ("with it", "without it")
    exceptions_show_it = found.is_in_class != (row["strength"] >= 0)
    odd, usual = (high, low) if exceptions_show_it else (low, high)
    whose = row["class"] if found.is_in_class else "other classes"
    return (
        f"Of {found.exceptions:,} held-out images of {whose} {odd}, the model gets "
        f"{found.on_exceptions:.0%} right, against {found.as_usual:.0%} of those {usual}."
    )


def _subject(concept: Concept) -> str:
    """The same for all the values of a column."""
    return (
        concept.PREFIX + concept.field_name if isinstance(concept, FieldConcept) else concept.name
    )
