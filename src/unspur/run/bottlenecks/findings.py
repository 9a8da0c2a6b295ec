"""The concepts that a bottleneck uses, as a findings table."""

import numpy as np
import pandas as pd

from unspur.bottleneck.prototypes import PRESENT
from unspur.concepts import vocabulary
from unspur.concepts.presence import cut
from unspur.detect.findings import COLUMNS
from unspur.run.bottlenecks.stored import Concepts
from unspur.run.marking import is_seen

_SETTINGS = ("place", "weather", "style", "artefact")
# One shortcut is spread over many prototypes, but over few phrases.
_LEAST_RELIANCE = {"prototypes": 0.01, "concepts": 0.03}
_IS_THE_CLASS, _IS_ITS_SORT = 0.75, 0.3


def findings(own: Concepts) -> pd.DataFrame:
    """The usual columns, with each concept's ``name`` and its ``weight`` for the class.

    Strength is the concept's share of what sets the class's score apart. It is flagged if that
    share counts, some images show it, and it does not look like a description of the class.
    """
    run, used = own.run, np.flatnonzero(own.used.any(0))
    if own.are_prototypes:
        scores, levels = own.state["activations"][:, used], np.full(len(used), PRESENT)
    else:
        scores = run.scores([own.ids[index] for index in used])
        levels = cut(scores)
    shows, reliance, describes = scores > levels, own.reliance, _describes(own)
    records = []
    for c, class_name in enumerate(run.classes):
        inside = run.training.y == c
        for rank, index in enumerate(own.leading(c), start=1):
            at, share = np.searchsorted(used, index), float(reliance[c, index])
            counts = share >= _LEAST_RELIANCE[run.kind]
            seen = counts and (own.are_prototypes or is_seen(run, own.ids[index]))
            role = "suspect" if seen else "weak"
            role = "class" if describes[c, index] else role
            looks = f"It looks like “{own.names[index]}”. " * own.are_prototypes
            weight = float(own.weight[c, index])
            records.append(
                {
                    "class": class_name,
                    "rank": rank,
                    "concept": own.ids[index],
                    "strength": share,
                    "flagged": role == "suspect",
                    "role": role,
                    "also": "",
                    "share_in_class": shows[inside, at].mean(),
                    "share_elsewhere": shows[~inside, at].mean(),
                    "counterexamples": int((shows[:, at] != inside).sum()),
                    "reliance": share,
                    "estimated": False,
                    "level": levels[at],
                    "summary": f"{looks}With weight {weight:.2f}, it gives {share:.0%} of the "
                    f"model's evidence for {class_name}.",
                    "name": own.names[index],
                    "weight": weight,
                }
            )
    table = pd.DataFrame(records, columns=[*COLUMNS, "name", "weight"])
    return table.astype({"flagged": bool, "rank": int, "strength": float, "p_value": float})


def _describes(own: Concepts) -> np.ndarray:
    """(k, m) bool: the concept is much like the class's name, or a little and of the same sort."""
    kind_of = dict(zip(vocabulary.phrases(), vocabulary.kinds(), strict=True))
    kinds = np.array([kind_of.get(name, "") for name in own.names])
    if not len(own.class_meanings):
        return np.broadcast_to(~np.isin(kinds, (*_SETTINGS, "")), own.weight.shape)
    likeness = own.class_meanings @ own.meanings.T
    likeness /= own.state["name_match"].clip(1e-6) if own.are_prototypes else 0.6
    phrases = own.run.settings["vocabulary"] or vocabulary.phrases()
    nearest = own.class_meanings @ own.centred(vocabulary.vectors(own.run.encoder, phrases)).T
    class_kinds = np.array([kind_of.get(phrases[best], "") for best in nearest.argmax(1)])
    same_sort = (class_kinds[:, None] == kinds) | (kinds == "body")
    return likeness >= np.where(same_sort, _IS_ITS_SORT, _IS_THE_CLASS)
