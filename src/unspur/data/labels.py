"""A table's labels, however they are laid out: one column, one-hot, or several to an image."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from unspur.data.names import (
    flag_of,
    fold_name,
    is_blank,
    natural_order,
    rest_class,
    target_classes,
)
from unspur.data.reading import Reading
from unspur.errors import InputError, some
from unspur.progress import log

if TYPE_CHECKING:
    import pandas as pd

LABEL_COLUMNS = ("label", "labels", "choice")  # the last is Label Studio's

# Likely to hold the labels, but tables often have several of them: the user chooses.
_LIKELY_COLUMN = re.compile(
    r"(?:.* )?(?:labels?|class(?:es)?|category|diagnosis|target|findings?|species|breed|choices?"
    r"|dx|y|tags|grade)(?: (?:id|name))?"
)
_DUMMY_PREFIX = re.compile(r"^(?:label|class)_(?=.)")  # as pandas.get_dummies names columns
_SEPARATORS = {"space": " ", "none": ""}


@dataclass(frozen=True)
class Labels:
    """``names`` has "" for a row with no label, and None for a row that is to be left out."""

    names: Sequence[str | None]
    columns: Sequence[str]  # that they were read from
    reading: Reading  # with whatever these labels settled, so that later tables are read alike
    order: list[str] | None = None  # that a model's outputs would have
    exclusive: list[str] | None = None  # with a target: labels of which each image has one


def likely_label_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if _LIKELY_COLUMN.fullmatch(fold_name(name))]


def find_column(names: Collection[str], wanted: str) -> str | None:
    """The column of this name, in any case or with underscores for spaces."""
    alike = [name for name in names if fold_name(name) == fold_name(wanted)]
    return wanted if wanted in alike else next(iter(alike), None)


def label_column(
    columns: pd.DataFrame, reading: Reading, orders: Mapping[str, list[str]]
) -> str | None:
    """The column that the user named, one with a usual name, or the only ClassLabel."""
    usual = list(LABEL_COLUMNS)
    if len(orders) == 1:
        usual += orders
    wanted = [reading.label_column] if reading.label_column else usual
    return next(filter(None, (find_column(columns, name) for name in wanted)), None)


def read_labels(
    columns: pd.DataFrame, title: str, reading: Reading, orders: Mapping[str, list[str]]
) -> Labels | None:
    """One label for each row; None if no column holds them. ``orders`` is of coded columns."""
    name = label_column(columns, reading, orders)
    if reading.target:
        own = find_column(columns, reading.target)
        if own and (name in (None, own) or not reading.label_column):
            return _from_flags(columns, own, title, reading)
        if name is None and not reading.label_column:
            name = _column_that_lists(columns, reading.target, title)
        if name is None:
            return None
        return against_the_rest(columns[name].tolist(), title, reading, name, orders.get(name))
    if name is None:
        return _from_one_hot(columns, title, reading)
    cells = columns[name].tolist()
    lists = {cell: _as_list(cell) for cell in set(cells)}
    if several := sorted(cell for cell, listed in lists.items() if len(listed or ()) > 1):
        raise _several_labels(several, lists[several[0]] or [])
    single = {cell: cell if listed is None else "".join(listed) for cell, listed in lists.items()}
    no_label = None if reading.blank == "skip" else ""
    names = [single[cell] or no_label for cell in cells]
    return Labels(names, [name], reading, orders.get(name))


def no_label_column(columns: pd.DataFrame, title: str, reading: Reading, names: str) -> InputError:
    """``names`` lists all of the table's columns."""
    start = f"{title} has no {reading.label_column or reading.target or 'label'!r} column"
    if reading.target and not reading.label_column:
        return InputError(f"{start}, and no row has that label. Its columns are {names}.")
    is_wide = not likely_label_columns(columns)
    if is_wide and not reading.label_column:
        for name in columns:
            odd = _not_flags(columns[name])
            if len(odd) == 1 and {0, 1} <= set(map(flag_of, columns[name].unique())):
                return InputError(
                    f"{start}, and among the 0s and 1s of {name!r} is {odd[0]!r}. Correct it, or "
                    f"name a column with --label-column. Its columns are {names}."
                )
    flags = _flag_columns(columns, (0, 1, -1))
    if len(flags) > 1 and is_wide:
        return InputError(
            f"{start}. Its columns are {names}, and an image may have none or several of "
            f"{some(flags, 3)}. Audit one of them against the rest with --target {flags[0]!r}, or "
            "name a column of classes with --label-column. If they are one-hot, --blank skip "
            "leaves out the rows that have no 1."
        )
    return InputError(
        f"{start}. Its columns are {names}. Name the labels' with --label-column, and the images' "
        "with --path-column if need be. With several labels per image, --target LABEL audits one."
    )


def against_the_rest(
    cells: Sequence[str],
    title: str,
    reading: Reading,
    column: str | None = None,
    order: list[str] | None = None,
) -> Labels:
    """Whether each cell lists ``reading.target``."""
    assert reading.target
    key = fold_name(reading.target)
    distinct = set(cells)
    separator = _separator(distinct, reading)
    lists = {cell: _split(cell, separator, keep=reading.target) for cell in distinct}
    every = natural_order({label for listed in lists.values() for label in listed})
    if separator is None:
        _refuse_labels_that_may_include(reading.target, every, title)
    spellings = [label for label in every if fold_name(label) == key]
    if not spellings:
        raise InputError(f"{title} has no label {reading.target!r}. It has {some(every, 20)}.")
    if reading.target not in spellings:
        reading = replace(reading, target=spellings[0])
    if separator:
        reading = replace(reading, label_separator=separator)

    lengths = {len(listed) for cell, listed in lists.items() if cell}
    several = lengths != {1} or bool(separator)
    says: dict[str, bool | str] = {
        cell: key in map(fold_name, listed) for cell, listed in lists.items()
    }
    says[""] = ""
    # Where each image has one label, a blank is a label that nobody gave.
    meanings = {"": reading.blank or ("negative" if several else None)}
    order = order or every
    return Labels(
        names=_two_classes([says[cell] for cell in cells], meanings, reading),
        columns=[column] if column else [],
        reading=reading,
        order=order,
        exclusive=None if several else order,
    )


def _refuse_labels_that_may_include(target: str, labels: Sequence[str], title: str) -> None:
    key = fold_name(target)
    for label in labels:
        if fold_name(label) == key or label == rest_class(target):
            continue
        if key in map(fold_name, re.split("[ +/&#]", label)):
            raise InputError(
                f"{title} has the label {label!r}, which may be one label or include "
                f"{target!r}. Say which with --label-separator none or space, or give "
                "it the character between the labels."
            )


def check_single(
    classes: Collection[str], reading: Reading, known: Callable[[], Iterable[str]]
) -> None:
    """Refuse classes that are combinations of labels, unless ``known()`` has them."""
    if separator := _separator(classes, reading):
        exempt = set(map(fold_name, known()))
        joined = [name for name in classes if separator in name and fold_name(name) not in exempt]
        joined.sort()
        if joined:
            raise _several_labels(joined, _split(joined[0], separator))


def one_spelling(labels: Sequence[str], distinct: Callable[[], Iterable[str]]) -> list[str]:
    """``Cow`` as ``cow``, or whichever is commonest, unless ``distinct()`` has both."""
    counts = Counter(labels)
    alike = defaultdict(list)
    for label in sorted(counts, key=lambda label: (counts[label], label), reverse=True):
        alike[fold_name(label)].append(label)
    groups = [spellings for spellings in alike.values() if len(spellings) > 1]
    kept = set(distinct()) if groups else set()
    renamed: dict[str, str] = {}
    for spellings in groups:
        known = [name for name in spellings if name in kept]
        if len(known) < 2:
            chosen = known[0] if known else spellings[0]
            renamed |= dict.fromkeys(spellings, chosen)
            log.info("Reading %s as one: %r.", some(spellings), chosen)
    return [renamed.get(label, label) for label in labels]


def as_known(labels: Sequence[str], classes: Collection[str]) -> list[str]:
    """Each label as the one class of ``classes`` that it is another spelling of."""
    alike = Counter(map(fold_name, classes))
    spelled = {fold_name(name): name for name in classes if alike[fold_name(name)] == 1}
    renamed = {label: spelled.get(fold_name(label), label) for label in set(labels)}
    return [renamed[label] for label in labels]


def _several_labels(cells: Sequence[str], parts: Sequence[str]) -> InputError:
    return InputError(
        f"Some images have several labels: {some(cells, 3)}. Audit one label against the rest, as "
        f"with --target {parts[0]!r}. If each of these is one class, say --label-separator none."
    )


def _as_list(cell: str) -> list[str] | None:
    """The labels in ``["a", "b"]``, ``('a',)`` or ``{"choices": ["a"]}``; None for other text."""
    if not cell.startswith(("[", "{", "('")) or len(cell) > 10_000:
        return None
    if "," not in cell:  # numpy prints none
        gap = r"(?<=')\s+(?=')" if "'" in cell else r'(?<=\d)\s+(?=\d)(?!.*")'
        cell = re.sub(gap, ",", cell)
    try:
        value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if isinstance(value, dict):
        value = value.get("choices")
    if isinstance(value, list | tuple | set) and all(isinstance(v, str | int) for v in value):
        return [str(label).strip() for label in value]
    return None


def _split(cell: str, separator: str | None, keep: str = "") -> list[str]:
    """A cell's labels. The two classes of the target ``keep`` are never split."""
    listed = _as_list(cell)
    if listed is not None:
        return listed
    is_kept = bool(keep) and fold_name(cell) in map(fold_name, target_classes(keep))
    parts = cell.split(separator) if separator and not is_kept else [cell]
    return [part.strip() for part in parts if part.strip()]


def _separator(cells: Collection[str], reading: Reading) -> str | None:
    """What separates the labels in these distinct cells; "" for nothing, None if none is seen."""
    if reading.label_separator:
        return _SEPARATORS.get(reading.label_separator, reading.label_separator)
    plain = {cell for cell in cells if cell and _as_list(cell) is None}
    for separator in "|;,+/& ":
        if _separates_labels(separator, plain, has_target=bool(reading.target)):
            return separator
    return None


def _separates_labels(separator: str, cells: set[str], *, has_target: bool) -> bool:
    lists = [_split(cell, separator) for cell in cells]
    joined = [list(map(fold_name, listed)) for listed in lists if len(listed) > 1]
    parts = {part for listed in lists for part in listed}
    # "hot dog" beside "dog" is a class; "scab rust" beside "scab" and "rust" is not.
    alone = set(map(fold_name, cells))
    made_of_others = [listed for listed in joined if alone.issuperset(listed)]
    recombined = len(parts) < len(cells) and len(set(map(len, lists))) > 1
    if separator in "+/&":  # "A+B" and "cat/dog" are often meant as classes
        return has_target and bool(made_of_others)
    if separator == " ":
        are_codes = bool(joined) and all(map(str.isdigit, parts))
        # Among many names, one such as "ski mask" is made of two others by chance.
        mostly_made_of_others = bool(joined) and 2 * len(made_of_others) >= len(joined)
        return are_codes or mostly_made_of_others or (recombined and _in_any_place(joined))
    if joined and (has_target or separator == "|"):
        return True
    return bool(made_of_others) or recombined


def _in_any_place(lists: list[list[str]]) -> bool:
    """Whether some word both begins and ends a label, as tags do and "red sports car" does not."""
    return bool({words[0] for words in lists} & {words[-1] for words in lists})


def _column_that_lists(columns: pd.DataFrame, target: str, title: str) -> str | None:
    word = re.compile(rf"(?<!\w){re.escape(fold_name(target))}(?!\w)")

    def has_target(name: str) -> bool:
        return any(word.search(fold_name(cell)) for cell in columns[name].unique())

    found = [name for name in columns if name.lower() != "group" and has_target(name)]
    found = likely_label_columns(found) or found
    if len(found) > 1:
        raise InputError(f"{title} has {target!r} in {some(found)}. Choose with --label-column.")
    return found[0] if found else None


def _flag_columns(columns: pd.DataFrame, allowed: Collection[int]) -> list[str]:
    def is_flag(cells: pd.Series) -> bool:
        return all(is_blank(cell) or flag_of(cell) in allowed for cell in cells.unique())

    return [name for name in columns if is_flag(columns[name].head(100)) and is_flag(columns[name])]


def _not_flags(cells: pd.Series) -> list[str]:
    return [cell for cell in cells.unique() if not is_blank(cell) and flag_of(cell) is None]


def _from_flags(columns: pd.DataFrame, name: str, title: str, reading: Reading) -> Labels:
    """A column for each label, as CheXpert has."""
    flags = _flag_columns(columns, (0, 1, -1))
    if name not in flags:
        odd = _not_flags(columns[name])
        raise InputError(
            f"Column {name!r} of {title} holds {some(odd, 3)}, not just 1, 0, -1 and blanks. If "
            f"those are classes, pass --label-column {name!r} in place of --target."
        )
    seen = {flag: set(map(flag_of, columns[flag].unique())) for flag in flags}
    if not reading.uncertain and -1 in seen[name]:
        signs = all(found <= {1, -1} for found in seen.values() if -1 in found)  # as in CelebA
        reading = replace(reading, uncertain="negative" if signs else "skip")
    answer_of_flag = {1: True, 0: False, -1: "-1", None: ""}
    says = {cell: answer_of_flag[flag_of(cell)] for cell in columns[name].unique()}
    meanings = {"": reading.blank or "negative", "-1": reading.uncertain}
    reading = replace(reading, target=name)
    names = _two_classes([says[cell] for cell in columns[name].tolist()], meanings, reading)
    one_hot = next((run for run in _one_hot_runs(columns) if name in run), None)
    return Labels(names, [name], reading, flags, one_hot)


def _two_classes(
    answers: Sequence[object], meanings: Mapping[str, str | None], reading: Reading
) -> list[str | None]:
    """``answers`` are True, False or a key of ``meanings``, which is said aloud if it is used."""
    assert reading.target
    negative, positive = target_classes(reading.target)
    classes = {"negative": negative, "positive": positive, "skip": None, None: ""}
    names: dict[object, str | None] = {False: negative, True: positive}
    for cell, meaning in meanings.items():
        names[cell] = classes[meaning]
        count = answers.count(cell)
        if meaning and count:
            log.warning(
                "%s rows have %s for %r and are %s. --%s negative, positive or skip sets that.",
                f"{count:,}",
                cell or "a blank",
                positive,
                "left out" if meaning == "skip" else f"read as {meaning}",
                "uncertain" if cell else "blank",
            )
    return [names[answer] for answer in answers]


def _ones(columns: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """(len(names), n) bool: where each of these columns says yes."""
    ones = np.zeros((len(names), len(columns)), bool)
    for at, name in enumerate(names):
        spellings = [cell for cell in columns[name].unique() if flag_of(cell) == 1]
        ones[at] = columns[name].isin(spellings)
    return ones


def _one_hot_runs(columns: pd.DataFrame) -> list[list[str]]:
    """The runs of neighbouring 0/1 columns in which each row has exactly one 1."""
    flags = _flag_columns(columns, (0, 1))
    flags = [name for name in flags if (columns[name] != "").any()]
    ones = _ones(columns, flags)
    runs = []
    start = 0
    while start < len(flags):
        taken = np.zeros(len(columns), bool)
        end = start
        while end < len(flags) and not (taken & ones[end]).any():
            taken |= ones[end]
            end += 1
        if taken.all() and end - start > 1:
            runs.append(flags[start:end])
            start = end
        else:
            start += 1
    return runs


def _from_one_hot(columns: pd.DataFrame, title: str, reading: Reading) -> Labels | None:
    if reading.label_column:
        found = [find_column(columns, name.strip()) for name in reading.label_column.split(",")]
        names = [name for name in found if name]
        if len(names) < len(found):
            return None
    else:
        runs = _one_hot_runs(columns)
        if len(runs) > 1:
            raise InputError(
                f"{title} has {len(runs)} sets of one-hot columns. Name the one that holds the "
                f"classes, as with --label-column {','.join(runs[0])!r}."
            )
        flags = _flag_columns(columns, (0, 1))
        if reading.blank == "skip" and not runs and len(flags) > 1:
            runs = [flags]
        if not runs or set(likely_label_columns(columns)) - set(runs[0]):
            return None
        names = runs[0]
    ones = _ones(columns, names)
    classes = [_DUMMY_PREFIX.sub("", name) for name in names]
    crowded = np.flatnonzero(ones.sum(axis=0) > 1)
    if len(crowded):
        both = [classes[i] for i in np.flatnonzero(ones[:, crowded[0]])]
        raise _several_labels(["|".join(both)], both)
    log.info("Reading the classes from the one-hot columns %s.", some(names))
    labels = np.array(classes, object)[ones.argmax(axis=0)]
    labels[~ones.any(axis=0)] = None if reading.blank == "skip" else ""
    return Labels(labels.tolist(), names, reading, classes)
