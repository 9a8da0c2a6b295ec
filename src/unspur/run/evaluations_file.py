"""The evaluations of a run's fixes, each as `Evaluation.to_dict` gave it.

The file holds the last one, with the ``fix`` and the training ``rows`` that it was made for. Others
of that fix are under ``earlier``, and those of other fixes under ``other_fixes``.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from unspur.errors import InputError
from unspur.run.folder import write_json

_FILE = "evaluation.json"
_LOCK = ".evaluation.lock"


class Entry(NamedTuple):
    fix: str | None
    """The version of the fix."""
    rows: str | None
    """`Summary.stamp`; None if it was not recorded."""
    figures: dict[str, Any]

    @property
    def name(self) -> str:
        return self.figures["name"]

    def is_for(self, fix: str | None, rows: str | None) -> bool:
        return self.fix == fix and self.rows in (rows, None)


def read(run: Path) -> list[Entry]:
    """Oldest first, within each fix."""
    file = run / _FILE
    if not file.exists():
        return []
    try:
        last = json.loads(file.read_bytes())
        fix = last.pop("fix")
        rows = last.pop("rows", None)
        others = [Entry(**entry) for entry in last.pop("other_fixes", [])]
        of_this_fix = [*last.pop("earlier", []), {"name": "unnamed data"} | last]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is damaged. Delete it.") from error
    return others + [Entry(fix, rows, figures) for figures in of_this_fix]


def add(run: Path, new: Entry, restorable_fixes: Collection[str | None]) -> None:
    """Keep ``new`` in place of any of its name, but for those of another fix that may come back."""
    with FileLock(run / _LOCK):

        def stays(entry: Entry) -> bool:
            may_come_back = entry.fix in restorable_fixes and not entry.is_for(new.fix, new.rows)
            return entry.name != new.name or may_come_back

        _write(run, [*filter(stays, read(run)), new])


def remove(run: Path, name: str) -> None:
    """Drop every evaluation of that name."""
    with FileLock(run / _LOCK):
        if kept := [entry for entry in read(run) if entry.name != name]:
            _write(run, kept)
        else:
            (run / _FILE).unlink(missing_ok=True)


def _write(run: Path, entries: list[Entry]) -> None:
    *rest, last = entries
    earlier = [entry.figures for entry in rest if entry.is_for(last.fix, last.rows)]
    others = [entry._asdict() for entry in rest if not entry.is_for(last.fix, last.rows)]
    about = {"fix": last.fix, "rows": last.rows, "earlier": earlier, "other_fixes": others}
    write_json(run / _FILE, last.figures | about)


def version(run: Path) -> int | None:
    """Changes whenever an evaluation is added."""
    file = run / _FILE
    return file.stat().st_mtime_ns if file.exists() else None
