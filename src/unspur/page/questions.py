"""Teaching by yes and no: what to ask next, and what the answers so far have come to."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from unspur.commands.teach import record_answers, rows_to_ask
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence import level_of
from unspur.errors import InputError
from unspur.page import lookup
from unspur.report.cards import Cards
from unspur.report.clearest import lowest
from unspur.report.views import Strip, Teaching
from unspur.stats.two_groups import level_between

_QUESTIONS = 10
_EXCEPTIONS = 4
_CLASSES = 6


def define(cards: Cards, catalog: Catalog, name: str, rows: list[int]) -> Concept:
    """A new concept, which these training rows show. The title of another is no name for it."""
    if not rows:
        raise InputError("Pick at least one image that shows it.")
    meant, _ = lookup.meant(cards, catalog, name)
    if not isinstance(meant, Phrase):
        raise InputError(f"There is already a concept “{name.strip()}”. Choose another name.")
    return record(cards, catalog, name, dict.fromkeys(rows, True), new=True)


def record(
    cards: Cards, catalog: Catalog, name: str, shows: dict[int, bool | None], *, new: bool = False
) -> Concept:
    by_content = {cards.rows.keys[row].decode(): said for row, said in shows.items()}
    return record_answers(catalog, name, by_content, new=new)


def so_far(cards: Cards, concept: Concept, skipped: Collection[int]) -> Teaching:
    """``skipped`` are the ids of images that the person could not judge."""
    asked = cards.ids[rows_to_ask(concept, _QUESTIONS + len(skipped))].tolist()
    scores = cards.scores(concept)
    level = level_of(concept)
    if np.isinf(level):  # until there are answers, its best matches stand in
        level = level_between(scores)
    links = cards.links(scores, level)
    name = links[0].class_name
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
            prefix="Exceptions:",
            who=name if is_inside else cards.others(name),
        )

    said = list(cards.answers(concept.name).values())
    scored = np.flatnonzero(scores > level)
    best = [] if isinstance(concept.untaught, Phrase) else scored[lowest(-scores[scored])]
    like = cards.pictures(best, _EXCEPTIONS, concept.name)
    return Teaching(
        concept=concept.name,
        title=concept.title(),
        class_name=name,
        yes=sum(said),
        no=len(said) - sum(said),
        like=Strip("It looks like this", None, [replace(p, close=bool(p.box)) for p in like]),
        links=links[:_CLASSES],
        exceptions=[exceptions(is_inside=True), exceptions(is_inside=False)],
        next=[picture_id for picture_id in asked if picture_id not in skipped][:_QUESTIONS],
    )
