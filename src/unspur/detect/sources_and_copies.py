"""Faults of a whole data set, which are said once and before any card."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unspur.errors import some

_OVERLAP = 0.03  # the share of any class that may fall on the wrong side
_LEAST_UNITS = 10  # of a class and of the rest; fewer can be apart by chance
_NAMED = 3


@dataclass(frozen=True)
class Split:
    """A property of the files or the metadata that tells one class from all the others."""

    class_index: int
    source: str
    values: str
    """The class's values, in words."""
    share_in_class: float
    share_elsewhere: float


def source_splits(
    sources: Mapping[str, np.ndarray], y: np.ndarray, units: np.ndarray
) -> list[Split]:
    """Where a source separates a class almost completely.

    ``sources`` maps a name such as "file format" to its (n,) values: floats for a quantity, and
    objects for a category. NaN and None are missing.
    """
    splits = []
    for source, values in sources.items():
        known = ~pd.isna(values)
        values, labels = values[known], y[known]
        sizes = np.bincount(labels, minlength=y.max() + 1)
        unit_counts = pd.Series(units[known]).groupby(labels).nunique()
        own_values = _ranges if values.dtype.kind == "f" else _categories
        for c, words, counts in own_values(values, labels, sizes):
            shares = counts / sizes.clip(1)
            is_apart = shares[c] >= 1 - _OVERLAP and np.delete(shares, c).max() <= _OVERLAP
            if is_apart and min(unit_counts[c], unit_counts.sum() - unit_counts[c]) >= _LEAST_UNITS:
                elsewhere = (counts.sum() - counts[c]) / (sizes.sum() - sizes[c])
                splits.append(Split(c, source, words, float(shares[c]), float(elsewhere)))
    return splits


def about_sources(splits: Sequence[Split], classes: Sequence[str]) -> str:
    """One paragraph for all ``splits``, of which there is at least one."""
    if len(classes) == 2:  # what sets one apart sets the other apart
        splits = list({split.source: split for split in reversed(splits)}.values())[::-1]
    facts = [
        f"{split.source} is {split.values} in {split.share_in_class:.0%} of "
        f"{classes[split.class_index]} and {split.share_elsewhere:.0%} of the rest"
        for split in splits
    ]
    more = f"; and {len(facts) - _NAMED} more like these" * (len(facts) > _NAMED)
    first = splits[0]
    name = classes[first.class_index]
    others = classes[1 - first.class_index] if len(classes) == 2 else "the other classes"
    return (
        f"These classes come from different sources: {'; '.join(facts[:_NAMED])}{more}. "
        "A model can score well by recognising the source, so this data cannot show what it "
        f"learned. Collect images of {others} from the source of {name} ({first.source} "
        f"{first.values}), and images of {name} from the source of {others}. Converting or "
        "resizing the files does not remove the difference."
    )


def conflicting_copies(keys: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each image that is there under several labels.

    ``keys`` (n,) are hashes of content, empty where there is none.
    """
    rows = pd.DataFrame({"key": np.unique(keys, return_inverse=True)[1], "y": y})[keys != b""]
    rows = rows[rows.duplicated("key", keep=False)]
    rows = rows[rows.groupby("key")["y"].transform("nunique") > 1]
    return [copies.index.to_numpy() for _, copies in rows.groupby("key", sort=False)]


def about_copies(copies: Sequence[np.ndarray], paths: Sequence[str], labels: Sequence[str]) -> str:
    """One paragraph for the groups of `conflicting_copies`, of which there is at least one."""
    first = {labels[row]: paths[row] for row in copies[0]}
    example = " and ".join(f"{path} ({label})" for label, path in list(first.items())[:2])
    count = "1 image is" if len(copies) == 1 else f"{len(copies):,} images are"
    return (
        f"{count} in the data more than once with different labels, such as {example}. "
        "Identical images cannot belong to different classes: correct the labels or drop the "
        "copies."
    )


_Values = Iterator[tuple[int, str, np.ndarray]]
"""For each class: its number, its own values in words, and (k,) how many rows have those."""


def _ranges(values: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> _Values:
    order = np.argsort(values)
    ordered, labels = values[order], y[order]
    for c, own in pd.Series(values).groupby(y):
        low, high = np.quantile(own, (_OVERLAP / 3, 1 - _OVERLAP / 3), method="nearest")
        inside = labels[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]
        words = " to ".join(dict.fromkeys(f"{bound:,.6g}" for bound in (low, high)))
        yield c, words, np.bincount(inside, minlength=len(sizes))


def _categories(values: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> _Values:
    codes, names = pd.factorize(values, sort=True)
    table = np.zeros((len(sizes), len(names)))
    np.add.at(table, (y, codes), 1)
    owners = (table / sizes.clip(1)[:, None]).argmax(axis=0)
    for c in np.unique(owners).tolist():
        own = np.flatnonzero(owners == c)
        if len(own) ** 2 <= sizes[c]:  # more values than that name patients or lots, not sources
            listed = some([str(names[j]) for j in own[np.argsort(-table[c, own])]], _NAMED)
            yield c, f"one of {listed}" if len(own) > 1 else listed, table[:, own].sum(axis=1)
