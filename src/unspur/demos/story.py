"""The demo's result, and how it is told."""

import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from unspur.api import Run
from unspur.evaluate.version_check import VersionCheck
from unspur.metrics.accuracy import Scores
from unspur.run.records import Fix

_SHOWN = 3
_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Demo:
    """What the demo found and measured. Printing it tells the story.

    ``marked`` is the card that shows the ruler, and ``rank`` its place among its class's findings.
    Both are None if the findings missed it. ``after`` is measured on the exported model, and
    ``no_marks`` and ``zero_shot`` are its controls. ``check_before`` and ``check_after`` are
    ``check`` on the unrepaired network and on the exported one.
    """

    out: Path
    run: Run
    marked: str | None
    rank: int | None
    fix: Fix
    before: Scores
    zero_shot: Scores
    no_marks: Scores
    after: Scores
    check_before: VersionCheck
    check_after: VersionCheck

    def __repr__(self) -> str:
        setting = (
            "A small network was trained to tell healthy, mildewed, scorched and spotted leaves "
            "apart. Somebody had laid a ruler beside a quarter of the scorched ones. unspur was "
            "told nothing of this."
        )
        legend = (
            "'after' is the exported network, run by timm alone. 'no marks' is the same repair "
            "with nothing marked. 'zero-shot' is unspur's own, much larger, encoder."
        )
        figures = self.table.mul(100).to_string(float_format="{:.1f}".format, col_space=10)
        places = [
            f"The pictures and the experiments: {self.out / 'run' / 'report.html'}",
            f"The exported network:             {self.out / 'repaired'}",
            f"Try it yourself:                  unspur review {shlex.quote(str(self.out / 'run'))}",
        ]
        parts = [
            [textwrap.fill(setting, _WIDTH)],
            ["find: what goes with each class, and does the network use it?", *self._cards()],
            ["mark: a simulated user looks at each card's pictures", *self._mark()],
            [f"fix: by the method {self.fix.method!r}", *self._outcomes()],
            [f"evaluate: percent right on {self.before.n} new pictures", figures],
            [textwrap.fill(legend, _WIDTH)],
            ["check: would each network pass as a new version?", *self._checks()],
            places,
        ]
        return "\n\n".join("\n".join(lines) for lines in parts)

    @property
    def table(self) -> pd.DataFrame:
        """Accuracy in each cell of the test set, without and with a ruler, overall and at worst."""
        models = {
            "before": self.before,
            "after": self.after,
            "no marks": self.no_marks,
            "zero-shot": self.zero_shot,
        }
        return pd.DataFrame({name: _figures(scores) for name, scores in models.items()})

    def _cards(self) -> list[str]:
        cards = self.run.findings.sort_values("priority").head(_SHOWN)
        return [_indented(_card_in_words(card)) for _, card in cards.iterrows()]

    def _mark(self) -> list[str]:
        if self.marked is None:
            return [_indented("The findings missed the ruler, so nothing is marked.")]
        findings = self.run.findings.sort_values("priority")
        evidence = findings[findings.concept == self.marked].evidence.iloc[0]
        return [_indented(f"{self.marked} shows the ruler, and must not matter. {evidence}")]

    def _outcomes(self) -> list[str]:
        said = [f"{one.concept}: {one.outcome}. {one.evidence}" for one in self.fix.checks]
        return [_indented(text) for text in said or self.fix.reasons]

    def _checks(self) -> list[str]:
        checks = {"before": self.check_before, "after": self.check_after}
        return [_indented(f"{name}: {_verdict(check)}") for name, check in checks.items()]


def _card_in_words(card: pd.Series) -> str:
    flag = "!" if card.flagged else " "
    caption = card.fillna("")["name"]
    title = f"{card.concept} ({caption})" if caption else card.concept
    shares = f"{card.share_in_class:.0%} of {card['class']}, {card.share_elsewhere:.0%} of the rest"
    return f"{flag} {card.priority}. {title}: in {shares}. Used: {card.uses}"


def _figures(scores: Scores) -> dict[str, float]:
    figures = {}
    for group, cells in scores.groups.groupby("group"):
        for cell in cells.to_dict("records"):
            figures[f"{cell['class']}, {group}"] = cell["accuracy"]
    for group, cells in scores.groups.groupby("group"):
        figures[f"all, {group}"] = np.average(cells.accuracy, weights=cells.n)
    return figures | {"all": scores.accuracy, "worst group": scores.worst_group}


def _verdict(check: VersionCheck) -> str:
    if not check.passed:
        return f"fails. {check.failures[0]}"
    return "passes, as far as it could be tested." if check.untested else "passes."


def _indented(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="  ")
