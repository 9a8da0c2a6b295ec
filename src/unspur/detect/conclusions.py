"""What ``find`` and ``train`` say of the data as a whole, before any card."""

from collections.abc import Sequence

import numpy as np

from unspur.concepts.column import Column
from unspur.data.measure import FORMATS, MEASUREMENTS
from unspur.data.tables import write_csv
from unspur.detect.patterns import SMALL_CLASS
from unspur.detect.sources_and_copies import (
    about_copies,
    about_sources,
    conflicting_copies,
    source_splits,
)
from unspur.errors import some
from unspur.run.rows import Rows

_CONFLICTS = "conflicts.csv"


def conclusions(everything: Rows, read: Rows, columns: Sequence[Column] = ()) -> list[str]:
    """A paragraph for each fault. ``read`` are those of ``everything`` that were decoded."""
    return [*_on_sources(read, columns), *_on_copies(everything)]


def on_small_classes(names: Sequence[str]) -> list[str]:
    """Few findings there would otherwise pass for a clean result."""
    if not names:
        return []
    return [
        f"Fewer than {SMALL_CLASS} independent images of {some(names)} were searched for patterns, "
        "so a shortcut there that has no name may be missed."
    ]


def _on_sources(rows: Rows, columns: Sequence[Column]) -> list[str]:
    sources = {f"column {column.field_name!r}": column.values(rows) for column in columns}
    if rows.measurements is not None:
        measured = dict(zip(MEASUREMENTS, rows.measurements.T, strict=True))
        sources |= {
            "file format": np.array(FORMATS, object)[measured["format"].astype(int)],
            "image size (the side of a square of that area)": measured["size"].round(),
            "aspect ratio": measured["aspect ratio"].round(2),
        }
    splits = source_splits(sources, rows.y, rows.units)
    return [about_sources(splits, rows.context.classes)] if splits else []


def _on_copies(rows: Rows) -> list[str]:
    """Also lists them in the run folder."""
    import pandas as pd

    listing = rows.context.store.path / _CONFLICTS
    copies = conflicting_copies(rows.keys, rows.y)
    if not copies:
        listing.unlink(missing_ok=True)
        return []
    paths = rows.data.paths
    labels = rows.data.labels or []
    table = [(at, paths[row], labels[row]) for at, same in enumerate(copies, 1) for row in same]
    write_csv(pd.DataFrame(table, columns=["image", "path", "label"]), listing)
    return [f"{about_copies(copies, paths, labels)} {_CONFLICTS} in the run folder lists them."]
