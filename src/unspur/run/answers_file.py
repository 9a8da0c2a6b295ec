"""A person's yes and no about single images, by content hash: no pixels, and no file names."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from unspur.errors import InputError
from unspur.run.folder import ANSWERS, write_json
from unspur.run.marks_file import lock


@dataclass(frozen=True)
class Answers:
    """What has been said of one concept."""

    concept: str
    shows: Mapping[str, bool] = field(default_factory=dict)
    """From an image's content hash to whether it shows the concept."""
    name_only: bool = False
    """The answers alone define the concept; its name is not read as a phrase."""


def read(run: Path) -> dict[str, Answers]:
    """By the concept's name in lower case."""
    file = run / ANSWERS
    if not file.exists():
        return {}
    try:
        return dict(_parse(file.read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} cannot be read ({error!r}). Correct it: it is a JSON list of entries like "
            '{"concept": "ruler", "yes": [hashes], "no": [hashes]}.'
        ) from error


@contextmanager
def editing(run: Path) -> Iterator[dict[str, Answers]]:
    """Yield the answers to change in place. Two writers never lose each other's changes."""
    with lock(run):
        answers = read(run)
        yield answers
        entries = [
            {
                "concept": one.concept,
                **({"name_only": True} if one.name_only else {}),
                "yes": sorted(key for key, shows in one.shows.items() if shows),
                "no": sorted(key for key, shows in one.shows.items() if not shows),
            }
            for _, one in sorted(answers.items())
            if one.shows
        ]
        write_json(run / ANSWERS, entries)


@lru_cache(maxsize=4)
def _parse(text: bytes) -> dict[str, Answers]:
    """Cached, since looking up any concept by name reads the answers."""
    return {
        entry["concept"].casefold(): Answers(
            entry["concept"],
            dict.fromkeys(entry["no"], False) | dict.fromkeys(entry["yes"], True),
            bool(entry.get("name_only")),
        )
        for entry in json.loads(text)
    }
