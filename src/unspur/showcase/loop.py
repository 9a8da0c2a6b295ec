"""Find, mark, fix and evaluate on the demo's data, through the calls that a user makes."""

import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from unspur.api import Run, find
from unspur.files import StrPath
from unspur.metrics import Scores
from unspur.showcase import leaves

_SHOWN = 5
# The simulated user knows a ruler when the findings name one.
_RULER = "ruler|measuring tape"


@dataclass(frozen=True, repr=False)
class Demo:
    """What the demo found and measured. Printing it tells the story.

    ``rank`` is the place of the ``marked`` concept among its class's findings, or None if they
    missed it. ``zero_shot`` and ``no_marks`` are the controls for ``after``.
    """

    out: Path
    run: Run
    marked: str
    rank: int | None
    before: Scores
    zero_shot: Scores
    no_marks: Scores
    after: Scores

    def __repr__(self) -> str:
        infected = leaves.CLASSES[1]
        findings = self.run.findings
        top = findings[findings["class"] == infected].head(_SHOWN)
        listed = [
            f"  {row.rank}. {row.concept}{'  (flagged)' if row.flagged else ''}"
            for row in top.itertuples()
        ]
        missed = "" if self.rank else ", which the findings missed"
        story = (
            "A small network was trained to tell infected leaves from healthy ones. In training, "
            f"{1 - leaves.EXCEPTIONS:.0%} of the infected leaves lay beside a ruler, and "
            f"{leaves.EXCEPTIONS:.0%} of the healthy ones. unspur was not told."
        )
        return "\n".join(
            [
                textwrap.fill(story, 88),
                f"\nfind: what goes with {infected}",
                *listed,
                f"\nmark: {self.marked!r} must not matter{missed}",
                f"\nfix, then evaluate: percent right on {self.before.n} new pictures\n",
                self.table.mul(100).to_string(float_format="{:.1f}".format, col_space=10),
                f"\nThe report:    {self.out / 'run' / 'report.html'}",
                f"Try it by eye: unspur review {shlex.quote(str(self.out / 'run'))}",
            ]
        )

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


def demo(
    out: StrPath = "unspur-demo", *, train_size: int = 240, test_size: int = 160, seed: int = 0
) -> Demo:
    """Plant a shortcut, train a network that falls for it, then find it and repair the network.

    ``out`` is left with ``train/``, ``test/``, ``test.csv``, ``predictions.csv`` and ``run/``. It
    must be new, empty, or an earlier demo's.
    """
    out = Path(out).expanduser()
    leaves.write(out, train_size=train_size, test_size=test_size, seed=seed)
    predictions = out / "predictions.csv"
    run = find(out / "train", out / "run", predictions=predictions)

    def fixed(method: str) -> tuple[Scores, Scores]:
        run.fix(method, seed=seed)
        evaluation = run.evaluate(out / "test.csv", predictions=predictions)
        assert evaluation.after is not None
        return evaluation.before, evaluation.after

    before, zero_shot = fixed("zero-shot")
    _, no_marks = fixed("auto")

    infected, findings = leaves.CLASSES[1], run.findings
    rulers = findings[(findings["class"] == infected) & findings["concept"].str.contains(_RULER)]
    marked, rank = next(zip(rulers["concept"], rulers["rank"], strict=True), ("ruler", None))
    run.mark(marked, class_name=infected, reason="A ruler is not a disease (simulated user).")
    _, after = fixed("auto")
    return Demo(out, run, marked, rank, before, zero_shot, no_marks, after)
