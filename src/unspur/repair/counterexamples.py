"""Make the counterexamples that the data lacks: training pictures with a marked concept changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from unspur.cache import cached, digest
from unspur.concepts.concept import Concept
from unspur.concepts.subjects import patch_vectors, subject_maps
from unspur.concepts.taught import is_plain_phrase
from unspur.errors import some
from unspur.experiments.editors import Pair, Pictures, SurroundingsEditor
from unspur.experiments.pilot import Subject
from unspur.progress import bar, log
from unspur.repair.fix_input import FixInput
from unspur.repair.training_set import Edited, TrainingSet
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample, position_in_class

_SAMPLE = 300  # sources whose pictures are encoded, for all concepts together
_MOST_CONCEPTS = 4
_CHUNK = 32
_MOVED = (
    "The training images, such as %s, are no longer there. No counterexamples can be made, so "
    "the repair may remove less. %s"
)


@dataclass(frozen=True)
class Counterexamples:
    """Two pictures from each source, of its class. Among them, the concepts tell no class."""

    sources: Rows
    pair: Callable[[int], Pair]
    """Makes the two pictures of one of the sources, the same each time."""
    concepts: list[str]
    how: str
    """What was done, to follow a number of images."""
    sampled: int
    """How many of the sources, from the first on, are enough for a linear fit."""
    keeps_class: bool = True
    """False if an edit may have damaged the subject, so that the label is in doubt."""

    @cached_property
    def sample(self) -> list[Image.Image]:
        """The first picture of each sampled source, and then the second of each."""
        pairs = []
        with bar("Making counterexamples", self.sampled) as advance:
            for row in range(self.sampled):
                pairs.append(self.pair(row))
                advance(1)
        return [first for first, _ in pairs] + [second for _, second in pairs]

    @cached_property
    def embeddings(self) -> np.ndarray:
        """Of `sample`."""
        encoder = self.sources.context.encoder
        pictures = self.sample
        return cached(
            f"edited pictures {encoder.spec}",
            [digest(np.asarray(picture)) for picture in pictures],
            lambda at: encoder.pictures([pictures[i] for i in at]),
            batch_size=_CHUNK,
            progress="Encoding counterexamples",
        )

    def places(self, rows: Rows) -> np.ndarray:
        """(m,) the place of each source in ``rows``."""
        order = np.argsort(rows.keys, kind="stable")
        return order[np.searchsorted(rows.keys[order], self.sources.keys)]

    def as_edited(self, rows: Rows, vectors: np.ndarray) -> list[Edited]:
        """For a fit on ``rows``, from the ``vectors`` of `sample`."""
        places = self.places(rows)[: self.sampled]
        return [Edited(half.astype(np.float32), places) for half in np.split(vectors, 2)]

    def in_words(self, count: int | None = None) -> str:
        return f"Made counterexamples from {count or self.sampled:,} images, {self.how}."


def make(
    given: FixInput, rows: Rows, data: TrainingSet, wanted: np.ndarray, *, of_phrases: bool = True
) -> list[Counterexamples]:
    """Edits of some of ``rows``, for the marked concepts that are ``wanted`` (s,).

    A phrase that the encoder sees says where the subject is, and the rest of the picture is
    replaced. Anything else gets whichever edit is seen to change it. The rows that may judge the
    repair are neither edited nor cut from.
    """
    concepts = given.catalog.shortcuts(given.marks)
    worded = wanted & np.array([is_plain_phrase(concept) for concept in concepts], bool)
    if not (wanted if of_phrases else wanted & ~worded).any():
        return []
    if not rows.can_be_edited:
        if rows.files[0] and rows.data.embeddings is None and not Path(rows.files[0]).exists():
            log.warning(_MOVED, rows.files[0], rows.context.store.how_to_remake)
        return []
    is_free = np.zeros(len(rows), bool)
    _, first_copies = np.unique(rows.keys, return_index=True)
    is_free[first_copies] = True
    is_free &= ~np.isin(rows.keys, given.unedited)

    def editable(which: np.ndarray) -> np.ndarray:
        """A class that shows a concept, and was not marked for it, keeps it as evidence."""
        classes = data.barred[which].all(axis=0)
        return np.flatnonzero(is_free & (classes[rows.y] | (classes.sum() < 2)))

    others: dict[int, list[str]] = {}  # one edit changes both values of a column that has two
    for j in np.flatnonzero(wanted & ~worded).tolist():
        sums = {i: data.marked.scores[:, [i, j]].sum(axis=1) for i in others}
        first = next((i for i in others if concepts[j].is_category and (sums[i] == 1).all()), j)
        others.setdefault(first, []).append(concepts[j].name)

    made = []
    memo = given.memo
    for j, names in list(others.items())[:_MOST_CONCEPTS]:
        key = (*names, given.seed)
        if key not in memo:
            keys = rows.keys[editable(np.arange(len(concepts)) == j)]
            sampled = _SAMPLE // min(len(others), _MOST_CONCEPTS)
            memo[key] = _changed(concepts[j], names, keys, sampled, given.seed)
        made.append(memo[key])
    if of_phrases and worded.any():
        phrases = [concepts[j] for j in np.flatnonzero(worded).tolist()]
        key = (*(phrase.name for phrase in phrases), given.seed, "moved")
        if key not in memo:
            at = editable(worded)
            at = at[even_sample(rows.y[at], rows.keys[at], _SAMPLE)]
            memo[key] = _moved(phrases, rows.take(at), given.seed) if len(at) else None
        made.append(memo[key])
    return [one for one in made if one]


def caveats(names: Sequence[str], wanted: np.ndarray, made: Sequence[Counterexamples]) -> list[str]:
    """Which of the marked concepts ``names`` the repair had to learn about from the data alone."""
    edited = {name for one in made for name in one.concepts}
    if left := [name for name in np.array(names, object)[wanted] if name not in edited]:
        return [
            f"No edit puts {some(left)} into a picture or takes it out, so the repair relies on "
            "the exceptions in the data."
        ]
    return []


def _changed(
    concept: Concept, names: list[str], keys: np.ndarray, sampled: int, seed: int
) -> Counterexamples | None:
    """Each source with the concept changed, and its control."""
    subject = Subject(concept)
    study = subject.study.take(np.isin(subject.study.rows.keys, keys))
    edits = subject.working_edits(study, blended=True)
    if not edits:
        return None
    at = np.flatnonzero(np.isin(study.shown, [not edit.adds for edit in edits]))
    turn = position_in_class(study.shown[at].astype(int), study.rows.keys[at])
    at = at[np.argsort(turn, kind="stable")]

    def pair(source: int) -> Pair:
        return edits[0].editor(at[source], np.random.default_rng([1 + seed, at[source]]))

    done = " or ".join("put in" if edit.adds else "taken out" for edit in edits)
    how = f"each with {concept.name!r} {done}, and with a control edit"
    return Counterexamples(study.rows.take(at), pair, names, how, min(sampled, len(at)))


def _moved(phrases: Sequence[Concept], rows: Rows, seed: int) -> Counterexamples:
    """Each source's subject in the surroundings of an image taken at random, and in none."""
    vectors = np.array([phrase.text_vector for phrase in phrases])
    subjects = subject_maps(patch_vectors(rows), vectors, rows.context.class_vectors)
    editor = SurroundingsEditor(Pictures(rows.picture, rows.y, rows.y > 0), subjects)
    donors = np.random.default_rng(1 + seed).permutation(len(rows))

    def pair(source: int) -> Pair:
        return editor.moved(source, donors[source]), editor.moved(source, None)

    names = [phrase.name for phrase in phrases]
    how = f"by swapping and by blanking the regions that show {some(names)}"
    return Counterexamples(rows, pair, names, how, len(rows), keeps_class=False)
