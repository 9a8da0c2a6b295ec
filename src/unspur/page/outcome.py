"""Before and after a fix, as the review page shows it."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import Any

import numpy as np

from unspur.classifiers.kinds import original_classifier
from unspur.context import Context
from unspur.evaluate.comparison import compare, overlap_in_words
from unspur.page.cards import Cards
from unspur.page.render import counted
from unspur.page.views import Interval, Outcome, Picture, Score, Strip
from unspur.rows import Rows
from unspur.store.records import Fix

_MOST_TRAINING_ROWS = 20_000
_PICTURES = 16


def outcome(cards: Cards, fix: Fix, held_out: Rows | None) -> Outcome:
    """Scores on ``held_out``, else those of the last ``evaluate``, else on the training rows.

    Held-out pictures are numbered on from the training data's.
    """
    if held_out is None:
        sample = np.sort(cards.shuffled()[:_MOST_TRAINING_ROWS])
        rows, ids = cards.rows.take(sample), cards.ids[sample]
    else:
        rows, ids = held_out, sum(cards.counts) + np.arange(len(held_out))
    result = compare(rows, original_classifier(cards.training), fix, cards.catalog)
    figures, is_training = result.to_dict(), held_out is None
    recorded = cards.training.store.last_evaluation() if is_training else None
    overlap = overlap_in_words(recorded or figures) if recorded or not is_training else None
    if recorded and overlap:
        overlap, recorded = f"The last evaluation is not shown: {overlap}", None
    figures = recorded or figures

    def picture(row: int, caption: str) -> Picture:
        return Picture(int(ids[row]), cards.classes[rows.y[row]], caption=caption)

    return Outcome(
        method=fix.method,
        reasons=fix.reasons,
        caveats=[*filter(None, [overlap]), *fix.caveats],
        held_out=held_out is not None or recorded is not None,
        estimated=figures["groups_from"] == "estimate",
        headline=_headline(figures),
        groups=_groups(figures),
        changed=_changed(rows, result.decisions[0], result.decisions[1], picture),
        changed_in=counted(len(rows), "training image" if held_out is None else "held-out image"),
        shifts=cards.shifts(),
        commands=_commands(rows.context),
    )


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
        shown = [row for row in found[np.argsort(rows.keys[found])] if rows.files[row]][:_PICTURES]
        pictures = [picture(row, f"was {names[old[row]]}\nnow {names[new[row]]}") for row in shown]
        strips.append(Strip(title, len(found), pictures))
    return strips


def _commands(context: Context) -> list[tuple[str, str]]:
    path = shlex.quote(str(context.store.path))
    outputs = " --predictions OUTPUTS.csv" if context.has_table else ""
    return [
        ("Export the fixed model, to use without unspur", f"unspur export {path} --out repaired"),
        ("Predict on new images", f"unspur predict {path} IMAGES --out predictions.csv{outputs}"),
        (
            "Export a weight for each image, to train your own model with",
            f"unspur export {path} --weights --out weights.csv",
        ),
    ]
