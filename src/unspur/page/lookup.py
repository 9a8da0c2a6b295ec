"""One concept across the classes: what a search shows."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from unspur.commands.find import search
from unspur.concepts import titles
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.concepts.measurement import Measurement
from unspur.concepts.pattern import Pattern
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence import level_of
from unspur.data.measure import MEASUREMENTS
from unspur.report.cards import Cards
from unspur.report.clearest import lowest
from unspur.report.shifts import showing
from unspur.report.views import Lookup

_GALLERY = 18
_LINKED_CARDS = 3
_MOST = 2 / 3
_NUMBERED = re.compile(r"(pattern|prototype) ?(\d+)", re.IGNORECASE)


def meant(cards: Cards, catalog: Catalog, text: str) -> tuple[Concept, bool]:
    """The concept that typed text stands for, and whether it is the low end of a quantity.

    The title of a card or a mark stands for its concept, and not for a phrase with those words.
    """
    for concept_id, name in cards.training.store.names().items():
        if name.casefold() == text.strip().casefold():
            return catalog.named(concept_id), False
    if numbered := _NUMBERED.fullmatch(text.strip()):
        return catalog.typed(f"{numbered[1].lower()}:{numbered[2]}"), False
    typed = catalog.typed(text)
    names = [*cards.findings.concept.unique(), *(m.concept for m in cards.training.store.marks())]
    if not isinstance(typed, Phrase) or typed.name in names:
        return typed, False
    if cards.rows.measurements is not None:
        names += [Measurement.PREFIX + name for name in MEASUREMENTS]
    # A phrase is its own title, and a numbered concept has its number in its title.
    for name in dict.fromkeys(names):
        _, _, ending = name.partition(":")
        if not ending or (ending.isdecimal() and ending not in text):
            continue
        concept = catalog.named(name)
        for high in (None, True, False):
            if titles.title(concept, high=high).casefold() == typed.name.casefold():
                return concept, high is False
    return typed, False


def look_up(cards: Cards, asked: Concept, *, low: bool = False) -> Lookup:
    concept, table, scores = _across_classes(cards, asked)
    level = level_of(concept)
    level = level if np.isfinite(level) else np.nan
    low = low and concept.is_quantity
    if low:
        scores = -scores
        level = -level
    rows = cards.shuffled()
    rows = rows[~np.isnan(scores[rows])]
    if concept.is_category:
        rows = rows[scores[rows] > 0]
    best = rows[lowest(-scores[rows])]
    related = _related(cards, concept)
    pictured = _pictured(cards, concept, best[:_GALLERY])
    return Lookup(
        concept=concept.name,
        title=titles.title(concept, high=not low),
        gallery=cards.pictures(best, _GALLERY, concept.name, captions=True),
        cards=cards.cards(_most_linked(table, low=low), concept),
        links=cards.links(scores, level),
        heat=cards.has_heat(concept),
        low=low,
        teachable=cards.is_teachable(concept),
        answers=len(cards.answers(concept.name)),
        note=_note(cards, concept, is_counted=not np.isnan(level)),
        reaches=cards.also_decided(concept.name),
        related=related,
        pictured={name: title for name, title in pictured.items() if name not in related},
        reached=showing(cards, concept),
    )


def _note(cards: Cards, concept: Concept, *, is_counted: bool) -> str:
    """How far to trust the pictures and the shares."""
    name = titles.title(concept)
    if not isinstance(concept, Phrase):
        return f"“{name}” could not be learned from its answers." if concept.doubt() else ""
    teach = " If they show what you mean, press Teach." if cards.has_images else ""
    if not is_counted:
        return (
            f"“{name}” cannot be counted from its words alone. These are its best matches.{teach}"
        )
    if concept.doubt() or concept.name not in set(cards.findings.concept):
        return (
            f"Any words match some images. Trust these shares only if the pictures show “{name}”."
        )
    return ""


def _related(cards: Cards, concept: Concept) -> dict[str, str]:
    """`Lookup.related`. A caption counts if it is a word of the phrase, or its plural is."""
    if not isinstance(concept.untaught, Phrase):
        return {}
    table = cards.findings
    found = cards.holding(concept.name)
    for other, caption in zip(table.concept, table["name"], strict=True):
        is_in_phrase = caption and re.search(rf"(?i)\b{re.escape(caption)}s?\b", concept.name)
        if is_in_phrase and other.startswith(Pattern.PREFIX):
            found.append(other)
    return {name: titles.title(cards.catalog.named(name)) for name in found[:_LINKED_CARDS]}


def _pictured(cards: Cards, concept: Concept, gallery: np.ndarray) -> dict[str, str]:
    """`Lookup.pictured`. Most patterns have no caption, so only the pictures can link them."""
    if not isinstance(concept.untaught, Phrase):
        return {}
    found = {}
    for name, scores in cards.flagged_patterns.items():
        pattern = cards.catalog.named(name)
        shows = scores > level_of(pattern.untaught)
        is_scored = ~np.isnan(scores)
        is_rare = shows.sum() < _MOST * is_scored.sum()
        in_gallery = shows[gallery].sum()
        is_most = in_gallery > max(_MOST * is_scored[gallery].sum(), len(gallery) / 3)
        if is_rare and is_most:
            found[name] = titles.title(pattern)
    return found


def _across_classes(cards: Cards, concept: Concept) -> tuple[Concept, Any, np.ndarray]:
    """A row for each class, strongest first, and meanwhile the score of every image.

    Of a column's values, it is for the one that is most tied to a class.
    """
    values = concept.expand()
    with ThreadPoolExecutor(1) as pool:
        # Asking for the direction encodes a phrase, which both threads would otherwise do.
        early = pool.submit(cards.scores, concept) if concept.direction is not None else None
        table = search(cards.training, concept)
    table = table.sort_values("strength", ascending=False, kind="stable")
    best = next(value for value in values if value.name == table.concept.iloc[0])
    listed = cards.as_listed(table[table.concept == best.name])
    scores = early.result() if early else cards.scores(best)
    return best, listed, scores


def _most_linked(table: Any, *, low: bool) -> Any:
    """Of a concept's rows, strongest first: the classes it goes with, and one that lacks it."""
    table = table[::-1] if low else table
    strength = table.strength.to_numpy() * (-1 if low else 1)
    keep = [0, *np.flatnonzero(strength[:_LINKED_CARDS] > strength[0] / 2)]
    if len(table) > 2 and -strength[-1] > strength[0]:
        keep.insert(0, len(table) - 1)
    return table.iloc[list(dict.fromkeys(keep))]
