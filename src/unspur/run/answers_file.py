"""A person's yes and no about single images, by content hash: no pixels, and no file names."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from unspur.run.folder import ANSWERS, read_entries, write_json
from unspur.run.marks_file import lock

_EXAMPLE = '{"concept": "ruler", "yes": [hashes], "no": [hashes]}'


@dataclass(frozen=True)
class Answers:
    """What has been said of one concept."""

    concept: str
    shows: Mapping[str, bool] = field(default_factory=dict)
    """From an image's content hash to whether it shows the concept."""
    name_only: bool = False
    """The answers alone define the concept; its name is not read as a phrase."""
    unsure: frozenset[str] = frozenset()
    """Images that could not be judged. They are not learned from, and not asked about again."""

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"concept": self.concept}
        if self.name_only:
            entry["name_only"] = True
        entry["yes"] = sorted(key for key, shows in self.shows.items() if shows)
        entry["no"] = sorted(key for key, shows in self.shows.items() if not shows)
        if self.unsure:
            entry["unsure"] = sorted(self.unsure)
        return entry

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        shows = dict.fromkeys(entry["no"], False) | dict.fromkeys(entry["yes"], True)
        unsure = frozenset(entry.get("unsure", ()))
        return cls(entry["concept"], shows, bool(entry.get("name_only")), unsure)


def read(run: Path) -> dict[str, Answers]:
    """By the concept's name in lower case."""
    return dict(read_entries(run / ANSWERS, _parse, _EXAMPLE))


@contextmanager
def editing(run: Path) -> Iterator[dict[str, Answers]]:
    """Yield the answers to change in place. Two writers never lose each other's changes."""
    with lock(run):
        answers = read(run)
        yield answers
        in_order = [answers[name] for name in sorted(answers)]
        write_json(run / ANSWERS, [one.to_json() for one in in_order if one.shows or one.unsure])


@lru_cache(maxsize=4)
def _parse(text: bytes) -> tuple[tuple[str, Answers], ...]:
    """Cached, since looking up any concept by name reads the answers."""
    entries = map(Answers.from_json, json.loads(text))
    return tuple((one.concept.casefold(), one) for one in entries)
