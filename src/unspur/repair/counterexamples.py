"""Make the counterexamples that the data lacks: training pictures with a marked concept changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from unspur.cache import cached, digest
from unspur.errors import some
from unspur.experiments.editors import Pair
from unspur.progress import bar
from unspur.repair.edits import Edit, Edits, Swaps
from unspur.repair.training_set import Edited
from unspur.run.rows import Rows
from unspur.stats.moments import position_in_class

_SAMPLE = 300  # sources, for all the edits together
_CHUNK = 32


@dataclass(frozen=True)
class Counterexamples:
    """Two pictures from each source, of its class. Among them, the concepts tell no class."""

    rows: Rows
    sources: np.ndarray
    """(m,) numbers of ``rows``."""
    pair: Callable[[int], Pair]
    """Makes the two pictures of a row, the same each time."""
    how: str
    """What was done, to follow a number of images."""

    @cached_property
    def pictures(self) -> list[Image.Image]:
        """The first picture of each source, and then the second of each."""
        pairs = []
        with bar("Making counterexamples", len(self.sources)) as advance:
            for row in self.sources.tolist():
                pairs.append(self.pair(row))
                advance(1)
        return [first for first, _ in pairs] + [second for _, second in pairs]

    @cached_property
    def embeddings(self) -> np.ndarray:
        """Of `pictures`."""
        encoder = self.rows.context.encoder
        pictures = self.pictures
        return cached(
            f"edited pictures {encoder.spec}",
            [digest(np.asarray(picture)) for picture in pictures],
            lambda at: encoder.pictures([pictures[i] for i in at]),
            batch_size=_CHUNK,
            progress="Encoding counterexamples",
        )

    def as_edited(self, vectors: np.ndarray) -> list[Edited]:
        """For a fit on ``rows``, from the ``vectors`` of `pictures`."""
        return [Edited(half.astype(np.float32), self.sources) for half in np.split(vectors, 2)]

    def in_words(self) -> str:
        return f"Made counterexamples from {len(self.sources):,} images, {self.how}."


def by_changing(edits: Sequence[Edit], rows: Rows, seed: int) -> list[Counterexamples]:
    """For each edit, some of ``rows``, with its concept and without."""
    return [_changed(edit, rows, _SAMPLE // len(edits), seed) for edit in edits]


def by_swapping(swaps: Swaps, rows: Rows, seed: int) -> Counterexamples:
    """Each source's subject in the surroundings of an image taken at random, and in none."""
    donors = np.random.default_rng(1 + seed).permutation(len(swaps.sources))
    place_of = {row: at for at, row in enumerate(swaps.sources.tolist())}

    def pair(row: int) -> Pair:
        at = place_of[row]
        return swaps.editor.moved(at, donors[at]), swaps.editor.moved(at, None)

    how = f"by swapping and by blanking the regions that show {some(swaps.concepts)}"
    return Counterexamples(rows, swaps.sources, pair, how)


def caveats(names: Sequence[str], wanted: np.ndarray, edits: Edits) -> list[str]:
    """Which of the marked concepts ``names`` the repair had to learn about from the data alone."""
    if left := [name for name in np.array(names, object)[wanted] if name not in edits.concepts]:
        return [
            f"No edit puts {some(left)} into a picture or takes it out, so the repair relies on "
            "the exceptions in the data."
        ]
    return []


def _changed(edit: Edit, rows: Rows, count: int, seed: int) -> Counterexamples:
    """The sources are even over the classes, and over the images with it and without."""
    _, first_copies = np.unique(rows.keys, return_index=True)
    at = first_copies[edit.can_be_cleared[first_copies] & edit.is_barred[first_copies]]
    sides = edit.has_it[at].astype(int)
    turn_in_class = position_in_class(2 * rows.y[at] + sides, rows.keys[at])
    turn = position_in_class(sides, np.argsort(turn_in_class, kind="stable").argsort())

    def pair(row: int) -> Pair:
        rng = np.random.default_rng([1 + seed, int(rows.keys[row][:8], 16)])
        without = edit.cleared(rows.picture(row), row, rng)
        return edit.change.put_in(without, rng), without

    sources = at[np.argsort(turn, kind="stable")[:count]]
    return Counterexamples(rows, sources, pair, f"each with {edit.concepts[0]!r} and without")
