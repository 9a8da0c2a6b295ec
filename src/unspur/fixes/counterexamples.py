"""Make the counterexamples that the data lacks: training pictures with a marked concept changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from PIL import Image

from unspur.cache import cached, digest
from unspur.concepts.concept import Concept
from unspur.concepts.moments import even_sample
from unspur.concepts.subjects import patch_vectors, subject_maps
from unspur.concepts.taught import is_plain_phrase
from unspur.context import Context
from unspur.edits.editors import Pair, Pictures, SurroundingsEditor
from unspur.errors import some
from unspur.fixes.fix_input import FixInput
from unspur.probe.study import Study
from unspur.progress import bar
from unspur.repair.training_set import Edited, TrainingSet
from unspur.rows import Rows

_MOST_SOURCES = 300  # for one concept; fewer for each of several
_MOST_CONCEPTS = 4
_CHUNK = 32


@dataclass(frozen=True)
class EditedPictures:
    """Training pictures after one kind of edit, which keeps their class."""

    context: Context
    keys: np.ndarray
    """(m,) the content hashes of the images that they were made from."""
    pictures: list[Image.Image]
    concepts: list[str]
    flips: bool | None
    """Whether the concept is the opposite of the source's. None: only its scores can tell."""
    reason: str = ""
    is_one_way: bool = False
    """The concept could be put in but not taken out, or the reverse."""

    @cached_property
    def embeddings(self) -> np.ndarray:
        encoder, pictures = self.context.encoder, self.pictures
        return cached(
            f"edited pictures {encoder.spec}",
            [digest(np.asarray(picture)) for picture in pictures],
            lambda at: encoder.pictures([pictures[i] for i in at]),
            batch_size=_CHUNK,
            progress="Encoding counterexamples",
        )

    def sources(self, rows: Rows) -> np.ndarray:
        """(m,) the place in ``rows`` of each picture's source."""
        order = np.argsort(rows.keys, kind="stable")
        return order[np.searchsorted(rows.keys[order], self.keys)]

    def as_edited(self, rows: Rows, vectors: np.ndarray) -> Edited:
        return Edited(vectors.astype(np.float32), self.sources(rows))


def make(
    given: FixInput, rows: Rows, data: TrainingSet, wanted: np.ndarray, *, of_phrases: bool = True
) -> list[EditedPictures]:
    """Edit some of ``rows`` for the marked concepts that are ``wanted`` (s,).

    A phrase that the encoder sees says where the subject is, and the rest of the picture is
    replaced. Anything else gets whichever edit is seen to change it. The rows that are reserved
    for the check are neither edited nor cut from.
    """
    concepts = given.catalog.shortcuts(given.marks)
    if not wanted.any() or not rows.can_be_edited:
        return []
    free = ~np.isin(rows.keys, given.reserved)
    worded = wanted & np.array([is_plain_phrase(concept) for concept in concepts], bool)
    others: dict[int, list[str]] = {}  # one edit changes both values of a column that has two
    for j in np.flatnonzero(wanted & ~worded).tolist():
        sums = {i: data.marked.scores[:, [i, j]].sum(axis=1) for i in others}
        first = next((i for i in others if concepts[j].is_category and (sums[i] == 1).all()), j)
        others.setdefault(first, []).append(concepts[j].name)

    def editable(which: np.ndarray) -> np.ndarray:
        """A class that shows a concept, and was not marked for it, keeps it as evidence."""
        classes = data.barred[which].all(axis=0)
        return np.asarray(free & (classes[rows.y] | (classes.sum() < 2)))

    def once(key: object, compute: Callable[[], list[EditedPictures]]) -> list[EditedPictures]:
        if key not in given.memo:
            given.memo[key] = compute()
        return given.memo[key]

    made, seed = [], given.seed
    most = _MOST_SOURCES // int(np.clip(len(others), 1, _MOST_CONCEPTS))
    for j, names in list(others.items())[:_MOST_CONCEPTS]:
        keys = rows.keys[editable(np.arange(len(concepts)) == j)]
        made += once((*names, seed), partial(_changed, concepts[j], names, keys, most, seed))
    if of_phrases and worded.any():
        at = np.flatnonzero(editable(worded))
        at = at[even_sample(rows.y[at], rows.keys[at], _MOST_SOURCES)]
        phrases, scores = [concepts[j] for j in np.flatnonzero(worded)], data.marked.scores[at]
        key = (*(phrase.name for phrase in phrases), seed, "surroundings")
        made += once(key, lambda: _moved(phrases, rows.take(at), scores[:, worded], seed))
    return made


def reasons(made: Sequence[EditedPictures]) -> list[str]:
    return [one.reason for one in made if one.reason]


def caveats(names: Sequence[str], wanted: np.ndarray, made: Sequence[EditedPictures]) -> list[str]:
    """Which of the marked concepts ``names`` the repair had to learn about from the data alone."""
    edited = {name for one in made for name in one.concepts}
    if left := [name for name in np.array(names, object)[wanted] if name not in edited]:
        return [
            f"No edit puts {some(left)} into a picture or takes it out, so the repair relies on "
            "the exceptions in the data."
        ]
    return []


def _changed(
    concept: Concept, names: list[str], keys: np.ndarray, most: int, seed: int
) -> list[EditedPictures]:
    study = Study.of(concept)
    study = study.take(np.isin(study.rows.keys, keys))
    if not (edits := study.working_edits(blended=True)):
        return []
    at = np.flatnonzero(np.isin(study.shown, [not edit.adds for edit in edits]))
    at = at[even_sample(study.shown[at].astype(int), study.rows.keys[at], most)]
    edited, controls = _pairs(edits[0].editor, at, seed)
    how = " and ".join("put in" if edit.adds else "taken out" for edit in edits)
    reason = f"Made {len(at)} counterexamples, with {concept.name!r} {how}, and as many controls."
    about = study.rows.context, study.rows.keys[at]
    return [
        EditedPictures(*about, edited, names, True, reason, len(edits) == 1),
        EditedPictures(*about, controls, names, False),
    ]


def _moved(
    phrases: Sequence[Concept], rows: Rows, scores: np.ndarray, seed: int
) -> list[EditedPictures]:
    vectors = np.array([phrase.text_vector for phrase in phrases])
    subjects = subject_maps(patch_vectors(rows), vectors, rows.context.class_vectors)
    editor = SurroundingsEditor(Pictures(rows.picture, rows.y, rows.y > 0), subjects)
    standard = (scores - scores.mean(axis=0)) / scores.std(axis=0).clip(1e-9)

    def swap_and_blank(row: int, rng: np.random.Generator) -> Pair:
        """The donor is of another class, and likelier the more it differs in the concepts."""
        chances = np.square(standard - standard[row]).sum(axis=1) * (rows.y != rows.y[row]) + 1e-9
        donor = rng.choice(len(chances), p=chances / chances.sum())
        return editor.moved(row, donor), editor.moved(row, None)

    swapped, blanked = _pairs(swap_and_blank, np.arange(len(rows)), seed)
    names = [phrase.name for phrase in phrases]
    reason = (
        f"Made {2 * len(rows)} counterexamples, by swapping and blanking the regions of "
        f"{len(rows)} images that show {some(names)}."
    )
    return [
        EditedPictures(rows.context, rows.keys, swapped, names, None, reason),
        EditedPictures(rows.context, rows.keys, blanked, names, None),
    ]


def _pairs(
    editor: Callable[[int, np.random.Generator], Pair], rows: np.ndarray, seed: int
) -> tuple[list[Image.Image], list[Image.Image]]:
    pairs = []
    with bar("Making counterexamples", len(rows)) as advance:
        for row in rows:
            pairs.append(editor(row, np.random.default_rng([1 + seed, row])))
            advance(1)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
