"""How a concept shows in pictures, learned from the images that are said to show it.

Between classes, whatever sets a class apart would pass for the concept. So images with and without
it are compared inside classes, and what is learned must hold on units that it has not seen.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.concepts.regions import masks_from
from unspur.experiments.study import Kind, Study
from unspur.metrics.separation import auc
from unspur.stats.moments import class_means, position_in_class
from unspur.stats.ridge import solve_ridge

_ROWS_OF_A_KIND = 48
_PATCHES_FOR_COVARIANCE = 6000
_BEST_CELLS = 3
_ROUNDS = 5
_FOLDS = 3
_READABLE = 0.75  # the AUC inside classes
_DEVIATIONS = 2.5  # from chance


@dataclass(frozen=True)
class Thing:
    """Something in a part of the picture: a direction among patch features."""

    centre: np.ndarray
    direction: np.ndarray
    clutter: float
    """The best score of a cell in a typical picture without it."""
    level: float
    """The best score from which a picture shows it."""
    inverted: bool
    """It is what the images without the concept have, such as the other scanner's tag."""

    def maps(self, patches: np.ndarray) -> np.ndarray:
        """(n, h, w) for ``patches`` (n, h, w, d)."""
        return np.array([unit(one - self.centre) @ self.direction for one in patches])

    def shows(self, patches: np.ndarray) -> np.ndarray:
        """(n,) bool: which pictures show the concept."""
        return (self.maps(patches).max(axis=(1, 2)) > self.level) != self.inverted

    def masks(self, patches: np.ndarray) -> np.ndarray:
        """(n, h, w) bool"""
        return masks_from(self.maps(patches) - (self.clutter + self.level) / 2)


@dataclass(frozen=True)
class Look:
    """A look of the whole picture: a direction among embeddings."""

    direction: np.ndarray
    """Scaled so that, inside a class, a picture with the concept scores 1 more than one without."""


def find_thing(study: Study, *, between_classes: bool) -> Thing | None:
    """None if no part of the pictures tells which show the concept.

    ``between_classes`` is for a concept that is itself defined by the pixels, and may have no
    exceptions.
    """
    inside = study.inside_classes()
    if inside is None and not between_classes:
        return None
    sample = (inside or study).first([_ROWS_OF_A_KIND] * len(Kind))
    strata = sample.rows.y if inside else np.zeros(len(sample.rows), int)
    patches = sample.rows.patch_features().astype(np.float32)
    centre = patches.mean(axis=(0, 1, 2))
    cells = unit(patches - centre).reshape(len(patches), -1, len(centre))
    flat = cells.reshape(-1, len(centre))
    some = flat[np.random.default_rng(0).permutation(len(flat))[:_PATCHES_FOR_COVARIANCE]]
    whitening = solve_ridge(some.T @ some, np.eye(len(centre)), shrinkage=1.0).astype(np.float32)
    mean_cells = cells.mean(axis=1)

    def direction(shown: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Multiple-instance learning: compare each picture's best cells, and choose them again."""
        contrast = _contrast(shown, strata, rows)
        found = whitening @ (contrast @ mean_cells)
        for _ in range(_ROUNDS):
            best = np.argsort(cells @ found, axis=1)[:, -_BEST_CELLS:]
            best_cells = cells[np.arange(len(cells))[:, None], best].mean(axis=1)
            found = whitening @ (contrast @ best_cells)
        return found

    def lead(shown: np.ndarray) -> float:
        scores = _held_out(sample, lambda rows: (cells @ direction(shown, rows)).max(axis=1))
        return _auc_if_readable(scores, shown, strata, sample.rows.units)

    # A thing is more often in the minority, so that side wins a tie.
    sides = [True, False] if study.shown.mean() > 0.5 else [False, True]
    leads = {inverted: lead(sample.shown != inverted) for inverted in sides}
    inverted = max(leads, key=leads.__getitem__)
    if not leads[inverted]:
        return None
    has_thing = sample.shown != inverted
    found = direction(has_thing, np.ones(len(cells), bool))
    best = (cells @ found).max(axis=1)
    clutter = float(np.median(best[~has_thing]))
    level = (clutter + float(np.median(best[has_thing]))) / 2
    return Thing(centre, found, clutter, level, inverted)


def find_look(study: Study) -> Look | None:
    """None if, inside classes, the embeddings do not tell which pictures show the concept."""
    inside = study.inside_classes()
    if inside is None:
        return None
    sample = inside.first([4 * _ROWS_OF_A_KIND] * len(Kind))
    y = sample.rows.y
    z = sample.rows.embeddings.astype(np.float32)
    z -= class_means(z, y, len(study.goes_with))[y]
    whitening = solve_ridge(z.T @ z, np.eye(z.shape[1]), shrinkage=10.0)

    def direction(rows: np.ndarray) -> np.ndarray:
        return whitening @ (_contrast(sample.shown, y, rows) @ z)

    scores = _held_out(sample, lambda rows: z @ direction(rows))
    if not _auc_if_readable(scores, sample.shown, y, sample.rows.units):
        return None
    everything = np.ones(len(y), bool)
    found = direction(everything)
    return Look(found / (_contrast(sample.shown, y, everything) @ z @ found))


def _contrast(shown: np.ndarray, strata: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(n,) weights on ``rows`` (n,) bool: with the concept less without it, inside ``strata``."""
    count = strata.max() + 1
    sizes = np.bincount(strata[rows], minlength=count)
    shares = np.bincount(strata[rows], shown[rows], count) / sizes.clip(1)
    contrast = np.where(rows, shown - shares[strata], 0)
    return (contrast / max(contrast @ contrast, 1e-9)).astype(np.float32)


def _held_out(study: Study, scores_from: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(n,) standardised scores, each from a fit to the rows (n,) bool of other units."""
    units, first, unit_of = np.unique(study.rows.units, return_index=True, return_inverse=True)
    folds = (position_in_class(study.kinds[first], units) % _FOLDS)[unit_of]
    scores = np.zeros(len(folds))
    for fold in np.unique(folds):
        held = folds == fold
        found = scores_from(~held)
        scores[held] = (found[held] - found[held].mean()) / max(found[held].std(), 1e-12)
    return scores


def _auc_if_readable(
    scores: np.ndarray, shown: np.ndarray, strata: np.ndarray, units: np.ndarray
) -> float:
    """The AUC inside ``strata``; 0 if it is too low, or could be chance among so few units."""
    areas = []
    pairs = []
    for stratum in np.unique(strata):
        rows = strata == stratum
        areas.append(auc(scores[rows, None], shown[rows, None])[0, 0])
        pairs.append(shown[rows].sum() * (~shown[rows]).sum() / rows.sum())
    if not sum(pairs):
        return 0.0
    area = float(np.average(areas, weights=pairs))
    # Mann and Whitney's variance is 1 / (12 * pairs), if each unit has one row.
    independent_pairs = sum(pairs) * len(np.unique(units)) / len(units)
    deviations = (area - 0.5) * np.sqrt(12 * independent_pairs)
    return area if area >= _READABLE and deviations > _DEVIATIONS else 0.0
