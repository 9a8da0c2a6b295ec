"""What people have said about concepts: a small JSON file that a team can diff and commit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from unspur.run.folder import MARKS, MARKS_LOCK, read_entries, write_json

COLUMN_PREFIX = "column:"
"""How the name of a mark on a metadata column begins."""

_FIELDS = {"concept", "class", "verdict", "reason", "examples"}
_IS_ACCEPTED = {"fine": True, "shortcut": False}
_EXAMPLE = '{"concept": "ruler", "class": null, "verdict": "shortcut"}'


@dataclass(frozen=True)
class Mark:
    """``concept`` must not matter to ``class_name`` (None: to any class), or is ``accepted``."""

    concept: str
    class_name: str | None = None
    accepted: bool = False
    reason: str = field(default="", compare=False)
    examples: tuple[str, ...] = ()
    """Images that define the concept, relative to the run."""

    @property
    def verdict(self) -> str:
        return "fine" if self.accepted else "shortcut"

    def to_json(self) -> dict[str, Any]:
        entry = {"concept": self.concept, "class": self.class_name, "verdict": self.verdict}
        extras = {"reason": self.reason, "examples": list(self.examples)}
        return entry | {name: value for name, value in extras.items() if value}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Mark":
        if stray := entry.keys() - _FIELDS:  # a misspelt "class" would widen the mark unnoticed
            raise KeyError(min(stray))
        class_name = entry.get("class")
        return cls(
            concept=entry["concept"].strip(),
            class_name=None if class_name is None else str(class_name),
            accepted=_IS_ACCEPTED[entry.get("verdict", "shortcut")],
            reason=entry.get("reason", ""),
            examples=tuple(entry.get("examples", ())),
        )


def read(run: Path) -> list[Mark]:
    return read_entries(run / MARKS, _parse, _EXAMPLE)


def lock(run: Path) -> FileLock:
    return FileLock(run / MARKS_LOCK)


@contextmanager
def editing(run: Path) -> Iterator[list[Mark]]:
    """Yield the marks to change in place. Two writers never lose each other's changes."""
    with lock(run):
        marks = read(run)
        yield marks
        write_json(run / MARKS, [mark.to_json() for mark in marks])


@lru_cache(maxsize=4)
def _parse(text: bytes) -> tuple[Mark, ...]:
    """Cached, since looking up any concept by name reads the marks."""
    return tuple(Mark.from_json(entry) for entry in json.loads(text))
