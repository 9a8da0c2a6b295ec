"""The titles that people have given to concepts. A concept keeps its id."""

import json
from functools import lru_cache
from pathlib import Path

from unspur.run.folder import NAMES, read_entries, write_json
from unspur.run.marks_file import lock

_EXAMPLE = '{"concept": "pattern:1", "name": "photo credit"}'


def read(run: Path) -> dict[str, str]:
    """By the concept's id."""
    return dict(read_entries(run / NAMES, _parse, _EXAMPLE))


def write(run: Path, concept: str, name: str) -> None:
    """An empty ``name`` takes the concept's own title back."""
    with lock(run):
        names = {old: title for old, title in read(run).items() if old.lower() != concept.lower()}
        if name:
            names[concept] = name
        write_json(run / NAMES, [{"concept": one, "name": names[one]} for one in sorted(names)])


@lru_cache(maxsize=4)
def _parse(text: bytes) -> tuple[tuple[str, str], ...]:
    return tuple((entry["concept"].strip(), entry["name"].strip()) for entry in json.loads(text))
