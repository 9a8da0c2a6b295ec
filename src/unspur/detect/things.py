"""Find things: a patch that recurs in the images of one class, and not elsewhere.

A *seed* is a patch with close matches in several units of its class and none outside it. It is
averaged with its matches, and grown into the neighbouring patches that recur with it. Those are the
thing's *parts*, and an image's score is the mean of its best match with each.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.stats.sharpness import Tally, sharpest_cut, sharpness

FEWEST_UNITS = 5
"""A thing recurs if this many units show it."""

PART_OF_A_CLASS = 0.75
"""What is in more than this share of a class may be the class itself, missed in poor images."""

_SEEDS = 12  # for a class: patches that recur in part of it
_CLUSTER_SEEDS = 4  # and clusters of patches that go with most of it
_ROUNDS = 2  # of averaging a seed with its matches
_THINGS = 3  # for a class
_MOST_PARTS = 8
_ALIKE = 0.6  # the cosine from which two patches are one part
_UNRELATED = 0.3  # the cosine that any patch reaches with some other, by chance
_MOST_QUERIES = 256  # patches of one cluster that are tried as seeds
_IMAGES_TO_GROW = 32  # with the thing, and as many without it


@dataclass(frozen=True)
class Images:
    """``n`` images, as unit vectors of ``r`` whitened dimensions."""

    patches: np.ndarray
    """(n, h, w, r)"""
    cluster: np.ndarray
    """(n, h, w) the number of the dictionary's nearest cluster."""
    best_matches: np.ndarray
    """(n, m) each image's best match with each cluster."""
    units: np.ndarray
    """(n,) equal for images that count as one, such as a patient's or near copies."""

    @classmethod
    def of(cls, patches: np.ndarray, clusters: np.ndarray, units: np.ndarray) -> "Images":
        matches = _matches(patches, clusters)
        nearest = matches.argmax(axis=2).reshape(patches.shape[:3])
        return cls(patches, nearest, matches.max(axis=1), units)

    def take(self, rows: np.ndarray) -> "Images":
        return Images(
            self.patches[rows], self.cluster[rows], self.best_matches[rows], self.units[rows]
        )


@dataclass(frozen=True)
class Thing:
    parts: np.ndarray
    """(p, r) unit vectors."""
    level: float
    """The score above which an image shows it."""
    left_out: np.ndarray
    """(n,) the score of each image that was searched, by parts fitted without its own unit."""
    cells: np.ndarray
    """(n, p) where each part matches best."""

    @property
    def shown(self) -> np.ndarray:
        return self.left_out > self.level

    @property
    def sharpness(self) -> float:
        return float(_sharpness(self.left_out[:, None], np.array([self.level]))[0])


def find_things(own: Images, rest: Images, clusters: np.ndarray) -> list[Thing]:
    """The sharpest things of one class's ``own`` images, given some of the ``rest``.

    ``clusters`` (m, r) are those of `Images.of`. `Thing.left_out` lists ``own``, then ``rest``.
    """
    patches = np.concatenate([own.patches, rest.patches])
    units = np.concatenate([own.units, rest.units])
    is_own = np.arange(len(patches)) < len(own.patches)
    if len(np.unique(own.units)) < FEWEST_UNITS or len(patches) < 2 * FEWEST_UNITS:
        return []

    seeds = np.vstack([*_exclusive_patches(own, rest), clusters[_typical_clusters(own, rest)]])
    seeds, scores, cells = _refined(seeds, patches)
    levels = sharpest_cut(scores, fewest=FEWEST_UNITS)
    things: list[Thing] = []
    for j in np.argsort(-_sharpness(scores, levels), kind="stable"):
        shown = scores[:, j] > levels[j]
        recurs = len(np.unique(units[shown & is_own])) >= FEWEST_UNITS
        is_exclusive = shown[is_own].mean() > 2 * shown[~is_own].mean()
        if not (recurs and is_exclusive):
            continue
        if any(_lies_on(thing, shown, cells[:, j], patches.shape[2]) for thing in things):
            continue
        parts = _grown(seeds[j], patches, scores[:, j], shown)
        # What is in just the same few images is more of one thing, such as a caption's next word.
        is_in_part = shown[is_own].mean() <= PART_OF_A_CLASS
        same = [at for at, thing in enumerate(things) if _is_in_the_same_images(thing, shown)]
        if is_in_part and same:
            earlier = things.pop(same[0])
            parts = np.vstack([earlier.parts, parts])[: 2 * _MOST_PARTS]
            shown = earlier.shown
        things.append(_fitted(parts, patches, shown, units))
        if len(things) == _THINGS:
            break
    return things


def _exclusive_patches(own: Images, rest: Images) -> list[np.ndarray]:
    """Seeds (r,) whose matches in other units of the class most exceed those outside it.

    Matches are only sought among the patches of the same cluster, which gives one seed at most.
    """
    own = own.take(np.argsort(own.units, kind="stable"))
    units = np.broadcast_to(own.units[:, None, None], own.cluster.shape)
    found = []
    for cluster in np.unique(own.cluster):
        members = own.cluster == cluster
        others = rest.patches[rest.cluster == cluster]
        if seed := _most_exclusive(own.patches[members], units[members], others):
            found.append(seed)
    found.sort(key=lambda seed: -seed.lead)
    return [seed.vector for seed in found[:_SEEDS]]


@dataclass(frozen=True)
class _Seed:
    vector: np.ndarray
    lead: float


def _most_exclusive(patches: np.ndarray, units: np.ndarray, others: np.ndarray) -> _Seed | None:
    """Among ``patches`` (q, r) in order of their ``units`` (q,); None if those are too few."""
    starts = np.unique(units, return_index=True)[1]
    if len(starts) < FEWEST_UNITS:
        return None
    step = -(-len(patches) // _MOST_QUERIES)
    queries = patches[::step]
    matches = queries @ patches.T
    matches[units[::step, None] == units] = -1
    by_unit = np.maximum.reduceat(matches, starts, axis=1)
    inside = np.sort(by_unit, axis=1)[:, 1 - FEWEST_UNITS :].mean(axis=1)
    by_chance = np.full((len(queries), 2), _UNRELATED, np.float32)
    outside = np.sort(np.hstack([queries @ others.T, by_chance]), axis=1)[:, -2:].mean(axis=1)

    best = int((inside - outside).argmax())
    closest_first = np.argsort(-matches[best], kind="stable")
    one_a_unit = np.sort(np.unique(units[closest_first], return_index=True)[1])
    neighbours = patches[closest_first[one_a_unit[: FEWEST_UNITS - 1]]]
    return _Seed(unit(queries[best] + neighbours.sum(axis=0)), inside[best] - outside[best])


def _typical_clusters(own: Images, rest: Images) -> np.ndarray:
    """The clusters that best tell the whole class from the rest.

    A tag on nearly all of a class is on a few other images too, so it is not exclusive.
    """
    gap = own.best_matches.mean(axis=0) - rest.best_matches.mean(axis=0)
    spread = own.best_matches.std(axis=0) + rest.best_matches.std(axis=0)
    return np.argsort(-gap / spread.clip(1e-9), kind="stable")[:_CLUSTER_SEEDS]


def _refined(seeds: np.ndarray, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average each seed (s, r) with its matches, in any class.

    Returns the new seeds, and the (n, s) score and cell of their best match in each image.
    """
    matches = _matches(patches, seeds)
    for _ in range(_ROUNDS):
        scores = matches.max(axis=1)
        shown = scores >= sharpest_cut(scores, fewest=FEWEST_UNITS)
        matched = _at(patches, matches.argmax(axis=1))
        seeds = unit(np.where(shown[..., None], matched, 0).sum(axis=0))
        matches = _matches(patches, seeds)
    return seeds, matches.max(axis=1), matches.argmax(axis=1)


def _grown(
    seed: np.ndarray, patches: np.ndarray, scores: np.ndarray, shown: np.ndarray
) -> np.ndarray:
    """(p, r) the seed, and the patches joined to it that are at least half as exclusive."""
    from scipy.ndimage import label

    clearest = np.argsort(-scores, kind="stable")[: min(shown.sum(), _IMAGES_TO_GROW)]
    without = patches[np.flatnonzero(~shown)[:_IMAGES_TO_GROW]]
    parts = [seed]
    for example in clearest[:2]:
        cells = patches[example].reshape(-1, len(seed))
        inside = _matches(patches[clearest[clearest != example]], cells).max(axis=1)
        outside = _matches(without, cells).max(axis=1)
        lead = inside.mean(axis=0) - outside.mean(axis=0)
        start = (cells @ seed).argmax()
        is_exclusive = lead >= abs(lead[start]) / 2
        areas = label(is_exclusive.reshape(patches.shape[1:3]), np.ones((3, 3)))[0].ravel()
        joined = np.flatnonzero(is_exclusive & (areas == areas[start]))
        for cell in joined[np.argsort(-lead[joined], kind="stable")]:
            if len(parts) < _MOST_PARTS and (np.array(parts) @ cells[cell]).max() < _ALIKE:
                parts.append(cells[cell])
    return np.array(parts)


def _fitted(parts: np.ndarray, patches: np.ndarray, shown: np.ndarray, units: np.ndarray) -> Thing:
    """Average each part over the images ``shown``, and score every image with the result."""
    matched = _at(patches[shown], _matches(patches[shown], parts).argmax(axis=1))
    totals = matched.sum(axis=0)
    matches = _matches(patches, unit(totals))
    left_out = matches.max(axis=1).mean(axis=1)
    for one in np.unique(units[shown]):
        rows = units == one
        from_others = unit(totals - matched[rows[shown]].sum(axis=0))
        left_out[rows] = _matches(patches[rows], from_others).max(axis=1).mean(axis=1)
    level = sharpest_cut(left_out[:, None], fewest=FEWEST_UNITS)[0]
    return Thing(unit(totals), float(level), left_out, matches.argmax(axis=1))


def _lies_on(thing: Thing, shown: np.ndarray, cells: np.ndarray, width: int) -> bool:
    """Whether a seed's ``cells`` (n,) are on or beside the thing, in most images that show it."""
    down, across = np.divmod(thing.cells, width)
    seed_down, seed_across = np.divmod(cells[:, None], width)
    distance = np.maximum(np.abs(down - seed_down), np.abs(across - seed_across)).min(axis=1)
    is_on_it = thing.shown & (distance <= 2)
    return bool(is_on_it[shown].mean() > 0.5)


def _is_in_the_same_images(thing: Thing, shown: np.ndarray) -> bool:
    return bool((thing.shown & shown).sum() >= 0.8 * (thing.shown | shown).sum())


def _sharpness(scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return sharpness(Tally.of(scores, scores > levels), Tally.of(scores, scores <= levels))


def _matches(patches: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(n, h * w, s) the cosine of each patch with each of ``vectors`` (s, r)."""
    n, h, w, r = patches.shape
    return (patches.reshape(-1, r) @ vectors.T).reshape(n, h * w, len(vectors))


def _at(patches: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(n, s, r) the patches in ``cells`` (n, s)."""
    flat = patches.reshape(len(patches), -1, patches.shape[-1])
    return flat[np.arange(len(flat))[:, None], cells]
