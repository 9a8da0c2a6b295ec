"""Before and after a fix, as the review page and the report show it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from unspur.commands.revert import obstacle_to_revert
from unspur.evaluate import wording
from unspur.evaluate.comparison import compare, named
from unspur.evaluate.wording import Figures
from unspur.kinds import original_classifier
from unspur.report.cards import Cards
from unspur.report.render import counted, percent
from unspur.report.shifts import shifts
from unspur.report.views import Earlier, Interval, Measured, Outcome, Picture, Repair, Score, Strip
from unspur.run.records import Fix
from unspur.run.rows import Rows
from unspur.run.store import RunStore

_MOST_TRAINING_ROWS = 2000
_HEADLINE = {
    "worst_group": "Right in the weakest {}",
    "mean_group": "Right in the average {}",
    "accuracy": "Right over all images",
}
_CONTROLS = {
    "after": "This fix",
    "control": "The same fix with no marks",
    "zero_shot": "The encoder alone",
}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """``first_id`` is the picture id of its first row."""

    name: str
    rows: Rows
    first_id: int


@dataclass(frozen=True, eq=False)
class Compared:
    """What takes running the models. ``earlier`` has the figures of the fix before this one."""

    fix: str
    held_out: HeldOut | None
    figures: Figures
    earlier: Figures | None
    changed: list[Strip]


def compared(cards: Cards, fix: Fix, version: str, held_out: HeldOut | None) -> Compared:
    """On ``held_out``, which is recorded in the run, or else on a sample of the training rows."""
    store = cards.training.store
    original = original_classifier(cards.training)
    if held_out is None:
        sample = np.sort(cards.shuffled()[:_MOST_TRAINING_ROWS])
        rows = cards.rows.take(sample)
        ids = cards.ids[sample]
    else:
        rows = held_out.rows
        ids = held_out.first_id + np.arange(len(rows))
    result = compare(rows, original, fix, cards.catalog)
    figures = named(result, rows, held_out.name if held_out else None).to_dict()
    if held_out and not _recorded(store, figures):
        with suppress(OSError):  # a read-only run can still be reviewed
            store.record_evaluation(figures, version)
    earlier = store.earlier_fix() if held_out else None
    then = None
    if earlier and earlier.stamp == fix.stamp:
        same_groups = replace(earlier, marks=fix.marks)
        then = compare(rows, original, same_groups, cards.catalog).to_dict()

    def picture(row: int, caption: str) -> Picture:
        return Picture(int(ids[row]), cards.classes[rows.y[row]], caption=caption)

    old_answers, new_answers = result.decisions
    changed = _changed(rows, old_answers, new_answers, picture)
    return Compared(version, held_out, figures, then, changed)


def outcome(cards: Cards, fix: Fix, done: Compared) -> Outcome:
    """Accuracy is from held-out images, or else the last ``evaluate``; never from training rows."""
    store = cards.training.store
    if done.held_out:
        figures: Figures | None = _recorded(store, done.figures) or done.figures
    else:
        unseen = [one for one in store.evaluations() if not wording.overlap_in_words(one)]
        figures = unseen[-1] if unseen else None
    shown = measured(figures) if figures else None
    images = "held-out image" if done.held_out else "training image"
    # Whoever has given held-out images is not asked for them.
    caveats = [caveat for caveat in fix.caveats if not (shown and "--val" in caveat)]
    return Outcome(
        fix=done.fix,
        repair=replace(repair(cards, fix), caveats=caveats),
        measured=shown,
        earlier=_earlier(cards, fix, done.earlier, shown),
        changed=done.changed,
        changed_in=counted(done.figures["before"]["n"], images),
        changed_in_training=done.held_out is None,
    )


def repair(cards: Cards, fix: Fix) -> Repair:
    tested = [
        (cards.catalog.named(check.concept).title(), cards.evidence.checked(check))
        for check in fix.checks
    ]
    return Repair(fix.method, fix.reasons, fix.caveats, tested, shifts(cards))


def measured(figures: Figures) -> Measured:
    controls = [
        (name, [figures[stage][key] for key in _HEADLINE])
        for stage, name in _CONTROLS.items()
        if figures.get(stage) and (figures.get("control") or figures.get("zero_shot"))
    ]
    return Measured(
        name=figures["name"],
        count=figures["before"]["n"],
        estimated=figures["groups_from"] == "estimate",
        headline=_headline(figures),
        groups=_groups(figures),
        controls=controls,
        lacks_controls=not (figures.get("control") or figures.get("no_control")),
        notes=[*wording.data_warnings(figures), *wording.conclusions(figures)],
    )


def _recorded(store: RunStore, figures: Figures) -> Figures | None:
    """The same evaluation as the run keeps it, which may be with its controls."""

    def identity(one: Figures) -> tuple[object, ...]:
        return one["name"], one["before"]["n"], one["before"]["accuracy"], one["after"]["accuracy"]

    return next((one for one in store.evaluations() if identity(one) == identity(figures)), None)


def _earlier(cards: Cards, fix: Fix, then: Figures | None, now: Measured | None) -> Earlier | None:
    earlier = cards.training.store.earlier_fix()
    if earlier is None or earlier.stamp != fix.stamp:
        return None
    marked = [cards.catalog.of_mark(mark).title() for mark in earlier.marks if not mark.accepted]
    listed = ", ".join(f"“{title}”" for title in dict.fromkeys(marked))
    said = [f"The fix that this one replaced was for {listed or 'no marks'}."]
    if then and now:
        pairs = list(zip(_headline(then)[:2], now.headline, strict=False))
        scores_then = [old.after.value for old, _ in pairs]
        scores_now = [new.after.value for _, new in pairs]
        better = scores_then > scores_now  # by the weakest group, and on a tie by the average
        said += [
            f"{new.name}: {percent(old.after.value)} then, {percent(new.after.value)} now."
            for old, new in pairs
        ]
    else:
        remaining = {check.concept for check in fix.checks if check.outcome != "removed"}
        removed_then = [check.concept for check in earlier.checks if check.outcome == "removed"]
        lost = [concept for concept in removed_then if concept in remaining]
        better = bool(lost)
        said += [f"It removed “{cards.catalog.named(concept).title()}”." for concept in lost]
    obstacle = obstacle_to_revert(cards.catalog)
    if obstacle:
        said.append(obstacle)
    return Earlier(" ".join(said), better, can_return=obstacle is None)


def _headline(figures: Figures) -> list[Score]:
    cell = "class" if figures["groups_from"] == "classes" else "group"
    before = figures["before"]
    after = figures["after"]

    def interval(stage: Figures, key: str) -> Interval:
        low, high = stage[f"{key}_interval"]
        return Interval(stage[key], low, high)

    return [
        Score(name.format(cell), before["n"], interval(before, key), interval(after, key))
        for key, name in _HEADLINE.items()
    ]


def _groups(figures: Figures) -> list[Score]:
    """Weakest first, whether before or after: a group that the fix harmed must not drop off."""

    def interval(group: Figures) -> Interval:
        return Interval(group["accuracy"], group["low"], group["high"])

    scores = []
    for old, new in zip(figures["before"]["groups"], figures["after"]["groups"], strict=True):
        if old.get("judged", True):
            name = " · ".join(part for part in (old["class"], old["group"]) if part)
            scores.append(Score(name, old["n"], interval(old), interval(new)))
    return sorted(scores, key=lambda s: min(s.before.value, s.after.value))


def _changed(
    rows: Rows, old: np.ndarray, new: np.ndarray, picture: Callable[[int, str], Picture]
) -> list[Strip]:
    names = [*rows.context.classes, "no answer"]
    changes = {
        "Wrong before, right now": (old != rows.y) & (new == rows.y),
        "Right before, wrong now": (old == rows.y) & (new != rows.y),
    }
    still = (old != rows.y) & (new != rows.y) & (old != new)
    if still.any():
        changes["Changed, and still wrong"] = still
    strips = []
    for title, mask in changes.items():
        found = np.flatnonzero(mask)
        shown = [row for row in found[np.argsort(rows.keys[found])] if rows.files[row]]
        pictures = [picture(row, f"was {names[old[row]]}\nnow {names[new[row]]}") for row in shown]
        strips.append(Strip(title, len(found), pictures))
    return strips
