"""Before and after a fix, as the review page and the report show it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from unspur.commands.revert import obstacle_to_revert
from unspur.concepts import titles
from unspur.evaluate import wording
from unspur.evaluate.comparison import compare, named
from unspur.evaluate.conclusion import conclude, group_name, leading, weakest, with_names
from unspur.evaluate.wording import Figures
from unspur.kinds import original_classifier
from unspur.metrics.accuracy import SMALLEST_CELL
from unspur.report.cards import Cards
from unspur.report.render import counted, percent
from unspur.report.shifts import shifts
from unspur.report.views import (
    Earlier,
    Interval,
    Measured,
    MeasuredSet,
    Outcome,
    Picture,
    Repair,
    Score,
    Strip,
    Tested,
)
from unspur.report.without_commands import without_commands
from unspur.run.records import Fix
from unspur.run.rows import Rows
from unspur.run.store import RunStore

_MOST_TRAINING_ROWS = 2000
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
    left_out: str = ""
    """What could not be used of the images that were given, in a sentence."""
    is_removable: bool = False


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


def outcome(cards: Cards, fix: Fix, comparisons: Sequence[Compared]) -> Outcome:
    """``comparisons`` are on each held-out set, the largest first, or else one on training rows.

    Accuracy is from the `leading` one of those sets and the run's evaluations, never from training.
    """
    store = cards.training.store
    evaluations = {one["name"]: one for one in store.evaluations()}
    held_out = {}
    for one in comparisons:
        if one.held_out:
            recorded = _recorded(store, one.figures) or {}
            evaluations[one.figures["name"]] = one.figures | recorded
            held_out[one.figures["name"]] = one.held_out
    listed = [with_names(figures, cards.catalog) for figures in evaluations.values()]
    figures = leading(listed)
    leader = held_out.get(figures["name"]) if figures else None
    done = next((one for one in comparisons if one.held_out is leader), comparisons[0])
    images = "held-out image" if done.held_out else "training image"
    repaired = repair(cards, fix)
    return Outcome(
        fix=done.fix,
        repair=replace(repaired, caveats=list(filter(without_commands, repaired.caveats))),
        conclusion=conclude(figures),
        measured=measured(figures) if figures else None,
        compared_on=leader.name if leader else None,
        sets=[_measured_set(one, held_out.get(one["name"])) for one in listed],
        earlier=_earlier(cards, fix, done),
        changed=done.changed,
        changed_in=counted(done.figures["before"]["n"], images),
        changed_in_training=done.held_out is None,
        offers_blend=any("--method blend" in caveat for caveat in fix.caveats),
    )


def repair(cards: Cards, fix: Fix) -> Repair:
    tested = []
    for check in cards.evidence.checks:
        concept = cards.catalog.named(check.concept)
        uses = cards.evidence.checked(check)
        tested.append(
            Tested(concept.name, titles.title(concept), uses, cards.is_teachable(concept))
        )
    reasons = [titles.with_titles(reason, cards.catalog) for reason in fix.reasons]
    caveats = [titles.with_titles(caveat, cards.catalog) for caveat in fix.caveats]
    return Repair(fix.method, reasons, caveats, tested, shifts(cards))


def measured(figures: Figures) -> Measured:
    controls = [
        (name, [score.after.value for score in _headline(figures, stage)])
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
        fell_most=_fell_most(figures),
    )


def _measured_set(figures: Figures, held_out: HeldOut | None) -> MeasuredSet:
    *_, overall = _headline(figures)
    notes = [held_out.left_out if held_out else None, wording.overlap_in_words(figures)]
    removable = held_out.name if held_out and held_out.is_removable else None
    return MeasuredSet(
        replace(overall, name=figures["name"]), " ".join(filter(None, notes)), removable
    )


def _recorded(store: RunStore, figures: Figures) -> Figures | None:
    """The same evaluation as the run keeps it, which may be with its controls."""

    def identity(one: Figures) -> tuple[object, ...]:
        return one["name"], one["before"]["n"], one["before"]["accuracy"], one["after"]["accuracy"]

    return next((one for one in store.evaluations() if identity(one) == identity(figures)), None)


def _earlier(cards: Cards, fix: Fix, done: Compared) -> Earlier | None:
    earlier = cards.training.store.earlier_fix()
    if earlier is None or earlier.stamp != fix.stamp:
        return None
    marked = [
        titles.title(cards.catalog.of_mark(mark)) for mark in earlier.marks if not mark.accepted
    ]
    listed = ", ".join(f"“{title}”" for title in dict.fromkeys(marked))
    said = [f"The fix that this one replaced was for {listed or 'no marks'}."]
    if done.earlier:
        now = with_names(done.figures, cards.catalog)
        pairs = list(zip(_headline(done.earlier)[:2], _headline(now), strict=False))
        said += [
            f"{new.name}: {percent(old.after.value)} then, {percent(new.after.value)} now."
            for old, new in pairs
        ]
        better = done.earlier["after"]["mean_group"] > now["after"]["mean_group"]
    else:
        remaining = {check.concept for check in fix.checks if check.outcome != "removed"}
        removed_then = [check.concept for check in earlier.checks if check.outcome == "removed"]
        lost = [concept for concept in removed_then if concept in remaining]
        better = bool(lost)
        said += [f"It removed “{titles.title(cards.catalog.named(concept))}”." for concept in lost]
    obstacle = obstacle_to_revert(cards.catalog)
    if obstacle:
        said.append(obstacle)
    return Earlier(" ".join(said), better, can_return=obstacle is None)


def _headline(figures: Figures, stage: str = "after") -> list[Score]:
    """The group that was weakest before, against itself; then the average, and all images."""
    cell = "class" if figures["groups_from"] == "classes" else "group"
    before = figures["before"]
    after = figures[stage]

    def interval(scores: Figures, key: str) -> Interval:
        low, high = scores[f"{key}_interval"]
        return Interval(scores[key], low, high)

    at = weakest(figures)
    first = _group(before["groups"][at], after["groups"][at])
    names = {"mean_group": f"Right in the average {cell}", "accuracy": "Right over all images"}
    return [
        replace(first, name=f"Weakest before: {first.name} ({counted(first.count, 'image')})"),
        *(
            Score(name, before["n"], interval(before, key), interval(after, key))
            for key, name in names.items()
        ),
    ]


def _fell_most(figures: Figures) -> Score | None:
    large = [score for score in _groups(figures) if score.count >= SMALLEST_CELL]
    fallen = [score for score in large if score.after.value < score.before.value]
    most = min(fallen, key=lambda score: score.after.value - score.before.value, default=None)
    if most is None or most.name == group_name(figures["before"]["groups"][weakest(figures)]):
        return None
    return replace(most, name=f"Fell most: {most.name} ({counted(most.count, 'image')})")


def _group(old: Figures, new: Figures) -> Score:
    before = Interval(old["accuracy"], old["low"], old["high"])
    after = Interval(new["accuracy"], new["low"], new["high"])
    return Score(group_name(old), old["n"], before, after)


def _groups(figures: Figures) -> list[Score]:
    """Weakest first, with a fall counted twice: a group that the fix harmed must not drop off."""
    pairs = zip(figures["before"]["groups"], figures["after"]["groups"], strict=True)
    scores = [_group(old, new) for old, new in pairs if old.get("judged", True)]
    return sorted(scores, key=lambda s: min(s.before.value, 2 * s.after.value - s.before.value))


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

    def caption(row: int) -> str:
        answers = f"was {names[old[row]]}\nnow {names[new[row]]}"
        return f"{answers}\nlabelled {names[rows.y[row]]}" if still[row] else answers

    strips = []
    for title, mask in changes.items():
        found = np.flatnonzero(mask)
        shown = [row for row in found[np.argsort(rows.keys[found])] if rows.files[row]]
        pictures = [picture(row, caption(row)) for row in shown]
        strips.append(Strip(title, len(found), pictures))
    return strips
