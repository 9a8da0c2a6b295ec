"""What people have said about concepts: a small JSON file that a team can diff and commit."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from unspur.errors import InputError
from unspur.run.folder import MARKS, MARKS_LOCK, write_json

_FIELDS = {"concept", "class", "verdict", "reason", "examples"}


@dataclass(frozen=True)
class Mark:
    """``concept`` must not matter to ``class_name`` (None: to any class), or is ``accepted``."""

    concept: str
    class_name: str | None = None
    accepted: bool = False
    reason: str = field(default="", compare=False)
    examples: tuple[str, ...] = ()
    """Images that define the concept, relative to the run."""

    def names(self, concept: str) -> bool:
        """Whether this is about ``concept``. A column's mark is about each of its values."""
        mine, other = self.concept.casefold(), concept.casefold()
        return mine == other or (mine.startswith("column:") and other.startswith(f"{mine}="))

    def covers(self, concept: str, class_name: str) -> bool:
        return self.names(concept) and self.class_name in (None, class_name)

    def to_json(self) -> dict[str, Any]:
        verdict = "fine" if self.accepted else "shortcut"
        entry = {"concept": self.concept, "class": self.class_name, "verdict": verdict}
        extras = {"reason": self.reason, "examples": list(self.examples)}
        return entry | {name: value for name, value in extras.items() if value}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Mark":
        if stray := entry.keys() - _FIELDS:  # a misspelt "class" would widen the mark unnoticed
            raise KeyError(min(stray))
        class_name = entry.get("class")
        return cls(
            entry["concept"].strip(),
            None if class_name is None else str(class_name),
            {"fine": True, "shortcut": False}[entry.get("verdict", "shortcut")],
            entry.get("reason", ""),
            tuple(entry.get("examples", ())),
        )


def read(run: Path) -> list[Mark]:
    file = run / MARKS
    if not file.exists():
        return []
    try:
        return [Mark.from_json(entry) for entry in json.loads(file.read_bytes())]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} cannot be read ({error!r}). Correct it: it is a JSON list of entries like "
            '{"concept": "ruler", "class": null, "verdict": "shortcut"}.'
        ) from error


@contextmanager
def editing(run: Path) -> Iterator[list[Mark]]:
    """Yield the marks to change in place. Two writers never lose each other's changes."""
    with FileLock(run / MARKS_LOCK):
        marks = read(run)
        yield marks
        write_json(run / MARKS, [mark.to_json() for mark in marks])


def verdict(marks: Sequence[Mark], concept: str, class_name: str) -> Mark | None:
    """The narrowest mark that applies: one class before all, then one value before its column."""
    found = [mark for mark in marks if mark.covers(concept, class_name)]
    return max(found, key=lambda m: (m.class_name is not None, len(m.concept)), default=None)


def in_force(marks: Sequence[Mark], *, overlapping: bool = False) -> list[Mark]:
    """The marks that shape a repair, in a fixed order: shortcuts, and the exceptions to them.

    ``overlapping`` says that marks with different names may reach the same thing, as they do in a
    bottleneck. Then anything accepted may be an exception.
    """
    shortcuts = [mark for mark in marks if not mark.accepted]

    def is_exception(fine: Mark, to: Mark) -> bool:
        same_class = to.class_name in (None, fine.class_name)
        return overlapping or (same_class and (to.names(fine.concept) or fine.names(to.concept)))

    fine = [m for m in marks if m.accepted and any(is_exception(m, to) for to in shortcuts)]
    return sorted(shortcuts + fine, key=lambda mark: (mark.concept, mark.class_name or ""))
