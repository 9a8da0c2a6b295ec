"""What a fix comes to: better or not, for whom, at what cost, and whether the marks did it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

from unspur.concepts.catalog import Catalog
from unspur.evaluate import wording
from unspur.evaluate.comparison import WORTHWHILE_GAIN
from unspur.evaluate.wording import Figures
from unspur.metrics.accuracy import SMALLEST_CELL

_LISTED = 2
_LARGE_GAIN = 0.1  # in one group
_TAIL = 0.025
_UNKNOWN = "Unknown whether the repaired model is better"


@dataclass(frozen=True)
class Change:
    """One group's accuracy before and after. ``is_clear`` allows for the number of groups."""

    name: str
    images: int
    before: float
    after: float
    is_clear: bool

    def __str__(self) -> str:
        luck = "" if self.is_clear else "; could be chance"
        return f"{self.name}: {self.before:.0%} → {self.after:.0%} ({self.images:,} images{luck})"


@dataclass(frozen=True)
class Conclusion:
    """``outcome`` is ``better``, ``no better``, ``worse`` or ``unknown``."""

    outcome: str
    title: str
    basis: str
    answers: dict[str, list[str]] = field(default_factory=dict)
    """By question, such as "Better for"."""


def names_of_groups(catalog: Catalog) -> dict[str, str]:
    """For an estimated group's name, the same with the name that people gave to its concept."""
    renamed = {}
    for concept, name in catalog.sources.context.store.names().items():
        for side in ("with ", "without ", ""):
            renamed[side + catalog.named(concept).title()] = side + name
    return renamed


def with_names(figures: Figures, catalog: Catalog) -> Figures:
    """With `names_of_groups` in place of the estimated groups' own."""
    renamed = names_of_groups(catalog)
    if figures["groups_from"] != "estimate":
        return figures
    stages = {}
    for stage in filter(figures.get, wording.STAGES):
        cells = figures[stage]["groups"]
        groups = [cell | {"group": renamed.get(cell["group"], cell["group"])} for cell in cells]
        stages[stage] = figures[stage] | {"groups": groups}
    return figures | stages


def leading(evaluations: Sequence[Figures]) -> Figures | None:
    """The one to judge by: on the most images, none of them fitted on. The last of equals."""
    unseen = [one for one in evaluations if not wording.overlap_in_words(one)]
    return max(reversed(unseen), key=lambda one: one["before"]["n"], default=None)


def group_name(cell: Figures) -> str:
    return ", ".join(part for part in (cell["class"], cell["group"]) if part)


def weakest(figures: Figures) -> int:
    """The place of the judged group on which the unrepaired model did worst.

    A class of very few images is judged too, but is the weakest only if all are so small.
    """
    cells = figures["before"]["groups"]
    judged = [at for at, cell in enumerate(cells) if cell.get("judged", True)]
    return min(judged, key=lambda at: (cells[at]["n"] < SMALLEST_CELL, cells[at]["accuracy"]))


def conclude(figures: Figures | None) -> Conclusion:
    """From the `leading` evaluation of a fix, if it has one."""
    if figures is None or not figures.get("gains"):
        basis = "It has not been compared with the original on images that are new to both."
        return Conclusion("unknown", _UNKNOWN, basis)
    before = figures["before"]
    after = figures["after"]
    on = f"{before['n']:,} held-out images ({figures['name']})"
    lack = wording.lack_of_exceptions(figures)
    if not figures["gains"]["changed"]:
        basis = f"It gives the same answers as the original on all {on}."
        if lack and (figures.get("scored_fix") or {}).get("method") != "none":
            return Conclusion("unknown", _UNKNOWN, f"{basis} {lack}")
        return Conclusion("no better", "The repaired model is no better", basis)
    changes = _changes(figures)
    rises = [change for change in changes if change.after > change.before]
    falls = [change for change in changes if change.after < change.before]
    cell = "class" if figures["groups_from"] == "classes" else "group"
    basis = (
        f"On {on}, its share of right answers went from {before['accuracy']:.0%} to "
        f"{after['accuracy']:.0%}, and in the average {cell} from {before['mean_group']:.0%} to "
        f"{after['mean_group']:.0%}."
    )
    answers = {
        "Better for": _listed(rises, f"No {cell}"),
        "Worse for": _listed(falls, f"No {cell}"),
        "Did the marks do it?": [_marks(figures)],
    }
    some_rose = any(change.is_clear for change in rises)
    some_fell = any(change.is_clear for change in falls)
    outcome, title = _outcome(figures, some_rose=some_rose, some_fell=some_fell)
    if lack:
        basis += f" {lack}"
    elif outcome == "unknown":
        basis += " That could be chance."
    if lack and outcome == "no better":
        return Conclusion("unknown", _UNKNOWN, basis, answers)
    return Conclusion(outcome, title, basis, answers)


def _outcome(figures: Figures, *, some_rose: bool, some_fell: bool) -> tuple[str, str]:
    """Among many groups one hardly moves the mean, so a clear change in one counts too."""
    mean = figures["gains"]["mean_group"]
    if mean["low"] > 0 or (some_rose and not some_fell and mean["value"] > 0):
        return "better", "The repaired model is better" + (", but not for all" if some_fell else "")
    if mean["high"] < 0 or (some_fell and not some_rose):
        return "worse", "The repaired model is worse" + (", but not for all" if some_rose else "")
    if some_rose and some_fell:
        return "no better", "The repaired model is no better: some gain and others lose"
    at_most = figures["gains"]["groups"][weakest(figures)]["high"]
    if mean["high"] < WORTHWHILE_GAIN and at_most < _LARGE_GAIN:
        return "no better", "The repaired model is no better"
    return "unknown", _UNKNOWN


def _changes(figures: Figures) -> list[Change]:
    """The clear ones first, then those with the most images changed."""
    cells = figures["before"]["groups"]
    normal = NormalDist()
    judged = sum(cell["judged"] for cell in cells)
    widening = normal.inv_cdf(_TAIL / judged) / normal.inv_cdf(_TAIL)  # Bonferroni
    changes = set()  # a class that is judged whole may be listed twice
    stages = (cells, figures["after"]["groups"], figures["gains"]["groups"])
    for old, new, gain in zip(*stages, strict=True):
        reach = max(gain["value"] - gain["low"], gain["high"] - gain["value"])
        is_clear = old["judged"] and abs(gain["value"]) > widening * reach
        changes.add(Change(group_name(old), old["n"], old["accuracy"], new["accuracy"], is_clear))
    return sorted(
        changes, key=lambda c: (not c.is_clear, -abs(c.after - c.before) * c.images, c.name)
    )


def _listed(changes: list[Change], otherwise: str) -> list[str]:
    said = [str(change) for change in changes[:_LISTED]]
    if len(changes) > _LISTED:
        said[-1] += f", and {len(changes) - _LISTED} more"
    return said or [otherwise]


def _marks(figures: Figures) -> str:
    if not figures.get("control") and not figures.get("no_control"):
        return "Not tested yet"
    return {
        "yes": "Yes: the same repair with no marks does worse",
        "no": "No: the same repair with no marks does about as well, or better",
        "unknown": "Unknown: these images do not show it",
    }[figures["marks_helped"]]
