"""Teaching by yes and no: what to ask next, and what the answers so far have come to."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unspur.commands.teach import progress, record_answers, rows_to_ask
from unspur.concepts import titles, vocabulary
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence import level_of
from unspur.data.answers import Answer
from unspur.errors import InputError
from unspur.page import lookup
from unspur.report.cards import Cards
from unspur.report.clearest import lowest
from unspur.report.views import Answered, Picture, Strip, Teaching
from unspur.stats.two_groups import level_between

_QUESTIONS = 10
_EXCEPTIONS = 4
_CLASSES = 6
_SPELLED = {True: "yes", False: "no", "unsure": "unsure"}


def define(cards: Cards, catalog: Catalog, name: str, rows: list[int]) -> Concept:
    """A new concept, which these training rows show. The title of another is no name for it."""
    if not rows:
        raise InputError("Pick at least one image that shows it.")
    meant, _ = lookup.meant(cards, catalog, name)
    store = cards.training.store
    in_sight = [*cards.findings.concept, *store.answers(), *(m.concept for m in store.marks())]
    if not isinstance(meant, Phrase) or meant.name.casefold() in map(str.casefold, in_sight):
        raise InputError(f"There is already a concept “{name.strip()}”. Choose another name.")
    examples = dict.fromkeys(rows, True)
    words = store.settings.vocabulary or vocabulary.phrases()
    if meant.name.casefold() not in map(str.casefold, words):
        return record(cards, catalog, name, examples, new=True)
    # A later `find` may list that word as a phrase, so it is only this concept's title.
    concept = record(cards, catalog, f"{meant.name} (by example)", examples, new=True)
    store.name(concept.name, meant.name)
    return concept


def record(
    cards: Cards, catalog: Catalog, name: str, shows: Mapping[int, Answer], *, new: bool = False
) -> Concept:
    by_content = {cards.rows.keys[row].decode(): said for row, said in shows.items()}
    return record_answers(catalog, name, by_content, new=new)


def answers_by_content(cards: Cards, concept: Concept) -> dict[str, Answer]:
    stored = cards.training.store.answers().get(concept.name.casefold())
    return {**dict.fromkeys(stored.unsure, "unsure"), **stored.shows} if stored else {}


def so_far(cards: Cards, concept: Concept, class_name: str | None) -> Teaching:
    """The exceptions are those of ``class_name``, or else of the class that it goes with most."""
    scores = cards.scores(concept)
    level = level_of(concept)
    if np.isinf(level):  # until there are answers, its best matches stand in
        level = level_between(scores)
    links = cards.links(scores, level)
    name = links[0].class_name if class_name is None else class_name
    class_index = cards.classes.index(name)
    inside = cards.rows.y == class_index

    def exceptions(is_inside: bool) -> Strip:
        rows = np.flatnonzero((inside == is_inside) & ~np.isnan(scores))
        odd = rows[(scores[rows] > level) != is_inside]
        clearest = odd[lowest(scores[odd] if is_inside else -scores[odd])]
        own = cards.counts[class_index]
        total = own if is_inside else sum(cards.counts) - own
        return Strip(
            "without it" if is_inside else "with it",
            round(len(odd) / max(len(rows), 1) * total),
            cards.pictures(clearest, _EXCEPTIONS),
            estimated=len(rows) < total,
            prefix="" if is_inside and 2 * len(odd) > len(rows) else "Exceptions:",
            who=name if is_inside else cards.others(name),
        )

    said = list(cards.answers(concept.name).values())
    scored = np.flatnonzero(scores > level)
    best = [] if isinstance(concept.untaught, Phrase) else scored[lowest(-scores[scored])]
    like = cards.pictures(best, _EXCEPTIONS, concept.name)
    learned = progress(concept)
    listed = {name, *(link.class_name for link in links[:_CLASSES])}
    return Teaching(
        concept=concept.name,
        title=titles.title(concept),
        class_name=class_name,
        state=learned.state,
        predicted=f"{learned.predicted} of {learned.answers}" if len(set(said)) > 1 else "",
        answered=_answered(cards, concept, set(learned.contradicted)),
        reaches=cards.also_decided(concept.name),
        yes=sum(said),
        no=len(said) - sum(said),
        like=Strip("It looks like this", None, [replace(p, close=bool(p.box)) for p in like]),
        links=[link for link in links if link.class_name in listed],
        unlisted=[link for link in links if link.class_name not in listed],
        exceptions=[exceptions(is_inside=True), exceptions(is_inside=False)],
        next=cards.ids[rows_to_ask(concept, _QUESTIONS)].tolist(),
    )


def _answered(cards: Cards, concept: Concept, odd_paths: set[str]) -> list[Answered]:
    """Those that go against the rest come first. The others keep their order as answers change."""
    said = answers_by_content(cards, concept)
    keys, first = np.unique(cards.rows.keys, return_index=True)
    answered = []
    for row in first[np.isin(keys, np.array(list(said), "S32"))]:
        picture = Picture(int(cards.ids[row]), cards.classes[cards.rows.y[row]])
        answer = _SPELLED[said[cards.rows.keys[row].decode()] or False]
        answered.append(Answered(picture, answer, cards.rows.data.paths[row] in odd_paths))
    return sorted(answered, key=lambda one: not one.is_odd)
