"""``teach``: record a person's yes and no, and choose the images to ask about next."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from unspur.concepts import vocabulary
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.concepts.pattern import Pattern
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence_estimate import answered, learn
from unspur.concepts.taught import Taught
from unspur.data.answers import read_answers
from unspur.errors import InputError
from unspur.progress import log
from unspur.run.answers_file import Answers
from unspur.run.records import Findings
from unspur.run.training_data import TrainingData

_FIRST_ANSWERS = 10
_SIMILAR_SPELLING = 0.75  # difflib's ratio: one wrong letter in four
_NEGLIGIBLE = 0.1  # the number of images that are expected to be misjudged, in all


def teach_concept(
    training: TrainingData, catalog: Catalog, name: str, answers: Any, *, count: int, new: bool
) -> list[str]:
    """See `Run.teach`."""
    concept = teachable(catalog, name, new=new)
    if not new:
        _check_spelling(concept)
    shows: dict[str, bool | None] = {}
    if answers is not None:
        rows = training.listed_rows()
        given = read_answers(answers, rows.data.paths, rows.files, rows.data.root)
        shows = {rows.keys[row].decode(): said for row, said in given.items() if rows.keys[row]}
    concept = record_answers(catalog, name, shows, new=new)
    paths = training.rows.data.paths
    return [paths[row] for row in rows_to_ask(concept, count)]


def teachable(catalog: Catalog, name: str, *, new: bool = False) -> Concept:
    """The concept that a user names. ``new`` asks for one that only answers will define."""
    concept = catalog.typed(name)
    if not concept.can_be_taught:
        raise InputError(
            f"{concept.name} is read from the data, so there is nothing to teach. Name a phrase, a "
            "pattern, or a concept made from examples."
        )
    is_marked = any(map(concept.is_covered_by, catalog.sources.context.store.marks()))
    # A word of the vocabulary is taken too: this `find` or the next may list it, as a phrase.
    if new and (is_marked or _is_in_vocabulary(concept) or not isinstance(concept, Phrase)):
        raise InputError(f"There is already a concept {concept.name!r}. Choose another name.")
    return concept.expand()[0]


def _check_spelling(concept: Concept) -> None:
    """Any text is a phrase, so a slip of the hand would teach a concept that nothing uses."""
    if not isinstance(concept, Phrase):
        return
    store = concept.sources.context.store
    findings = store.read(Findings).table
    names = [mark.concept for mark in store.marks()]
    names += [answers.concept for answers in store.answers().values()]
    names += findings.concept.tolist()
    names += [member for also in findings.also for member in also.split("; ")]
    known = {name.casefold(): name for name in names}
    typed = concept.name.casefold()
    if typed in known:
        return
    similar = get_close_matches(typed, list(known), n=1, cutoff=_SIMILAR_SPELLING)
    if similar and not _is_in_vocabulary(concept):
        raise InputError(
            f"This run has no concept {concept.name!r}. Did you mean {known[similar[0]]!r}? To "
            "teach it as a new phrase, mark it first."
        )
    log.warning(
        "%r is not listed or marked, so it is read as a new phrase. Its answers change no repair "
        "until you mark it.",
        concept.name,
    )


def _is_in_vocabulary(concept: Concept) -> bool:
    words = concept.sources.context.settings.vocabulary or vocabulary.phrases()
    return concept.name.casefold() in map(str.casefold, words)


def record_answers(
    catalog: Catalog, name: str, shows: Mapping[str, bool | None], *, new: bool = False
) -> Concept:
    """Add answers by content hash; None withdraws one. Returns the concept as it now is."""
    concept = teachable(catalog, name, new=new)
    if not shows:
        return concept
    concept.keep()
    with catalog.sources.context.store.editing_answers() as stored:
        old = stored.get(concept.name.casefold(), Answers(concept.name, name_only=new))
        latest = {**old.shows, **shows}
        merged = {key: said for key, said in latest.items() if said is not None}
        if old.name_only and merged and not any(merged.values()):
            raise InputError(f"Answer yes for at least one image that shows {concept.name!r}.")
        stored[concept.name.casefold()] = replace(old, shows=merged)
    return catalog.named(concept.name)


def rows_to_ask(concept: Concept, count: int) -> np.ndarray:
    """Places in the training rows to ask about, the most useful first; none if that is no use.

    They are the images most likely to be misjudged. Until a phrase has a yes and a no, they are
    its clearest cases instead, which show what the person means by it.
    """
    found = concept.estimate if isinstance(concept, Taught) else learn(concept.sources, concept, {})
    rows = found.learner.rows
    said = answered(rows, found.answers)
    chances = found.probabilities(rows)
    doubt = np.minimum(chances, 1 - chances) + found.disputed
    has_yes_and_no = {0, 1} <= set(said)
    if not isinstance(concept.untaught, Pattern) and not has_yes_and_no:
        highest_first = np.argsort(-concept.scores(rows), kind="stable")
        from_both_ends = np.column_stack([highest_first, highest_first[::-1]]).ravel()
        order = from_both_ends[: len(rows)]
    elif len(found.answers) >= _FIRST_ANSWERS and doubt.sum() < _NEGLIGIBLE:
        return np.zeros(0, int)
    else:
        order = np.lexsort((np.abs(found.log_odds(rows)), -doubt.round(4)))
    order = order[np.isnan(said[order])]
    _, first_of_copies = np.unique(rows.keys[order], return_index=True)
    order = order[np.sort(first_of_copies)]
    return found.learner.numbers[order[:count]]
