"""The concepts that a bottleneck uses, as a findings table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.run.context import Context
from unspur.run.priority import by_rank
from unspur.run.rows import Rows

if TYPE_CHECKING:
    import pandas as pd

_SURROUNDINGS = ("place", "weather", "style", "artefact")
# Likenesses to a class's name, which are at most about 1.
_IS_THE_CLASS = 0.75
_IS_ITS_SORT = 0.3


@dataclass(frozen=True)
class UsedConcepts:
    """What a kind of bottleneck says of its m concepts, s of which have a weight."""

    ids: Sequence[str]
    names: Sequence[str]
    indices: np.ndarray
    """(s,) ascending."""
    scores: np.ndarray
    """(n, s) on the training rows."""
    levels: np.ndarray
    """(s,) the score above which an image shows the concept."""
    likeness: np.ndarray
    """(k, m) to the classes' names; (0, m) unless every class is named in words."""
    least_reliance: float
    """The share of a class's evidence from which a concept counts."""
    is_seen: Callable[[int], bool]


def findings_table(
    used: UsedConcepts,
    weight: np.ndarray,
    reliance: np.ndarray,
    leading: Sequence[np.ndarray],
    rows: Rows,
) -> pd.DataFrame:
    """The usual columns, with each concept's ``weight`` for the class.

    Strength is ``reliance`` (k, m), the concept's share of what sets the class's score apart. It is
    flagged if that share counts, some images show it, and it does not look like a description of
    the class. ``leading`` holds each class's concepts in order.
    """
    import pandas as pd

    from unspur.detect.findings import COLUMNS

    shows = used.scores > used.levels
    describes = np.broadcast_to(_describes_class(used, rows.context), weight.shape)
    records = []
    for c, class_name in enumerate(rows.context.classes):
        inside = rows.y == c
        for rank, index in enumerate(leading[c], start=1):
            at = np.searchsorted(used.indices, index)
            share = float(reliance[c, index])
            role = "suspect" if share >= used.least_reliance and used.is_seen(index) else "weak"
            role = "class" if describes[c, index] else role
            name = used.names[index]
            looks = "" if name == used.ids[index] else f"It looks like “{name}”. "
            records.append(
                {
                    "class": class_name,
                    "rank": rank,
                    "concept": used.ids[index],
                    "strength": share,
                    "flagged": role == "suspect",
                    "role": role,
                    "also": "",
                    "share_in_class": shows[inside, at].mean(),
                    "share_elsewhere": shows[~inside, at].mean(),
                    "counterexamples": int((shows[:, at] != inside).sum()),
                    "reliance": share,
                    "estimated": False,
                    "level": used.levels[at],
                    "summary": f"{looks}With weight {weight[c, index]:.2f}, it gives {share:.0%} "
                    f"of the model's evidence for {class_name}.",
                    "uses": "yes" if weight[c, index] else "no",
                    "evidence": f"The model adds it to the score of {class_name} with weight "
                    f"{weight[c, index]:.2f}.",
                    "name": name,
                    "weight": float(weight[c, index]),
                }
            )
    table = pd.DataFrame(records, columns=[*COLUMNS, "weight"])
    table = table.astype({"flagged": bool, "rank": int, "strength": float, "p_value": float})
    return by_rank(table).assign(cost=np.nan, cost_evidence="")


def _describes_class(used: UsedConcepts, context: Context) -> np.ndarray:
    """Whether a concept is much like a class's name, or a little and of the same sort."""
    kind_of = dict(zip(vocabulary.phrases(), vocabulary.kinds(), strict=True))
    kinds = np.array([kind_of.get(name, "") for name in used.names])
    if not len(used.likeness):
        return ~np.isin(kinds, (*_SURROUNDINGS, ""))
    phrases = context.settings.vocabulary or vocabulary.phrases()
    text = context.text
    meanings = unit(vocabulary.vectors(context.encoder, phrases) - text.centre)
    nearest = (unit(text.classes - text.centre) @ meanings.T).argmax(axis=1)
    class_kinds = np.array([kind_of.get(phrases[best], "") for best in nearest])
    same_sort = (class_kinds[:, None] == kinds) | (kinds == "body")
    return used.likeness >= np.where(same_sort, _IS_ITS_SORT, _IS_THE_CLASS)
