"""Before and after a fix, as the review page shows it."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.concepts.presence import fit_grouping
from unspur.errors import InputError
from unspur.metrics import decide, score
from unspur.page.render import counted
from unspur.page.views import Interval, Outcome, Picture, Score, Strip
from unspur.progress import log
from unspur.run import evaluation, scoring

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.deck import Deck
    from unspur.run.kind import Fix
    from unspur.run.rows import Rows

_MOST_TRAINING_ROWS = 20_000
_PICTURES = 16


def outcome(deck: Deck, fix: Fix, held_out: Rows | None) -> Outcome:
    """Scores on ``held_out``, else those of the last ``evaluate``, else on the training rows.

    Held-out pictures are numbered on from the training data's.
    """
    run = deck.run
    if held_out is None:
        sample = np.sort(deck.shuffled()[:_MOST_TRAINING_ROWS])
        rows, ids = deck.rows.take(sample), deck.ids[sample]
    else:
        rows, ids = held_out, sum(deck.counts) + np.arange(len(held_out))
    before, after = run.probabilities(rows, None), run.probabilities(rows, fix)
    recorded = evaluation.recorded(run) if held_out is None else None
    if recorded and recorded["shared_with_training"]:
        recorded = None
    figures = recorded or _figures(run, fix, rows, before, after, truth=held_out is not None)

    def picture(row: int, caption: str) -> Picture:
        return Picture(int(ids[row]), deck.classes[rows.y[row]], caption=caption)

    return Outcome(
        method=fix.method,
        reasons=fix.reasons,
        caveats=fix.caveats,
        held_out=held_out is not None or recorded is not None,
        estimated=figures["groups_from"] == "estimate",
        headline=_headline(figures),
        groups=_groups(figures),
        changed=_changed(run, rows, decide(before), decide(after, fix.threshold), picture),
        changed_in=counted(len(rows), "training image" if held_out is None else "held-out image"),
        shifts=deck.shifts(),
        commands=_commands(run),
    )


def _figures(
    run: Run, fix: Fix, rows: Rows, before: np.ndarray, after: np.ndarray, *, truth: bool
) -> dict[str, Any]:
    """As `Evaluation.to_dict`. The groups follow the fix's own marks, which may be out of date."""
    columns = [name for name in rows.data.columns if truth and name.casefold() == "group"]
    groups, origin = None, "classes"
    if columns:
        groups, origin = rows.data.columns[columns[0]].to_numpy(), "column"
    else:
        try:
            if len(marked := scoring.marked(run, fix.marks)):
                groups, origin = fit_grouping(marked)(run.scores(marked.names, rows)), "estimate"
        except InputError as error:
            log.warning("Groups cannot be estimated here. %s", error)
    units = rows.units if run.settings["unit"] in rows.data.columns else None
    how: dict[str, Any] = {"classes": run.classes, "groups": groups, "units": units}
    return {
        "before": score(rows.y, before, **how).to_dict(),
        "after": score(rows.y, after, threshold=fix.threshold, **how).to_dict(),
        "groups_from": origin,
    }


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
    run: Run, rows: Rows, old: np.ndarray, new: np.ndarray, picture: Callable[[int, str], Picture]
) -> list[Strip]:
    names = [*run.classes, "no answer"]
    changes = {
        "Wrong before, right now": (old != rows.y) & (new == rows.y),
        "Right before, wrong now": (old == rows.y) & (new != rows.y),
    }
    if (still := (old != rows.y) & (new != rows.y) & (old != new)).any():
        changes["Changed, and still wrong"] = still
    strips = []
    for title, mask in changes.items():
        found = np.flatnonzero(mask)
        shown = [row for row in found[np.argsort(rows.keys[found])] if rows.files[row]][:_PICTURES]
        pictures = [picture(row, f"was {names[old[row]]}\nnow {names[new[row]]}") for row in shown]
        strips.append(Strip(title, len(found), pictures))
    return strips


def _commands(run: Run) -> list[tuple[str, str]]:
    path = shlex.quote(str(run.path))
    outputs = " --predictions OUTPUTS.csv" if run.kind == "table" else ""
    return [
        ("Export the fixed model, to use without unspur", f"unspur export {path} --out repaired"),
        ("Predict on new images", f"unspur predict {path} IMAGES --out predictions.csv{outputs}"),
        (
            "Export a weight for each image, to train your own model with",
            f"unspur export {path} --weights --out weights.csv",
        ),
    ]
