"""Words for classes whose own names, such as ``0`` or ``n01440764``, say nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from unspur.data.names import as_words, check_phrase, fold_name
from unspur.data.tables import as_text, open_table
from unspur.errors import InputError, some
from unspur.files import StrPath


def read_class_names(
    source: Mapping[Any, str] | Sequence[str] | StrPath | None, classes: Sequence[str]
) -> dict[str, str | None]:
    """The words for each class: those given in ``source``, else `as_words` of its own name.

    ``source`` is a mapping, ``CLASS=WORDS`` strings, or a table with ``class`` and ``name``
    columns. A table may list more classes than the data has.
    """
    items = [source] if isinstance(source, str | os.PathLike) else source or ()
    given: dict[str, str] = {}
    if isinstance(items, Mapping):
        given = {as_text(name): words for name, words in items.items()}
    else:
        for item in items:
            name, equals, words = os.fspath(item).rpartition("=")
            if equals and not os.path.isfile(item):  # noqa: PTH113 (Path raises on a long name)
                given[name.strip()] = words
            else:
                given |= _from_table(item, classes)
    if unknown := sorted(set(given) - set(classes)):
        raise InputError(f"There is no class {some(unknown)}. The classes are {some(classes)}.")
    return {
        name: check_phrase(given[name].replace("_", " ")) if name in given else as_words(name)
        for name in classes
    }


def _from_table(file: StrPath, classes: Sequence[str]) -> dict[str, str]:
    table = open_table(file, ("class", "name"))
    class_at, name_at = table.find("class"), table.find("name")
    if class_at is None or name_at is None:
        raise InputError(
            f"{table.title} needs the columns 'class' and 'name'. It has {some(table.names, 20)}."
        )
    listed: dict[str, str] = {}
    for batch in table.batches():
        listed.update(zip(table.text(batch[class_at]), table.text(batch[name_at]), strict=True))
    folded = {fold_name(name): words for name, words in listed.items()}
    found = {name: listed.get(name, folded.get(fold_name(name))) for name in classes}
    given = {name: words for name, words in found.items() if words}
    if not given:
        raise InputError(f"{table.title} names none of the classes {some(classes)}. Add them.")
    return given
