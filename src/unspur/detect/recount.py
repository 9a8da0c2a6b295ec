"""A finding is counted again once its concept has been taught."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from unspur.concepts.catalog import Catalog
from unspur.concepts.presence import shown
from unspur.concepts.taught import Taught, teaching_pool
from unspur.errors import InputError
from unspur.run.records import Summary

if TYPE_CHECKING:
    import pandas as pd


def with_taught_counts(findings: pd.DataFrame, catalog: Catalog) -> pd.DataFrame:
    """What was worked out from a concept's earlier scores, such as its cost, is left empty."""
    answered = catalog.sources.context.store.answers()
    table = findings.reset_index(drop=True)
    for name in table["concept"][table["concept"].str.casefold().isin(answered)].unique():
        concept = catalog.named(name)
        if isinstance(concept, Taught) and "weight" not in table:  # a bottleneck counts its own
            with suppress(InputError):  # images that have moved are reported where they are shown
                _recount(table, table["concept"] == name, concept)
    return table


def _recount(table: pd.DataFrame, is_listed: pd.Series, concept: Taught) -> None:
    from unspur.detect.findings import exceptions, summary
    from unspur.detect.links import separation

    rows = teaching_pool(concept.sources)
    classes = rows.context.classes
    sizes = np.array(rows.context.store.read(Summary).counts)
    known = np.bincount(rows.y, minlength=len(classes))
    showing = np.bincount(rows.y, shown(concept, rows), len(classes))
    shares = showing / known.clip(1)
    elsewhere = (shares @ sizes - shares * sizes) / (sizes.sum() - sizes)
    strength = separation(shares[:, None], elsewhere.clip(0, 1)[:, None])[:, 0]
    for at in table.index[is_listed]:
        c = classes.index(table["class"][at])
        counted = {
            "class": classes[c],
            "level": 0.0,
            "strength": round(float(strength[c]), 3),
            "share_in_class": round(float(shares[c]), 4),
            "share_elsewhere": round(float(elsewhere[c]), 4),
            "counterexamples": exceptions(c, strength[c], showing, known),
            "estimated": bool(len(rows) < sizes.sum()),
            "p_value": np.nan,
            "reliance": np.nan,
            "cost": np.nan,
            "cost_evidence": "",
        }
        counted["summary"] = f"{summary(counted, False, len(rows))} It has been taught."
        for column, value in counted.items():
            table.loc[at, column] = value
