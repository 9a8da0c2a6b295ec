"""``teach``: record a person's yes and no, and choose the images to ask about next."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence import chances_given_class
from unspur.concepts.taught import Taught, teaching_pool
from unspur.concepts.teaching import State
from unspur.data.answers import Answer, read_answers
from unspur.errors import InputError, some
from unspur.progress import log
from unspur.run.answers_file import Answers
from unspur.run.records import Findings
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData
from unspur.stats.logistic import sigmoid

_SIMILAR_SPELLING = 0.75  # difflib's ratio: one wrong letter in four
_SPOT_CHECKS = (3, 8)  # the places, among ten questions, of those that are not the least certain
_SPELLED = {True: "yes", False: "no"}


@dataclass(frozen=True, repr=False)
class Progress:
    """How far the teaching of a concept has come."""

    concept: str
    state: State
    answers: int
    """Yes and no, with any examples."""
    predicted: int
    """How many of those are predicted by a fit that has not seen them."""
    contradicted: list[str]
    """The paths of the images whose answers go against the other answers."""

    def __repr__(self) -> str:
        if not self.answers:
            return f"{self.concept!r} has no answers yet."
        if self.answers == 1:
            return f"{self.concept!r} has one answer. More answers may help."
        outlook = {
            "learning": "More answers may help.",
            "settled": "It has settled, so more answers would not help.",
            "cannot learn": "That is no better than chance, so it cannot be learned from these "
            "pictures, and gets no verdict.",
        }
        return (
            f"Of {self.answers} answers on {self.concept!r}, mostly on hard cases, "
            f"{self.predicted} are predicted from the others. {outlook[self.state]}"
        )


def teach_concept(
    training: TrainingData,
    catalog: Catalog,
    name: str,
    answers: Any,
    *,
    count: int,
    new: bool,
    clear: bool,
) -> list[str]:
    """See `Run.teach`."""
    concept = teachable(catalog, name, new=new)
    if not new:
        _check_spelling(concept)
    shows: dict[str, Answer] = {}
    if clear:
        shows = dict.fromkeys(_stored(concept).shows.keys() | _stored(concept).unsure)
    if answers is not None:
        rows = training.listed_rows()
        given = read_answers(answers, rows.data.paths, rows.files, rows.data.root)
        shows |= {rows.keys[row].decode(): said for row, said in given.items() if rows.keys[row]}
    concept = record_answers(catalog, name, shows, new=new)
    if isinstance(concept, Taught) and concept.answers.shows:
        _log_progress(progress(concept))
    paths = training.rows.data.paths
    return [paths[row] for row in rows_to_ask(concept, count)]


def progress(concept: Concept) -> Progress:
    if not isinstance(concept, Taught):
        return Progress(concept.name, "learning", 0, 0, [])
    lesson = concept.lesson
    pool = teaching_pool(concept.sources)
    state = lesson.state(_least_sure_reading(concept, pool)[_is_open(concept, pool)])
    is_odd = lesson.contradicted[len(concept.examples) :] & (state != "cannot learn")
    odd = [concept.answered_rows.data.paths[row] for row in np.flatnonzero(is_odd)]
    return Progress(concept.name, state, len(lesson.said), int(lesson.predicted.sum()), odd)


def listed_answers(concept: Concept) -> pd.DataFrame:
    """``path, shows``, in the form that `teach` reads."""
    stored = _stored(concept)
    said = {key: _SPELLED[shows] for key, shows in stored.shows.items()}
    said |= dict.fromkeys(stored.unsure, "unsure")
    rows = concept.sources.listed_rows()
    keys, first = np.unique(rows.keys, return_index=True)
    answered = np.sort(first[np.isin(keys, np.array(list(said), "S32"))])
    table = [(rows.data.paths[row], said[rows.keys[row].decode()]) for row in answered]
    return pd.DataFrame(table, columns=["path", "shows"])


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
    catalog: Catalog, name: str, shows: Mapping[str, Answer], *, new: bool = False
) -> Concept:
    """Add or change answers, by content hash. Returns the concept as it now is."""
    concept = teachable(catalog, name, new=new)
    if not shows:
        return concept
    concept.keep()
    with catalog.sources.context.store.editing_answers() as stored:
        old = stored.get(concept.name.casefold(), Answers(concept.name, name_only=new))
        latest = {**dict.fromkeys(old.unsure, "unsure"), **old.shows, **shows}
        sure = {key: said for key, said in latest.items() if isinstance(said, bool)}
        unsure = frozenset(key for key, said in latest.items() if said == "unsure")
        if old.name_only and (sure or unsure) and not any(sure.values()):
            raise InputError(f"Answer yes for at least one image that shows {concept.name!r}.")
        stored[concept.name.casefold()] = replace(old, shows=sure, unsure=unsure)
    return catalog.named(concept.name)


def rows_to_ask(concept: Concept, count: int) -> np.ndarray:
    """Places in the training rows to ask about, the most useful first; none once it has settled.

    Most are the images that it is least sure of. The rest are spot checks, which find what it is
    wrongly sure of. Until a phrase has a yes and a no, they are its best and worst matches instead,
    which show what the person means by it.
    """
    if progress(concept).state == "settled":
        return np.zeros(0, int)
    pool = teaching_pool(concept.sources)
    _, first_of_copies = np.unique(pool.keys, return_index=True)
    rows = np.sort(first_of_copies[_is_open(concept, pool)[first_of_copies]])
    said = set(_stored(concept).shows.values())
    if isinstance(concept.untaught, Phrase) and said != {True, False}:
        best_first = rows[np.argsort(-concept.scores(pool)[rows], kind="stable")]
        order = np.column_stack([best_first, best_first[::-1]]).ravel()[: len(rows)]
    else:
        order = _least_certain_first(rows, _least_sure_reading(concept, pool)[rows], count)
    assert pool.training_index is not None
    return pool.training_index[order[:count]]


def _least_certain_first(rows: np.ndarray, shows: np.ndarray, count: int) -> np.ndarray:
    """``rows`` are in order of content, so the first on each side is a random one."""
    order = rows[np.argsort(np.abs(shows - 0.5), kind="stable")].tolist()
    sides = [rows[shows > 0.5].tolist(), rows[shows <= 0.5].tolist()]
    for ten in range(0, count, 10):
        for place, side in zip(_SPOT_CHECKS, sides, strict=True):
            unasked = (row for row in side if row not in order[: ten + 10])
            check = next(unasked, None)
            if check is not None:
                order.remove(check)
                order.insert(ten + place, check)
    return np.array(order, int)


def _least_sure_reading(concept: Concept, pool: Rows) -> np.ndarray:
    """(n,) the chance that each image shows it: from the picture alone, or knowing its class too.

    The second is in doubt for likely exceptions, which matter most to a repair.
    """
    log_odds = concept.scores(pool)
    alone = sigmoid(log_odds)
    given_class = chances_given_class(log_odds, pool.y)
    return np.where(np.abs(alone - 0.5) < np.abs(given_class - 0.5), alone, given_class)


def _is_open(concept: Concept, rows: Rows) -> np.ndarray:
    """(n,) bool: the rows that have no answer, not even ``unsure``."""
    stored = _stored(concept)
    return ~np.isin(rows.keys, np.array([*stored.shows, *stored.unsure], "S32"))


def _stored(concept: Concept) -> Answers:
    answers = concept.sources.context.store.answers()
    return answers.get(concept.name.casefold(), Answers(concept.name))


def _log_progress(found: Progress) -> None:
    log.log(logging.WARNING if found.state == "cannot learn" else logging.INFO, "%s", found)
    if found.contradicted:
        log.warning(
            "The answers for %s go against your other answers. Look at those images again.",
            some(found.contradicted),
        )
