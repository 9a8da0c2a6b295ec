"""Words for classes whose own names, such as ``0`` or ``n01440764``, say nothing."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unspur.data.names import as_words, check_phrase, fold_name, rest_class
from unspur.data.tables import as_text, open_table
from unspur.errors import InputError, some
from unspur.files import StrPath

Source = Mapping[Any, str] | Sequence[str] | StrPath | None


def read_class_names(
    source: Source, classes: Sequence[str], target: str | None = None
) -> dict[str, str | None]:
    """The words for each class: those given in ``source``, else `as_words` of its own name.

    ``source`` is a mapping, ``CLASS=WORDS`` strings, or a table with ``class`` and ``name``
    columns. A table may list more classes than the data has.
    """
    given, listed = _given(source)
    for title, table in listed.items():
        folded = {fold_name(name): words for name, words in table.items()}
        found = {name: table.get(name, folded.get(fold_name(name))) for name in classes}
        if not any(found.values()):
            raise InputError(f"{title} names none of the classes {some(classes)}. Add them.")
        given = {name: words for name, words in found.items() if words} | given
    if target:  # to a text encoder, "not a dog" is much like "a dog"
        given.setdefault(rest_class(target), "something else")
    if unknown := sorted(set(given) - set(classes)):
        raise InputError(f"There is no class {some(unknown)}. The classes are {some(classes)}.")
    return {
        name: check_phrase(given[name].replace("_", " ")) if name in given else as_words(name)
        for name in classes
    }


def named_classes(source: Source) -> list[str]:
    """The classes that ``source`` gives words for."""
    given, listed = _given(source)
    return [*given, *(name for table in listed.values() for name in table)]


def _given(source: Source) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """The words that were typed for each class, and those of each table."""
    if isinstance(source, Mapping):
        return {as_text(name): words for name, words in source.items()}, {}
    if isinstance(source, str | os.PathLike):
        source = [os.fspath(source)]
    typed = {}
    tables = {}
    for item in source or ():
        name, equals, words = os.fspath(item).rpartition("=")
        if equals and not os.path.isfile(item):  # noqa: PTH113 (Path raises on a long name)
            typed[name.strip()] = words
        else:
            table = open_table(item, ("class", "name"))
            tables[os.fspath(item)] = dict(table.pairs("class", "name"))
    return typed, tables


def read_class_order(given: StrPath | Sequence[Any]) -> list[str]:
    """A model's classes from a list, from ``a,b,c``, or from a file with a name on each line."""
    if not isinstance(given, str | os.PathLike):
        return [as_text(name) for name in given]
    text = os.fspath(given)
    if os.path.isfile(text):  # noqa: PTH113 (Path raises on a long name)
        names = Path(text).read_text(encoding="utf-8-sig").splitlines()
    else:
        names = text.split(",")
    return [name.strip() for name in names if name.strip()]
