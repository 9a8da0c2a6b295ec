"""What is said of a concept and a class: how common, how sure, and whether a model uses it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from unspur.detect.candidates import Candidates
from unspur.detect.model_use import NO_MODEL, NOT_MEASURED, Observation, class_outputs, variation
from unspur.detect.ranking import Pick
from unspur.stats.moments import even_sample

COLUMNS = [
    *("class", "rank", "concept", "strength", "flagged", "role", "also", "share_in_class"),
    *("share_elsewhere", "counterexamples", "p_value", "reliance", "estimated", "level", "summary"),
    *("uses", "evidence", "name"),
]

_ROLES = {
    "suspect": "Not chance.",
    "weak": "Not chance, but weak, unclear, or explained by another card.",
    "chance": "Could be chance.",
    "unseen": "",
    "class": "It describes a class.",
}
_NOT_COUNTED = "The encoder cannot tell images with it from those without, so it was not counted."
_MOST_OUTPUT_ROWS = 20_000
_FOLDED_PHRASES = 10


def describe(
    picks: Sequence[Pick],
    candidates: Candidates,
    *,
    classes: Sequence[str],
    class_sizes: np.ndarray,
    logits: np.ndarray | None,
) -> pd.DataFrame:
    """The findings table. Each class's picks are ranked in the order given.

    ``class_sizes`` (k,) include the rows that were not read. ``logits`` (n, k) are the model's.
    """
    ranking, names, p = candidates.ranking, candidates.names, len(candidates.phrases)
    found = ranking.found
    read = np.bincount(candidates.rows.y, minlength=len(classes))
    is_sample = bool((class_sizes > read).any())
    elsewhere = found.shares_elsewhere(class_sizes / read.clip(1))
    uses = _model_use(picks, candidates, classes, logits)
    records = []
    for pick, (reliance, verdict) in zip(picks, uses, strict=True):
        c, j = pick.class_index, pick.concept
        phrases = [i for i in pick.also if i < p][:_FOLDED_PHRASES]
        also = [i for i in pick.also if i >= p or i in phrases]
        record = {
            "class": classes[c],
            "concept": names[j],
            "strength": round(pick.strength, 3),
            "flagged": pick.role == "suspect",
            "role": pick.role,
            "also": "; ".join(names[i] for i in also),
            "p_value": float(f"{pick.p_value:.2g}"),
            "reliance": round(reliance, 3),
            "estimated": is_sample,
            "summary": _NOT_COUNTED,
            "uses": verdict.uses,
            "evidence": verdict.evidence,
            "name": "" if pick.caption is None else names[pick.caption],
        }
        if ranking.is_counted[j] and not np.isnan(found.shares[c, j] + elsewhere[c, j]):
            record |= {
                "share_in_class": round(float(found.shares[c, j]), 4),
                "share_elsewhere": round(float(elsewhere[c, j]), 4),
                "counterexamples": _counterexamples(pick, found.shown[:, j], found.known[:, j]),
                "level": float(found.levels[j]),
            }
            record["summary"] = _summary(record, candidates.is_quantity[j], read.sum())
        elif ranking.is_counted[j]:
            record["summary"] = "It has no values in this class, or none outside it, to compare."
        record["summary"] = f"{record['summary']} {_ROLES[pick.role]}".strip()
        records.append(record)
    table = pd.DataFrame(records, columns=COLUMNS)
    table["rank"] = table.groupby("class").cumcount() + 1
    return table.astype({"flagged": bool, "counterexamples": "Int64"})


def _counterexamples(pick: Pick, shown: np.ndarray, known: np.ndarray) -> int:
    """How many of the rows that were read go against the link. Both arrays are (k,)."""
    c = pick.class_index
    usual = shown if pick.strength >= 0 else known - shown
    # If few of a class show a concept, the rest of it are no exception to anything.
    lacking = known[c] - usual[c] if usual[c] >= known[c] / 2 else 0
    return int(lacking + usual.sum() - usual[c])


def _model_use(
    picks: Sequence[Pick],
    candidates: Candidates,
    classes: Sequence[str],
    logits: np.ndarray | None,
) -> list[tuple[float, Observation]]:
    """Each pick's reliance, and its concept's verdict, which is the same in every class."""
    if logits is None:
        return [(np.nan, NO_MODEL)] * len(picks)
    ranking, found = candidates.ranking, candidates.ranking.found
    rows = even_sample(
        candidates.rows.y, candidates.rows.order, max(_MOST_OUTPUT_ROWS, 2 * len(classes))
    )
    listed = np.unique([pick.concept for pick in picks]).astype(int)
    scores = dict(zip(listed, np.ascontiguousarray(candidates.score(rows, listed).T), strict=True))
    y = candidates.rows.y[rows]
    outputs = class_outputs(logits[rows], y, found.independent)

    @cache
    def verdict(j: int) -> Observation:
        if not ranking.is_counted[j]:
            return NOT_MEASURED
        strength = ranking.strength[:, j].round(6)
        c = int(np.lexsort((strength, np.abs(strength)))[-1])
        is_high = bool(strength[c] >= 0)
        sides = (
            ("low in it", "high in it") if candidates.is_quantity[j] else ("without it", "with it")
        )
        usual, known = (scores[j] > found.levels[j]) == is_high, ~np.isnan(scores[j])
        return outputs[c].verdict(usual, known, classes[c], sides[is_high])

    variations = {j: variation(values, y) for j, values in scores.items()}
    return [
        (outputs[pick.class_index].reliance(variations[pick.concept]), verdict(pick.concept))
        for pick in picks
    ]


def _summary(row: dict[str, Any], is_quantity: bool, read: int) -> str:
    here, elsewhere, name = row["share_in_class"], row["share_elsewhere"], row["class"]
    about = "about " * row["estimated"]
    if is_quantity and row["strength"] < 0:
        shares = f"Low in {about}{1 - here:.0%} of {name} and {1 - elsewhere:.0%} of the rest"
    elif row["strength"] < 0:
        shares = f"Missing: in only {about}{here:.0%} of {name} but {elsewhere:.0%} of the rest"
    else:
        seen = "High in" if is_quantity else "In"
        shares = f"{seen} {about}{here:.0%} of {name} and {elsewhere:.0%} of the rest"
    count = row["counterexamples"]
    exceptions = f"{count:,} counterexample{'s' * (count != 1)}" if count else "no counterexamples"
    among = f" among the {read:,} images read" * row["estimated"]
    return f"{shares}, with {exceptions}{among}."
