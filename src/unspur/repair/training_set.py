"""Labelled rows with their marked concepts, and what those concepts alone say about the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from unspur.concepts.directions import from_scores
from unspur.concepts.marked import Marked
from unspur.repair.erase import Eraser, fit_eraser
from unspur.repair.linear import fit_scales, mean_margin
from unspur.repair.offset import shortcut_offset
from unspur.repair.settings import RepairSettings
from unspur.stats.moments import Moments, balanced, class_means, moments, position_in_class


@dataclass(frozen=True)
class Edited:
    """Made counterexamples of one kind: training pictures after an edit that keeps their class."""

    z: np.ndarray
    """(m, d) their vectors, of the same sort as the training set's."""
    source: np.ndarray
    """(m,) the row of the training set that each was made from."""


@dataclass(frozen=True)
class TrainingSet:
    z: np.ndarray  # (n, d) the encoder's embeddings, or a model's features
    y: np.ndarray  # (n,)
    marked: Marked
    barred: np.ndarray  # (s, k) bool: the classes that may not use each concept
    background: np.ndarray  # (d,) the text vector that is subtracted from every phrase's
    counts: np.ndarray  # (k,) class sizes in all the training data, of which these may be a sample
    settings: RepairSettings = field(default_factory=RepairSettings)
    has_edits: bool = False
    units: np.ndarray | None = None  # (n,) integers, for held-out rows

    @property
    def k(self) -> int:
        return self.barred.shape[1]

    def take(self, rows: np.ndarray) -> Self:
        return self.with_rows(self.z[rows], self.y[rows], self.marked.scores[rows])

    def with_rows(self, z: np.ndarray, y: np.ndarray, scores: np.ndarray) -> Self:
        """The same marks, on other rows."""
        return replace(self, z=z, y=y, marked=replace(self.marked, scores=scores), units=None)

    def pooled(self, val: Self | None, edited: Sequence[Edited] = ()) -> Self:
        """These rows, then those of ``val``, then the ``edited`` ones.

        An edited picture's concept scores are its source's, moved as far as a linear readout says
        that the edit moved them. So an edit that misses the concept is no counterexample.
        """
        scores = self.marked.scores.astype(np.float32)
        parts = [self] if val is None else [self, val]
        if edited:
            readout = from_scores(scores, self.z).T
            read = (self.z - self.z.mean(axis=0)) @ readout
            readout = readout * (read * scores).mean(axis=0) / read.var(axis=0).clip(1e-18)
            for edit, change in zip(edited, self.changes(edited), strict=True):
                moved = scores[edit.source] + change @ readout
                moved = moved.clip(scores.min(axis=0), scores.max(axis=0))
                z = edit.z.astype(self.z.dtype)
                parts.append(self.with_rows(z, self.y[edit.source], moved))
        if len(parts) == 1:
            return self
        pooled = self.with_rows(
            np.concatenate([part.z for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.marked.scores for part in parts]),
        )
        return replace(pooled, has_edits=bool(edited))

    def changes(self, edited: Sequence[Edited]) -> list[np.ndarray]:
        """For each kind of edit, (m, d) how it moved its pictures' vectors."""
        return [edit.z - self.z[edit.source] for edit in edited]

    @property
    def own_units(self) -> np.ndarray:
        """(n,) integers from 0. Without ``units``, each row is one."""
        if self.units is None:
            return np.arange(len(self.y))
        _, numbers = np.unique(self.units, return_inverse=True)
        return numbers

    def folds(self, units: np.ndarray) -> np.ndarray:
        """(n,) each row's fold, even by class. Rows with one value of ``units`` (n,) share one."""
        count = self.settings.folds
        names, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
        folds = (position_in_class(self.y[first], names) % count)[unit_of]
        sizes = np.bincount(self.y * count + folds, minlength=self.k * count).reshape(-1, count)
        # A class that lies in one unit cannot be held out by unit and still be learned.
        alone = (np.count_nonzero(sizes, axis=1) == 1)[self.y]
        folds[alone] = position_in_class(self.y, units)[alone] % count
        return folds

    def accuracy(self, logits: np.ndarray) -> float:
        """With classes counted equally, and counterexamples weighted up."""
        return float(self.weights @ (logits.argmax(axis=1) == self.y))

    def temperature(self, logits: np.ndarray) -> float:
        """The factor that calibrates ``logits``: the lower of two ways to discount the marks.

        A weak prior on the margin keeps it finite where no row is wrong.
        """
        margin = max(mean_margin(logits), 1e-12)
        terms = (logits / margin)[None]
        l2 = 1 / (len(self.y) * self.settings.presumed_margin**2)
        weighted = fit_scales(terms, self.y, start=[1.0], l2=l2, weights=self.weights)[0]
        beyond = fit_scales(terms, self.y, start=[1.0], l2=l2, offset=self.offset)[0]
        return float(max(min(weighted, beyond), 1e-3) / margin)

    def relevant(self, logits: np.ndarray) -> np.ndarray:
        """(s,) bool: the marks that correlate with a class, or inside classes with its logit.

        The second matters where the rows are cleaner than those that the model learned from.
        """
        y = self.y
        k = self.k
        scores = self.marked.scores.astype(np.float64)
        shares = balanced(y, k) / len(y)
        logits = logits - logits.mean(axis=1, keepdims=True)

        def standard_inside_classes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            means = class_means(x, y, k)
            spread = np.sqrt(shares @ (x - means[y]) ** 2).clip(1e-9)
            return (x - means[y]) / spread, (means - means.mean(axis=0)) / spread

        around, means = standard_inside_classes(scores)
        gaps = np.abs(means.T) * k / (k - 1)
        with_labels = gaps / np.sqrt(gaps**2 + 4)  # as if the class were half of the rows
        logits_around, _ = standard_inside_classes(logits)
        with_logits = np.abs(around.T * shares @ logits_around)
        # Each must also be three standard errors from zero.
        least = self.settings.min_correlation
        sizes = np.bincount(y, minlength=k).clip(1)
        follows = (with_labels > least) & (gaps > 3 / np.sqrt(sizes))
        follows |= with_logits > max(least, 3 * np.linalg.norm(shares))
        return (follows & self.marked.scope).any(axis=1)

    @cached_property
    def stats(self) -> Moments:
        return moments(self.z, self.y, self.k)

    @cached_property
    def offset(self) -> np.ndarray:
        """(n, k) ``log p(y | v)``, leaving a concept out of account where it is evidence."""
        scores = self.marked.scores.astype(np.float32)
        means = class_means(scores, self.y, self.k).T
        usual = np.where(self.barred, means, np.inf).min(axis=1, keepdims=True, initial=np.inf)
        excess = np.where(self.barred | np.isinf(usual), 0, means - usual).T
        l2 = self.settings.edited_offset_l2 if self.has_edits else 1e-4  # only to stay finite
        return shortcut_offset(scores - excess[self.y], self.y, self.k, l2=l2)

    @cached_property
    def confounding(self) -> np.ndarray:
        """(k,) from 0 to 1: the share of each class's log loss that the marked concepts remove."""
        counts = np.bincount(self.y, minlength=self.k)
        without = -counts * np.log(counts.clip(1) / len(self.y))
        left = -np.bincount(self.y, self.offset[np.arange(len(self.y)), self.y], self.k)
        return np.clip((without - left) / without.clip(1e-9), 0, 1)

    @cached_property
    def has_no_exceptions(self) -> np.ndarray:
        """(k,) bool: the marked concepts give the class away, in all but a few rows."""
        exceptions = np.bincount(self.y, self.importance > 2, self.k)
        is_given_away = self.confounding > self.settings.total_confounding
        return is_given_away & (exceptions < self.settings.few_counterexamples)

    @cached_property
    def importance(self) -> np.ndarray:
        """(n,) ``p(y) / p(y | v)``: above 1 where the marked concepts speak against the label."""
        prior = np.log(np.bincount(self.y)[self.y] / len(self.y))
        own = self.offset[np.arange(len(self.y)), self.y]
        return np.exp(np.minimum(prior - own, np.log(self.settings.max_importance)))

    @cached_property
    def weights(self) -> np.ndarray:
        """(n,) summing to 1, equal by class, under which marks say little about the label."""
        weights = self.importance / np.bincount(self.y, self.importance)[self.y]
        return weights / weights.sum()

    @cached_property
    def eraser(self) -> Eraser:
        """For embeddings only: the marks' directions mean nothing among a model's features."""
        ridge = self.settings.slope_ridge
        return fit_eraser(self.z, self.y, self.marked, self.barred, ridge=ridge)


def pooled_units(
    units: np.ndarray, val: TrainingSet | None, edited: Sequence[Edited]
) -> np.ndarray:
    """Integer units for the rows of `TrainingSet.pooled`. An edit shares its source's."""
    _, codes = np.unique(units, return_inverse=True)
    new = np.zeros(0, int) if val is None else len(codes) + val.own_units
    return np.concatenate([codes, new, *(codes[edit.source] for edit in edited)])
