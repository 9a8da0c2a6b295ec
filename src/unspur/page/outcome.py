"""Before and after a fix, as the review page and the report show it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from unspur.classifiers.kinds import original_classifier
from unspur.evaluate.comparison import compare, named
from unspur.evaluate.wording import overlap_in_words
from unspur.page.cards import Cards
from unspur.page.held_out_sets import HeldOut
from unspur.page.render import counted, percent
from unspur.page.views import Earlier, Interval, Measured, Outcome, Picture, Repair, Score, Strip
from unspur.rows import Rows
from unspur.store.records import Fix
from unspur.verbs import reverting

_MOST_TRAINING_ROWS = 2000


def repair(cards: Cards, fix: Fix) -> Repair:
    tested = [
        (cards.catalog.named(c.concept).title(), cards.evidence.checked(c)) for c in fix.checks
    ]
    return Repair(fix.method, fix.reasons, fix.caveats, tested, cards.shifts())


def outcome(cards: Cards, fix: Fix, held_out: HeldOut | None) -> Outcome:
    """Accuracy is from ``held_out``, or else the last ``evaluate``, and never from training rows.

    Held-out pictures are numbered on from the training data's.
    """
    store = cards.training.store
    if held_out is None:
        sample = np.sort(cards.shuffled()[:_MOST_TRAINING_ROWS])
        rows, ids = cards.rows.take(sample), cards.ids[sample]
    else:
        rows, ids = held_out.rows, held_out.first_id + np.arange(len(held_out.rows))
    version = store.version(Fix) or ""
    result = compare(rows, original_classifier(cards.training), fix, cards.catalog)
    shown = None
    if held_out:
        shown = measured(held_out.name, result.to_dict())
        figures = named(result, rows, held_out.name).to_dict()
        if not any(
            one["name"] == held_out.name and one.get("control") for one in store.evaluations()
        ):
            store.record_evaluation(figures, version)
    elif (recorded := store.last_evaluation()) and not overlap_in_words(recorded):
        shown = measured("the last evaluation", recorded)

    def picture(row: int, caption: str) -> Picture:
        return Picture(int(ids[row]), cards.classes[rows.y[row]], caption=caption)

    return Outcome(
        fix=version,
        repair=repair(cards, fix),
        measured=shown,
        earlier=_earlier(cards, fix, rows if held_out else None, shown),
        changed=_changed(rows, result.decisions[0], result.decisions[1], picture),
        changed_in=counted(len(rows), "held-out image" if held_out else "training image"),
        changed_in_training=held_out is None,
    )


def measured(name: str, figures: dict[str, Any]) -> Measured:
    """``figures`` are as `Evaluation.to_dict` gives them."""
    return Measured(
        name=name,
        count=figures["before"]["n"],
        estimated=figures["groups_from"] == "estimate",
        headline=_headline(figures),
        groups=_groups(figures),
        notes=list(filter(None, [overlap_in_words(figures)])),
    )


def _earlier(cards: Cards, fix: Fix, rows: Rows | None, now: Measured | None) -> Earlier | None:
    """The fix that this one replaced, on the same images and in the same groups."""
    earlier = cards.training.store.earlier_fix()
    if earlier is None or earlier.stamp != fix.stamp:
        return None
    marked = [cards.catalog.of_mark(mark).title() for mark in earlier.marks if not mark.accepted]
    listed = ", ".join(f"“{title}”" for title in dict.fromkeys(marked))
    summary, better = f"The fix that this one replaced was for {listed or 'no marks'}.", False
    if rows is not None and now is not None:
        original = original_classifier(cards.training)
        then = compare(rows, original, replace(earlier, marks=fix.marks), cards.catalog).to_dict()
        pairs = list(zip(_headline(then)[:2], now.headline, strict=False))
        old, new = ([pair[side].after.value for pair in pairs] for side in (0, 1))
        better = old > new
        summary += "".join(
            f" {score.name}: {percent(was.after.value)} then, {percent(score.after.value)} now."
            for was, score in pairs
        )
    obstacle = reverting.obstacle(cards.catalog)
    return Earlier(f"{summary} {obstacle or ''}".strip(), better, can_return=obstacle is None)


def _headline(figures: dict[str, Any]) -> list[Score]:
    cell = "class" if figures["groups_from"] == "classes" else "group"
    names = {
        "worst_group": f"Right in the weakest {cell}",
        "mean_group": f"Right in the average {cell}",
        "accuracy": "Right over all images",
    }
    stages = figures["before"], figures["after"]
    return [
        Score(name, stages[0]["n"], *(Interval(s[key], *s[f"{key}_interval"]) for s in stages))
        for key, name in names.items()
    ]


def _groups(figures: dict[str, Any]) -> list[Score]:
    """Weakest first, whether before or after: a group that the fix harmed must not drop off."""
    scores = [
        Score(
            " · ".join(filter(None, (old["class"], old["group"]))),
            old["n"],
            *(Interval(cell["accuracy"], cell["low"], cell["high"]) for cell in (old, new)),
        )
        for old, new in zip(figures["before"]["groups"], figures["after"]["groups"], strict=True)
    ]
    return sorted(scores, key=lambda s: min(s.before.value, s.after.value))


def _changed(
    rows: Rows, old: np.ndarray, new: np.ndarray, picture: Callable[[int, str], Picture]
) -> list[Strip]:
    names = [*rows.context.classes, "no answer"]
    changes = {
        "Wrong before, right now": (old != rows.y) & (new == rows.y),
        "Right before, wrong now": (old == rows.y) & (new != rows.y),
    }
    if (still := (old != rows.y) & (new != rows.y) & (old != new)).any():
        changes["Changed, and still wrong"] = still
    strips = []
    for title, mask in changes.items():
        found = np.flatnonzero(mask)
        shown = [row for row in found[np.argsort(rows.keys[found])] if rows.files[row]]
        pictures = [picture(row, f"was {names[old[row]]}\nnow {names[new[row]]}") for row in shown]
        strips.append(Strip(title, len(found), pictures))
    return strips
