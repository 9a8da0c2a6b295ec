"""The demo's result, and how it is told."""

import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from unspur.api import Run
from unspur.demos import leaves
from unspur.metrics.accuracy import Scores
from unspur.run.records import Fix

_SHOWN = 4
_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Demo:
    """What the demo found and measured. Printing it tells the story.

    ``marked`` is the card that shows the symbol, and ``rank`` its place among its class's findings.
    Both are None if the findings missed it. ``after`` is measured on the exported model, and
    ``no_marks`` and ``zero_shot`` are its controls.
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

    def __repr__(self) -> str:
        setting = (
            "A small network was trained to tell infected leaves from healthy ones. Somebody had "
            f"inked a made-up symbol beside {1 - leaves.SYMBOL_EXCEPTIONS:.0%} of the infected "
            f"leaves, and laid a ruler beside {1 - leaves.RULER_EXCEPTIONS:.0%}. Few healthy "
            "leaves have either. unspur was told nothing of this."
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
            ["find: what goes with infection, and does the network use it?", *self._cards()],
            ["mark: a simulated user looks at each card's pictures", *self._mark()],
            [f"fix: by the method {self.fix.method!r}", *self._checks()],
            [f"evaluate: percent right on {self.before.n} new pictures", figures],
            [textwrap.fill(legend, _WIDTH)],
            places,
        ]
        return "\n\n".join("\n".join(lines) for lines in parts)

    @property
    def table(self) -> pd.DataFrame:
        """Accuracy in each cell of the test set, overall and at worst, for each model."""
        models = {
            "before": self.before,
            "after": self.after,
            "no marks": self.no_marks,
            "zero-shot": self.zero_shot,
        }
        cells = self.before.groups["class"] + ", " + self.before.groups["group"]
        return pd.DataFrame(
            {
                name: [*s.groups["accuracy"], s.accuracy, s.worst_group]
                for name, s in models.items()
            },
            index=[*cells, "all", "worst group"],
        )

    @property
    def _findings(self) -> pd.DataFrame:
        findings = self.run.findings
        return findings[findings["class"] == leaves.INFECTED]

    def _cards(self) -> list[str]:
        listed = self._findings.head(max(_SHOWN, self.rank or 0))
        return [
            f"  {row.rank}. {row.concept:<20} in {row.share_in_class:.0%} of them and "
            f"{row.share_elsewhere:3.0%} of the others. Used: {row.uses}"
            for row in listed.itertuples()
        ]

    def _mark(self) -> list[str]:
        if self.marked is None:
            return [_indented("The findings missed the symbol, so nothing is marked.")]
        evidence = self._findings.set_index("concept").evidence[self.marked]
        return [_indented(f"{self.marked} shows the symbol, and must not matter. {evidence}")]

    def _checks(self) -> list[str]:
        said = [f"{one.concept}: {one.outcome}. {one.evidence}" for one in self.fix.checks]
        return [_indented(text) for text in said or self.fix.reasons]


def _indented(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="  ")
