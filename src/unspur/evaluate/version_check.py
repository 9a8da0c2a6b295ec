"""The result of ``check``, as JSON, a table and text."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from unspur.evaluate.regressions import GroupResult

_GROUPS_SHOWN = 10
_USES = {"yes": "used", "no": "not used", "unknown": "unknown"}


@dataclass(frozen=True)
class ConceptResult:
    """A marked concept's `Verdict` on the new model."""

    concept: str
    title: str
    uses: str
    evidence: str
    effect: float | None = None


@dataclass(frozen=True, repr=False)
class VersionCheck:
    """Another version of the model, against a run's marks and beside its current model."""

    model: str
    data: str
    compared_with: str
    concepts: list[ConceptResult]
    groups: list[GroupResult]
    groups_from: str
    """As `Evaluation.groups_from`."""
    untested: list[str]
    """What neither passed nor failed, and why."""
    notes: list[str]

    @property
    def failures(self) -> list[str]:
        """In sentences."""
        used = [
            f"It uses {one.title}. {one.evidence}" for one in self.concepts if one.uses == "yes"
        ]
        worse = [
            f"It is worse on {one.name}: {one.new:.0%} right, against {one.current:.0%}."
            for one in self.groups
            if one.result == "worse"
        ]
        return used + worse

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        figures = asdict(self)
        figures["groups"] = [{"class": one.pop("class_name"), **one} for one in figures["groups"]]
        return {"passed": self.passed, "failures": self.failures, **figures}

    def __repr__(self) -> str:
        lines = [f"Not tested, or not settled: {why}" for why in self.untested]
        if len(self.groups) > _GROUPS_SHOWN:
            lines.append(f"--json lists {len(self.groups) - _GROUPS_SHOWN:,} more groups.")
        lines += self.notes
        lines += [f"{one.title}: {one.evidence}" for one in self.concepts if one.uses == "yes"]
        lines.append(self._conclusion())
        about = f"Checked {self.model} on {self.data}, beside {self.compared_with}."
        said = "\n".join(textwrap.fill(line, 100) for line in lines)
        return f"{textwrap.fill(about, 100)}\n\n{self._table().to_string()}\n\n{said}"

    def _table(self) -> pd.DataFrame:
        """Each concept, the mean group, and the groups that fail or that lose the most."""
        mean, *others = self.groups
        others.sort(key=lambda one: (one.result != "worse", one.gain.high))
        rows = [(one.title, "", "", "", _USES[one.uses]) for one in self.concepts]
        for one in [mean, *others][:_GROUPS_SHOWN]:
            rows.append(
                (one.name, f"{one.n:,}", f"{one.current:.1%}", f"{one.new:.1%}", one.result)
            )
        columns = ["name", "images", "current", "new", "result"]
        return pd.DataFrame(rows, columns=columns).set_index("name").rename_axis(None)

    def _conclusion(self) -> str:
        if self.passed:
            return "Passed, as far as it could be tested." if self.untested else "Passed."
        reasons = []
        if any(one.uses == "yes" for one in self.concepts):
            reasons.append("uses a marked concept")
        if any(one.result == "worse" for one in self.groups):
            reasons.append("is clearly worse on a group")
        return f"Failed: the new model {' and '.join(reasons)}."
