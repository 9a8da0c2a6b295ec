"""A person's yes or no for some training images: a table of ``path`` and ``shows``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unspur.data.join import join_paths
from unspur.data.names import fold_name, is_blank
from unspur.data.tables import as_text, open_table
from unspur.errors import InputError, some

Answer = bool | Literal["unsure"] | None
"""None withdraws an earlier answer."""

_WORDS: dict[str, Answer] = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0"), False),
    **dict.fromkeys(("unsure", "not sure", "?", "-", "skip"), "unsure"),
}


def read_answers(
    source: Any, paths: Sequence[str], files: Sequence[str], root: Path
) -> dict[int, Answer]:
    """The answer for each row of the training data that has one. A blank cell is no answer.

    ``source`` is a table, or a mapping from a path to True, False, ``"unsure"`` or None.
    ``paths`` are the training rows' as their table spells them, and ``files`` where they are.
    """
    if isinstance(source, Mapping):
        title = "The answers"
        folder = Path.cwd()
        cells = [
            (str(path), None if said is None else as_text(said)) for path, said in source.items()
        ]
    else:
        table = open_table(source, ("path", "shows"))
        title = table.title
        folder = table.folder
        cells = [(path, said) for path, said in table.pairs("path", "shows") if not is_blank(said)]
        if not cells:
            raise InputError(f"{title} has no answers. Write yes or no in the column 'shows'.")
    if odd := [said for _, said in cells if said is not None and _word(said) not in _WORDS]:
        raise InputError(
            f"{title} has the answer {some(odd, 3)}. Write yes, no or unsure, or leave it blank."
        )

    answers: dict[int, Answer] = {}
    rows = _rows([path for path, _ in cells], folder, paths, files, root, title)
    for row, (path, said) in zip(rows, cells, strict=True):
        shows = None if said is None else _WORDS[_word(said)]
        if answers.setdefault(row, shows) != shows:
            both = "two things" if "unsure" in (shows, answers[row]) else "both yes and no"
            raise InputError(f"{title} says {both} for {path!r}. Keep one.")
    return answers


def _word(cell: str) -> str:
    return fold_name(cell).rstrip(".!")


def _rows(
    named: list[str],
    folder: Path,
    paths: Sequence[str],
    files: Sequence[str],
    root: Path,
    title: str,
) -> list[int]:
    spelled = {path: row for row, path in enumerate(paths)}
    found = {name: spelled[name] for name in named if name in spelled}
    if others := list(dict.fromkeys(name for name in named if name not in found)):
        matches, repeats = join_paths(files, root, others, folder)
        found |= {others[matches[row]]: int(row) for row in np.flatnonzero(matches >= 0)}
        found |= {others[earlier]: found[others[later]] for later, earlier in repeats}
    if unknown := [name for name in named if name not in found]:
        raise InputError(
            f"{title} names {len(unknown)} images that are not in training: {some(unknown, 3)}. "
            "Spell the paths as `unspur teach` prints them."
        )
    return [found[name] for name in named]
