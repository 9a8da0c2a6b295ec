"""The short model card that goes with an export."""

import re

from unspur.classifiers.base import Classifier
from unspur.concepts.catalog import Catalog
from unspur.evaluate.comparison import compare, overlap_in_words
from unspur.store.records import Fix

_FIGURES = {"accuracy": "accuracy", "mean_group": "mean group", "worst_group": "worst group"}
_GROUPS = {
    "column": "Groups are from its `group` column.",
    "estimate": "Groups are estimated from the marked concepts.",
    "classes": "Groups are the classes.",
}


def render(
    fix: Fix, original: Classifier, catalog: Catalog, notes: list[str], outputs: list[str]
) -> str:
    """Markdown. It names no training file and shows no image."""
    use = [*notes, f"The outputs are, in order: {', '.join(map(_text, outputs))}."]
    if fix.threshold is not None:
        use.append(
            f"The threshold is built in: the larger output is the prediction, and it is "
            f"{_text(original.context.classes[1])} where `unspur predict` gives that class a "
            f"probability of {fix.threshold:g} or more. The softmax of these outputs is shifted "
            "to match."
        )
    marks = [
        f"{_text(mark.concept)} {'may' if mark.accepted else 'must not'} matter to "
        + (_text(mark.class_name) if mark.class_name else "any class")
        + (f": {_text(mark.reason)}" if mark.reason else "")
        for mark in fix.marks
    ]
    sections = {
        "Use": _listed(use),
        "Marks": _listed(marks) or "None.",
        f"Method: {fix.method}": _listed([_text(line) for line in fix.reasons]),
        "Measured effect": _effect(fix, original, catalog),
        "Limits": _listed([*map(_text, fix.caveats), "Shortcuts that nobody marked remain."]),
    }
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
    return f"# A classifier repaired with unspur\n{body}"


def _effect(fix: Fix, original: Classifier, catalog: Catalog) -> str:
    found = original.training.store.last_evaluation()
    if found:
        where = f"On the {found['before']['n']:,} images last given to `unspur evaluate`."
        where = " ".join(filter(None, [where, overlap_in_words(found)]))
    else:
        found = compare(original.training.rows, original, fix, catalog).to_dict()
        where = (
            f"On the {found['before']['n']:,} training images, which flatter the model. For "
            "figures to rely on, run `unspur evaluate` on other images and export again."
        )
    lines = ["| percent (95% interval) | before | after |", "|---|---|---|"]
    for key, name in _FIGURES.items():
        cells = [
            "{:.1f} ({:.1f} to {:.1f})".format(
                *(100 * value for value in (found[stage][key], *found[stage][f"{key}_interval"]))
            )
            for stage in ("before", "after")
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return f"{where} {_GROUPS[found['groups_from']]}\n\n" + "\n".join(lines)


def _listed(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _text(words: str) -> str:
    """Users' words on one line, with no links, images or HTML."""
    return re.sub(r"([\\*\[\]<>&|])", r"\\\1", " ".join(words.split()))
