"""What a fix comes to: better or not, for whom, at what cost, and whether the marks did it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist, fmean

from unspur.concepts.catalog import Catalog
from unspur.evaluate import wording
from unspur.evaluate.comparison import WORTHWHILE_GAIN
from unspur.evaluate.wording import Figures
from unspur.metrics.accuracy import SMALLEST_CELL

_LISTED = 2
_LARGE_GAIN = 0.1  # in one group
_TAIL = 0.025
_FEWEST_TO_LEAD = 50  # images, ahead of a larger set
_UNKNOWN = "Unknown whether the repaired model is better"


@dataclass(frozen=True)
class Change:
    """One group's accuracy before and after. ``is_clear`` allows for the number of groups."""

    name: str
    images: int
    before: float
    after: float
    is_clear: bool = False
    is_expected: bool = False
    """It fell, and the shortcut gave right answers there."""

    def __str__(self) -> str:
        note = "" if self.is_clear else "; could be chance"
        if self.is_expected:
            note = "; the shortcut helped there"
        return f"{self.name}: {self.before:.0%} → {self.after:.0%} ({self.images:,} images{note})"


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
    """The one to judge by: on the most images, none of them fitted on. The last of equals.

    One that settles nothing for lack of exceptions gives way to a smaller one that has them.
    """
    unseen = [one for one in reversed(evaluations) if not wording.overlap_in_words(one)]
    unseen.sort(key=lambda one: -one["before"]["n"])
    if not unseen:
        return None
    largest = unseen[0]
    if wording.lack_of_exceptions(largest) and conclude(largest).outcome == "unknown":
        return next(filter(_can_show_a_gain, unseen), largest)
    return largest


def _can_show_a_gain(figures: Figures) -> bool:
    has_groups = figures["groups_from"] != "classes"
    is_large = figures["before"]["n"] >= _FEWEST_TO_LEAD
    return has_groups and is_large and not wording.lack_of_exceptions(figures)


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
    overall = _from_to(before["accuracy"], after["accuracy"])
    average = _from_to(before["mean_group"], after["mean_group"])
    basis = f"On {on}, its share of right answers went {overall}"
    basis += "." if average == overall else f", and in the average {cell} {average}."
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
    else:
        basis += _across_classes(figures)
        if outcome == "unknown":
            basis += f" The change in the average {cell} could be chance."
    is_excused = outcome == "worse" and _fell_only_as_expected(changes)
    if lack and (outcome == "no better" or is_excused):
        return Conclusion("unknown", _UNKNOWN, basis, answers)
    return Conclusion(outcome, title, basis, answers)


def _from_to(before: float, after: float) -> str:
    return f"from {before:.0%} to {after:.0%}"


def _across_classes(figures: Figures) -> str:
    """Of the groups that several classes have, those that gained most and least, each taken whole.

    Among many classes, no one class's part of a group has enough images to show this.
    """
    pairs_of = defaultdict(list)
    for old, new in zip(figures["before"]["groups"], figures["after"]["groups"], strict=True):
        if old["group"]:
            pairs_of[old["group"]].append((old, new))
    wholes = []
    for group, pairs in pairs_of.items():
        images = sum(old["n"] for old, _ in pairs)
        before = sum(old["n"] * old["accuracy"] for old, _ in pairs) / images
        after = sum(new["n"] * new["accuracy"] for _, new in pairs) / images
        if len(pairs) > _LISTED and images >= SMALLEST_CELL:
            wholes.append(Change(group, images, before, after))
    if len(wholes) < 2:
        return ""
    least, *_, most = sorted(wholes, key=lambda whole: whole.after - whole.before)
    return (
        f" Over all classes, “{most.name}” went {_from_to(most.before, most.after)}, "
        f"and “{least.name}” {_from_to(least.before, least.after)}."
    )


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


def _fell_only_as_expected(changes: list[Change]) -> bool:
    """Whether the groups in which the shortcut gave no help kept their accuracy."""
    others = [one for one in changes if not one.is_expected and one.images >= SMALLEST_CELL]
    if not others or not any(one.is_expected for one in changes):
        return False
    some_fell = any(one.is_clear and one.after < one.before for one in others)
    return not some_fell and fmean(one.before - one.after for one in others) < WORTHWHILE_GAIN


def _changes(figures: Figures) -> list[Change]:
    """The clear ones first, then those with the most images changed."""
    cells = figures["before"]["groups"]
    normal = NormalDist()
    judged = sum(cell["judged"] for cell in cells)
    widening = normal.inv_cdf(_TAIL / judged) / normal.inv_cdf(_TAIL)  # Bonferroni
    confined = wording.confined_cells(figures)
    changes = set()  # a class that is judged whole may be listed twice
    stages = (cells, figures["after"]["groups"], figures["gains"]["groups"])
    for old, new, gain in zip(*stages, strict=True):
        reach = max(gain["value"] - gain["low"], gain["high"] - gain["value"])
        is_clear = old["judged"] and abs(gain["value"]) > widening * reach
        is_expected = old in confined and gain["value"] < 0
        accuracies = (old["accuracy"], new["accuracy"])
        changes.add(Change(group_name(old), old["n"], *accuracies, is_clear, is_expected))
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
        "unknown": "Unknown: these images cannot settle it",
    }[figures["marks_helped"]]
