"""What ``check`` found of other versions of the model. No ``fix`` or ``find`` removes an entry."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from unspur.run.folder import CHECKS, read_entries, write_json
from unspur.run.marks_file import lock

_EXAMPLE = '{"date": "2025-01-31", "model": "week-5", "data": "test.csv", ...}'


@dataclass(frozen=True)
class CheckedVersion:
    """One check, in words, so that it can be read after its marks and its fix are gone."""

    date: str
    model: str
    data: str
    compared_with: str
    failures: list[str]
    """Empty if it passed."""
    unused: list[str]
    """The marked concepts that it was shown not to use."""
    untested: list[str]


def read(run: Path) -> list[CheckedVersion]:
    """Oldest first."""
    return read_entries(run / CHECKS, _parse, _EXAMPLE)


def add(run: Path, new: CheckedVersion) -> None:
    """The same result on the same day is kept once."""
    with lock(run):
        others = [entry for entry in read(run) if entry != new]
        write_json(run / CHECKS, [asdict(entry) for entry in [*others, new]])


def _parse(text: bytes) -> tuple[CheckedVersion, ...]:
    return tuple(CheckedVersion(**entry) for entry in json.loads(text))
