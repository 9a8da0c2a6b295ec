"""What an evaluation shows, in sentences. They read `Evaluation.to_dict`, which a run stores."""

from collections import defaultdict
from typing import Any

from unspur.errors import some
from unspur.metrics.accuracy import SMALLEST_CELL

Figures = dict[str, Any]

STAGES = {"before": "before", "after": "after", "control": "no marks", "zero_shot": "zero-shot"}
"""The key of each classifier's scores, and its heading."""

GROUPS_FROM = {
    "column": "Groups are from the `group` column.",
    "estimate": "Groups are estimates from the marked concepts, not ground truth.",
    "classes": "The data has no groups, so the classes stand in for them.",
}
_HELPED = {
    "yes": "The marks helped",
    "no": "The marks did not help",
    "unknown": "Whether the marks helped is unknown",
}


def value_name(column: str, value: str) -> str:
    """One value of the ``--by`` column."""
    return f"{column} = {value}" if value else f"{column} is empty"


def scored_fix_in_words(figures: Figures) -> str:
    fix = figures["scored_fix"]
    if fix is None:
        return "There is no fix yet, so these are the unrepaired model's scores."
    marks = f"the marks on {some(fix['marks'])}" if fix["marks"] else "no marks"
    return f"After is the fix with the hash {fix['hash']}: method {fix['method']}, from {marks}."


def overlap_in_words(figures: Figures) -> str | None:
    """What to say where the images were also fitted on."""
    in_val = figures.get("shared_with_val", 0)
    counts = {
        "are also training images": figures["shared_with_training"] - in_val,
        "were given to `unspur fix --val`": in_val,
    }
    n = figures["before"]["n"]
    said = [f"{count:,} of these {n:,} images {what}" for what, count in counts.items() if count]
    return f"{', and '.join(said)}, so the figures are too high." if said else None


def data_warnings(figures: Figures) -> list[str]:
    """Ways in which the data makes the figures mislead."""
    said = [overlap_in_words(figures)]
    unit = figures.get("unit")
    if unreadable := figures.get("unreadable"):
        n = figures["before"]["n"]
        said.append(f"{unreadable:,} of these {n:,} images are unreadable, and count as errors.")
    if unit and figures["shared_units"] is None:
        said.append(f"This data has no column {unit!r}, so its images count as independent.")
    elif unit and figures["shared_units"]:
        shared = figures["shared_units"]
        said.append(f"{shared:,} values of {unit!r} are also in the training data.")
    return [sentence for sentence in said if sentence]


def conclusions(figures: Figures) -> list[str]:
    describers = (lack_of_exceptions, marks_in_words, _zero_shot, _ranking, _small_cells)
    found = (describe(figures) for describe in describers)
    return [sentence for sentence in found if sentence]


def lack_of_exceptions(figures: Figures) -> str | None:
    """What to say where a group keeps to one class, or has nearly all the images."""
    groups = _cells_of_groups(figures)
    if confined := confined_cells(figures):
        cell = confined[0]
        is_alone = len(groups[cell["group"]]) == 1
        return (
            f"{'No' if is_alone else 'Hardly any'} image outside “{cell['class']}” is in "
            f"the group “{cell['group']}”, so this set cannot show a gain on such images."
        )
    for group, cells in groups.items():
        members = sum(cell["n"] for cell in cells)
        others = figures["before"]["n"] - members
        if others < SMALLEST_CELL <= members:
            return (
                f"{'Nearly every' if others else 'Every'} image is in the group “{group}”, so "
                "this set cannot show a gain on other images."
            )
    return None


def confined_cells(figures: Figures) -> list[Figures]:
    """The cells that are nearly all of their group, as in a set drawn like the training data.

    A shortcut gives right answers there.
    """
    confined = []
    for cells in _cells_of_groups(figures).values():
        largest = max(cells, key=lambda cell: cell["n"])
        elsewhere = sum(cell["n"] for cell in cells) - largest["n"]
        if elsewhere < SMALLEST_CELL <= largest["n"]:
            confined.append(largest)
    return confined


def _cells_of_groups(figures: Figures) -> dict[str, list[Figures]]:
    """Empty with no fix, or for a column without two groups, which may be about something else."""
    cells_of = defaultdict(list)
    for cell in figures["before"]["groups"]:
        if cell["group"]:
            cells_of[cell["group"]].append(cell)
    if not figures["after"] or (figures["groups_from"] == "column" and len(cells_of) != 2):
        return {}
    return cells_of


def marks_in_words(figures: Figures) -> str | None:
    if not figures["after"]:
        return None
    helped = _HELPED[figures.get("marks_helped", "unknown")]
    effect = figures.get("marks_effect")
    if effect and not any(effect.values()):
        return f"{helped}: the same repair with no marks gives the same answer for every image."
    if effect:
        cell = "class" if figures["groups_from"] == "classes" else "group"
        is_shared = figures["shared_with_training"] or figures.get("shared_units")
        on = " on the images that are new to the model" if is_shared else ""
        return (
            f"{helped}: against the same repair with no marks, mean {cell} accuracy{on} changed "
            f"by {_points(effect)}."
        )
    if figures.get("no_control"):
        return f"{helped}: the repair cannot be fitted without them. {figures['no_control']}"
    if figures["shared_with_training"] == figures["before"]["n"]:
        return f"{helped}: all of these images were fitted on."
    if figures.get("control") and figures.get("shared_units"):
        return f"{helped}: no marks were compared on a {figures['unit']!r} that is new."
    return "The fix was made with no marks." if figures.get("control") else None


def _zero_shot(figures: Figures) -> str | None:
    alone = figures.get("zero_shot")
    after = figures["after"]
    if not alone or alone == after:
        return None
    if all(alone[key] >= after[key] for key in ("mean_group", "worst_group")):
        return "The encoder alone, from the class names (zero-shot), does at least as well."
    return None


def positive_class(figures: Figures) -> str:
    """Of two classes, the one whose images sensitivity is measured on."""
    return figures["before"]["classes"][-1]["class"]


def _ranking(figures: Figures) -> str | None:
    """Whether the model is better, or has only moved its threshold."""
    gain = figures.get("auroc_gain")
    matched = figures.get("matched_sensitivity")
    if not gain or not matched:
        return None
    if not any(gain.values()):
        return "It gives these images the same probabilities as before."
    ranking = "It is not shown to rank the images better, so a gain may be a moved threshold"
    if gain["low"] > 0 or gain["high"] < 0:
        ranking = f"It ranks these images {'better' if gain['low'] > 0 else 'worse'} than before"
    return (
        f"{ranking}: AUROC changed by {_points(gain)}. At the unrepaired model's specificity "
        f"({figures['before']['specificity']:.1%}), sensitivity for {positive_class(figures)} "
        f"went from {matched['before']:.1%} to {matched['after']:.1%}."
    )


def _small_cells(figures: Figures) -> str | None:
    cells = (figures["after"] or figures["before"])["groups"]
    # A group that is all of its class counts as that class.
    whole_classes = {(cell["class"], cell["n"]) for cell in cells if not cell["group"]}
    unjudged = [cell for cell in cells if not cell.get("judged", True)]
    if small := [cell for cell in unjudged if (cell["class"], cell["n"]) not in whole_classes]:
        right = sum(cell["n"] * cell["accuracy"] for cell in small) / sum(c["n"] for c in small)
        largest = max(cell["n"] for cell in small)
        return (
            f"Groups of up to {largest} images are too small to judge, and are left out "
            f"of the mean and the worst group. There are {len(small)}, with {right:.0%} right "
            "together. They may be the exceptions that matter, so collect more of them."
        )
    return None


def _points(difference: dict[str, float]) -> str:
    value, low, high = (100 * difference[key] for key in ("value", "low", "high"))
    return f"{value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
