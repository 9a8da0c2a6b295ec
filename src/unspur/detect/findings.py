"""What is said of a concept and a class: how common, how sure, and whether a model uses it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unspur.detect.candidates import Candidates
from unspur.detect.model_use import NO_MODEL, NOT_MEASURED, class_outputs, variation
from unspur.detect.ranking import Pick
from unspur.detect.roles import ROLES
from unspur.run.experiment_records import Verdict
from unspur.run.priority import in_order
from unspur.stats.moments import even_sample

COLUMNS = [
    "class",
    "rank",
    "concept",
    "strength",
    "flagged",
    "role",
    "also",
    "share_in_class",
    "share_elsewhere",
    "counterexamples",
    "p_value",
    "reliance",
    "estimated",
    "level",
    "summary",
    "uses",
    "evidence",
    "name",
    "priority",
    "cost",
    "cost_evidence",
]

NOT_COUNTED = "The encoder cannot tell images with it from those without, so it was not counted."

_ROLES = {
    "suspect": "Not chance.",
    "weak": "Not chance, but it is weak, follows another card, or may be the class itself.",
    "chance": "Could be chance.",
    "unseen": "",
    "class": "It describes a class.",
}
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
    The table has no ``priority`` or ``cost`` yet, but each row's ``prominence``.
    """
    names = candidates.names
    roles = candidates.roles
    found = roles.found
    read = np.bincount(candidates.rows.y, minlength=len(classes))
    is_sample = bool((class_sizes > read).any())
    elsewhere = found.shares_elsewhere(class_sizes / read.clip(1))
    observations = _observations(picks, candidates, classes, logits)
    records = []
    for pick, (reliance, evidence) in zip(picks, observations, strict=True):
        c = pick.class_index
        j = pick.concept
        phrases = [i for i in pick.also if roles.sorts.phrase[i]][:_FOLDED_PHRASES]
        also = [i for i in pick.also if not roles.sorts.phrase[i] or i in phrases]
        record = {
            "class": classes[c],
            "concept": names[j],
            "strength": round(pick.strength, 3),
            "flagged": pick.is_suspect,
            "role": pick.role,
            "also": "; ".join(names[i] for i in also),
            "p_value": float(f"{pick.p_value:.2g}"),
            "reliance": round(reliance, 3),
            "estimated": is_sample,
            "summary": NOT_COUNTED,
            "uses": "unknown",
            "evidence": evidence,
            "name": "" if pick.caption is None else names[pick.caption],
            "cost_evidence": "",
            "prominence": pick.prominence,
        }
        if roles.is_counted[j] and not np.isnan(found.shares[c, j] + elsewhere[c, j]):
            shown = found.shown.count[:, j]
            known = found.known.count[:, j]
            record |= {
                "share_in_class": round(float(found.shares[c, j]), 4),
                "share_elsewhere": round(float(elsewhere[c, j]), 4),
                "counterexamples": exceptions(c, pick.strength, shown, known),
                "level": float(found.levels[j]),
            }
            record["summary"] = summary(record, roles.sorts.quantity[j], read.sum())
        elif roles.is_counted[j]:
            record["summary"] = "It has no values in this class, or none outside it, to compare."
        record["summary"] = f"{record['summary']} {_ROLES[pick.role]}".strip()
        records.append(record)
    table = pd.DataFrame(records, columns=[*COLUMNS, "prominence"])
    table["rank"] = table.groupby("class").cumcount() + 1
    return table.astype({"flagged": bool, "counterexamples": "Int64"})


def by_priority(findings: pd.DataFrame, verdicts: Mapping[str, Verdict]) -> pd.DataFrame:
    """The table of `describe` in the order of review, with `COLUMNS` alone.

    That is by role, then by prominence. An experiment raises a finding by the share of answers
    that the concept changes, or halves it if it changes none. It cannot decide alone, since pasting
    real evidence changes answers too.
    """

    def factor(concept: str) -> float:
        verdict = verdicts.get(concept)
        if verdict is None or verdict.uses == "unknown":
            return 1.0
        return 1 + (verdict.effect or 0) if verdict.uses == "yes" else 0.5

    weight = findings["prominence"].clip(lower=0) * findings["concept"].map(factor)
    keys = (
        findings["rank"],
        findings["strength"] < 0,
        -findings["strength"].abs(),
        -weight.round(4),
        findings["role"].map(ROLES.index),
    )
    ordered = in_order(findings[COLUMNS], np.lexsort(keys))
    return ordered.assign(rank=ordered.groupby("class").cumcount() + 1)


def exceptions(c: int, strength: float, shown: np.ndarray, known: np.ndarray) -> int:
    """How many of the rows that were read go against the link. Both arrays are (k,)."""
    usual = shown if strength >= 0 else known - shown
    # If few of a class show a concept, the rest of it are no exception to anything.
    lacking = known[c] - usual[c] if usual[c] >= known[c] / 2 else 0
    return int(lacking + usual.sum() - usual[c])


def _observations(
    picks: Sequence[Pick],
    candidates: Candidates,
    classes: Sequence[str],
    logits: np.ndarray | None,
) -> list[tuple[float, str]]:
    """Each pick's reliance, and what the output for its class shows of its concept."""
    if logits is None:
        return [(np.nan, NO_MODEL)] * len(picks)
    roles = candidates.roles
    labelled = candidates.rows
    rows = even_sample(labelled.y, labelled.order, max(_MOST_OUTPUT_ROWS, 2 * len(classes)))
    listed = np.unique([pick.concept for pick in picks]).astype(int)
    scores = dict(zip(listed, np.ascontiguousarray(candidates.score(rows, listed).T), strict=True))
    y = labelled.y[rows]
    outputs = class_outputs(logits[rows], y)
    stands_for_its_unit = np.zeros(len(rows), bool)
    stands_for_its_unit[np.unique(labelled.units[rows], return_index=True)[1]] = True

    def evidence(pick: Pick) -> str:
        c = pick.class_index
        j = pick.concept
        if not roles.is_counted[j]:
            return NOT_MEASURED
        is_high = pick.strength >= 0
        if roles.sorts.quantity[j]:
            side = "high in it" if is_high else "low in it"
        else:
            side = "with it" if is_high else "without it"
        usual = (scores[j] > roles.found.levels[j]) == is_high
        counted = stands_for_its_unit & ~np.isnan(scores[j])
        return outputs[c].evidence(usual, counted, classes[c], side)

    variations = {j: variation(values, y) for j, values in scores.items()}
    return [
        (outputs[pick.class_index].reliance(variations[pick.concept]), evidence(pick))
        for pick in picks
    ]


def summary(row: dict[str, Any], is_quantity: bool, read: int) -> str:
    here = row["share_in_class"]
    elsewhere = row["share_elsewhere"]
    name = row["class"]
    about = "about " if row["estimated"] else ""
    if is_quantity and row["strength"] < 0:
        shares = f"Low in {about}{1 - here:.0%} of {name} and {1 - elsewhere:.0%} of the rest"
    elif row["strength"] < 0:
        shares = f"Missing: in only {about}{here:.0%} of {name} but {elsewhere:.0%} of the rest"
    else:
        seen = "High in" if is_quantity else "In"
        shares = f"{seen} {about}{here:.0%} of {name} and {elsewhere:.0%} of the rest"
    count = row["counterexamples"]
    counted = {0: "no exceptions", 1: "1 exception"}.get(count, f"{count:,} exceptions")
    among = f" among the {read:,} images read" if row["estimated"] else ""
    return f"{shares}, with {counted}{among}."
