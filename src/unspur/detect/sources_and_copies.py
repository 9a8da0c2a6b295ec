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
    """A property of the files or the metadata that tells some classes from all the others."""

    classes: tuple[int, ...]
    source: str
    values: str
    """Those classes' values, in words."""
    share_in_classes: float
    share_elsewhere: float


def source_splits(
    sources: Mapping[str, np.ndarray], y: np.ndarray, units: np.ndarray
) -> list[Split]:
    """Where nearly every image of some classes has certain values, and nearly none of the others.

    ``sources`` maps a name such as "file format" to its (n,) values: floats for a quantity, and
    objects for a category. NaN and None are missing. Each division of the classes is given once
    for a source, from its smaller side if both have values of their own.
    """
    splits = []
    for source, values in sources.items():
        known = ~pd.isna(values)
        labels = y[known]
        sizes = np.bincount(labels, minlength=y.max() + 1)
        units_of_classes = np.unique(np.c_[labels, units[known]], axis=0)[:, 0]
        unit_counts = np.bincount(units_of_classes, minlength=len(sizes))
        own_values = _ranges if values.dtype.kind == "f" else _categories
        found = []
        for words, counts in own_values(values[known], labels, sizes):
            shares = counts / sizes.clip(1)
            inside = shares >= 1 - _OVERLAP
            fewer_units = min(unit_counts[inside].sum(), unit_counts[~inside].sum())
            if fewer_units >= _LEAST_UNITS and shares[~inside].max() <= _OVERLAP:
                here = float(counts[inside].sum() / sizes[inside].sum())
                elsewhere = float(counts[~inside].sum() / sizes[~inside].sum())
                classes = tuple(np.flatnonzero(inside).tolist())
                found.append(Split(classes, source, words, here, elsewhere))
        splits += _each_division_once(found, set(np.flatnonzero(sizes).tolist()))
    return splits


def about_sources(splits: Sequence[Split], classes: Sequence[str]) -> str:
    """One paragraph for all ``splits``, of which there is at least one."""

    def named(indices: Sequence[int]) -> str:
        names = [classes[c] for c in indices[:_NAMED]]
        if len(indices) > _NAMED:
            names.append(f"{len(indices) - _NAMED:,} more classes")
        return " and ".join(names)

    facts = [
        f"{split.source} is {split.values} in {split.share_in_classes:.0%} of "
        f"{named(split.classes)} and {split.share_elsewhere:.0%} of the rest"
        for split in splits
    ]
    more = f"; and {len(facts) - _NAMED} more like these" if len(facts) > _NAMED else ""
    first = splits[0]
    name = named(first.classes)
    rest = [c for c in range(len(classes)) if c not in first.classes]
    others = named(rest) if len(rest) == 1 else "the other classes"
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


def _each_division_once(splits: list[Split], classes: set[int]) -> list[Split]:
    kept: list[Split] = []
    for split in sorted(splits, key=lambda one: len(one.classes)):
        sides = (set(split.classes), classes - set(split.classes))
        if not any(set(earlier.classes) in sides for earlier in kept):
            kept.append(split)
    return kept


_Values = Iterator[tuple[str, np.ndarray]]
"""For each class: its own values in words, and (k,) how many rows of each class have those."""


def _ranges(values: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> _Values:
    order = np.argsort(values)
    ordered = values[order]
    labels = y[order]
    for _, own in pd.Series(values).groupby(y):
        low, high = np.quantile(own, (_OVERLAP / 3, 1 - _OVERLAP / 3), method="nearest")
        inside = labels[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]
        words = " to ".join(dict.fromkeys(f"{bound:,.6g}" for bound in (low, high)))
        yield words, np.bincount(inside, minlength=len(sizes))


def _categories(values: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> _Values:
    codes, names = pd.factorize(values, sort=True)
    table = np.zeros((len(sizes), len(names)))
    np.add.at(table, (y, codes), 1)
    shares = table / sizes.clip(1)[:, None]
    is_its_own = shares > shares.max(axis=0, initial=0) / 2
    for c in np.flatnonzero(is_its_own.any(axis=1)):
        own = np.flatnonzero(is_its_own[c])
        if len(own) ** 2 <= sizes[c]:  # more values than that name patients or lots, not sources
            listed = some([str(names[j]) for j in own[np.argsort(-table[c, own])]], _NAMED)
            yield f"one of {listed}" if len(own) > 1 else listed, table[:, own].sum(axis=1)
