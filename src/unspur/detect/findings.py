"""What is said of a concept and a class: how common, how sure, and whether a model leans on it."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unspur.concepts.moments import even_sample
from unspur.concepts.reliance import read_outputs, reliance
from unspur.detect.ranking import Pick

COLUMNS = [
    *("class", "rank", "concept", "strength", "flagged", "role", "also", "share_in_class"),
    *("share_elsewhere", "counterexamples", "p_value", "reliance", "estimated", "level", "summary"),
]
RELIANCE_STEPS = (0.1, 0.2, 0.35)
"""Between hardly, a little, yes, and heavily."""

_LEANINGS = (
    "The model hardly leans on it.",
    "The model leans on it a little.",
    "The model leans on it.",
    "The model leans on it heavily.",
)
_ROLES = {
    "suspect": "Not chance.",
    "weak": "Not chance, but it adds little.",
    "chance": "Could be chance.",
    "class": "It describes a class.",
}
_MOST_CELLS, _LEAST_POOL = 50_000_000, 20_000
_LEVEL_ROWS = 2000
_SHOWN_SYNONYMS = 5


@dataclass(frozen=True)
class Evidence:
    """The rows that were read."""

    score: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From (r,) row numbers and (s,) ascending concept numbers to (r, s) scores."""
    y: np.ndarray
    order: np.ndarray
    """(n,) sort keys that follow from content, so that a sample does not depend on row order."""
    counts: np.ndarray
    """(k,) class sizes, with the rows that were not read."""
    sampled: bool = False
    logits: np.ndarray | None = None


def describe(
    picks: Sequence[Pick], evidence: Evidence, names: Sequence[str], classes: Sequence[str]
) -> pd.DataFrame:
    """The findings table. Each class's picks are ranked in the order given."""
    y, counts = evidence.y, evidence.counts
    listed = np.unique([pick.concept for pick in picks]).astype(int)
    width = max(len(listed), len(classes) * (evidence.logits is not None), 1)
    pool = even_sample(y, evidence.order, max(_MOST_CELLS // width, _LEAST_POOL, 2 * len(classes)))
    pooled = np.ascontiguousarray(evidence.score(pool, listed).T)
    stands_for = (counts / np.bincount(y[pool]))[y[pool]]
    outputs = None if evidence.logits is None else read_outputs(evidence.logits[pool], y[pool])
    estimated = evidence.sampled or len(pool) < len(y)

    by_class: dict[int, list[Pick]] = defaultdict(list)
    for pick in picks:
        by_class[pick.class_index].append(pick)
    records = []
    for c, own in by_class.items():
        concepts = np.array([pick.concept for pick in own])
        scores, others = pooled[np.searchsorted(listed, concepts)].T, y[pool] != c
        inside = scores[~others]
        if len(pool) < len(y):
            rows = np.flatnonzero(y == c)
            ascending, back = np.unique(concepts, return_inverse=True)
            inside = evidence.score(rows[np.argsort(evidence.order[rows])], ascending)[:, back]
        levels = _levels(own, inside, scores[np.flatnonzero(others)[:_LEVEL_ROWS]])
        here = (inside > levels).mean(axis=0)
        elsewhere = (stands_for * others) @ (scores > levels) / (counts.sum() - counts[c])
        leans = np.full(len(own), np.nan)
        if outputs is not None:
            rivals = picks if len(classes) == 2 else own  # two logits are one decision
            suspects = [pick.concept for pick in rivals if pick.role == "suspect"]
            beyond = _beyond(pooled[np.searchsorted(listed, suspects)].T, scores)
            own_scores = np.where(np.isin(concepts, suspects), scores, beyond)
            leans = reliance(outputs, own_scores, y[pool], c)
        for at, pick in enumerate(own):
            # If few of a class show a concept, the rest of it are no exception to anything.
            lacking = (1 - here[at]) * counts[c] * (pick.level is None)
            against = lacking + elsewhere[at] * (counts.sum() - counts[c])
            record = {
                "class": classes[c],
                "rank": at + 1,
                "concept": names[pick.concept],
                "strength": round(pick.strength, 3),
                "flagged": pick.role == "suspect",
                "role": pick.role,
                "also": "; ".join(names[j] for j in pick.also[:_SHOWN_SYNONYMS]),
                "share_in_class": round(float(here[at]), 4),
                "share_elsewhere": round(float(elsewhere[at]), 4),
                "counterexamples": round(against if pick.strength >= 0 else counts.sum() - against),
                "p_value": float(f"{pick.p_value:.2g}"),
                "reliance": round(float(leans[at]), 3),
                "estimated": estimated,
                "level": float(levels[at]),
            }
            records.append(record | {"summary": _summary(record, pick.is_quantity)})
    return pd.DataFrame(records, columns=COLUMNS).astype({"flagged": bool, "rank": int})


def _beyond(suspects: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """``scores`` less what ``suspects`` explain: a stand-in gets no blame."""
    if not suspects.size:
        return scores
    suspects = suspects - suspects.mean(axis=0)
    explained = suspects @ np.linalg.lstsq(suspects, scores - scores.mean(axis=0))[0]
    return scores - explained


def _levels(picks: Sequence[Pick], inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """The score above which an image shows each concept: where the class differs most."""
    inside = inside[:_LEVEL_ROWS]
    scores = np.vstack([inside, outside]).astype(np.float64)
    order = np.argsort(scores, axis=0)
    ordered = np.take_along_axis(scores, order, 0)
    lead = np.where(order < len(inside), -1 / len(inside), 1 / len(outside)).cumsum(axis=0)[:-1]
    lead = lead * [np.copysign(1, pick.strength) for pick in picks]
    at = np.where(ordered[1:] > ordered[:-1], lead.round(9), -2).argmax(axis=0), range(len(picks))
    found = (ordered[:-1][at] + ordered[1:][at]) / 2
    return np.array([f if p.level is None else p.level for f, p in zip(found, picks, strict=True)])


def _summary(row: dict[str, Any], is_quantity: bool) -> str:
    here, elsewhere, about = (
        row["share_in_class"],
        row["share_elsewhere"],
        "about " * row["estimated"],
    )
    if is_quantity and row["strength"] < 0:
        shares = (
            f"Low in {about}{1 - here:.0%} of {row['class']} and {1 - elsewhere:.0%} of the rest"
        )
    elif row["strength"] < 0:
        shares = (
            f"Missing: in only {about}{here:.0%} of {row['class']} but {elsewhere:.0%} of the rest"
        )
    else:
        seen = "High in" if is_quantity else "In"
        shares = f"{seen} {about}{here:.0%} of {row['class']} and {elsewhere:.0%} of the rest"
    count = row["counterexamples"]
    exceptions = (
        f"{about}{count:,} counterexample{'s' * (count != 1)}" if count else "no counterexamples"
    )
    lean = "" if np.isnan(row["reliance"]) else _LEANINGS[bisect(RELIANCE_STEPS, row["reliance"])]
    if lean and row["role"] != "suspect":
        lean = f"Apart from any suspects, {lean[0].lower()}{lean[1:]}"
    return f"{shares}, with {exceptions}. {_ROLES[row['role']]} {lean}".strip()
