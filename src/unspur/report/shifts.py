"""A bottleneck's own concepts with a picture each: before and after a fix, or under a phrase."""

from typing import Any

import numpy as np

from unspur.bottleneck.classifier import BottleneckClassifier
from unspur.concepts import titles
from unspur.concepts.concept import Concept
from unspur.report import views
from unspur.report.cards import Cards
from unspur.report.clearest import SAMPLE_ROWS, lowest
from unspur.run.marks_file import Mark

_LEADING = 6
_SHIFTED_CLASSES = 12


def shifts(cards: Cards) -> list[views.Shift]:
    """For a fixed bottleneck, each class's leading concepts before and after (Figure 3)."""
    old = cards.trained
    new = cards.bottleneck
    if old is None or new is None or new.state.trained is None:
        return []
    moved = np.abs(new.reliance - old.reliance).sum(axis=1)
    shifts = []
    for c in np.sort(np.argsort(-moved, kind="stable")[:_SHIFTED_CLASSES]):
        was = old.leading(c)[:_LEADING]
        now = new.leading(c)[:_LEADING]
        before = _used(cards, old, was, ["removed" if new.removed[c, i] else "" for i in was], c)
        after = _used(cards, new, now, ["" if old.used[c, i] else "new" for i in now], c)
        shifts.append(views.Shift(cards.classes[c], before, after))
    return shifts


def showing(cards: Cards, concept: Concept) -> list[views.Used]:
    """The concepts in a bottleneck's use that a mark on this phrase would reach."""
    if cards.bottleneck is None or concept.text_vector is None:
        return []
    model = cards.bottleneck
    reached = set(cards.covered(Mark(concept.name)))
    order = np.argsort(-model.reliance.max(axis=0), kind="stable")
    found = [i for i in order if model.ids[i] in reached][: 2 * _LEADING]
    return _used(cards, model, found, [""] * len(found))


def _used(
    cards: Cards,
    own: BottleneckClassifier,
    indices: Any,
    changes: list[str],
    class_index: int | None = None,
) -> list[views.Used]:
    """Each concept with the image, of one class or any, that shows it best."""
    ids = [own.ids[index] for index in indices]
    rows = cards.shuffled(class_index)[:SAMPLE_ROWS]
    scores = own.activations(cards.rows.take(rows), list(indices))
    used = []
    taken = set()
    for concept, change, column in zip(ids, changes, scores.T, strict=True):
        best = rows[lowest(-column)].tolist()
        row = next((row for row in best if row not in taken), best[0])
        taken.add(row)
        pictures = cards.pictures([row], 1, concept, model=own)
        picture = pictures[0] if pictures else None
        used.append(
            views.Used(concept, titles.title(cards.catalog.named(concept)), picture, change)
        )
    return used
