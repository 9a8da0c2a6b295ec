"""Which column of a table of outputs names the images, and which is for each class."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from unspur.data.loaded import Data
from unspur.data.names import PATH_COLUMNS, fold_name
from unspur.data.outputs import OutputLayout, parse_numbers
from unspur.data.tables import Table
from unspur.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd


_OUTPUT = r"(?:p|prob|probs|proba|probability|logit|logits|score|pred|class)"
_DECORATED = re.compile(rf"{_OUTPUT}[ _.:](.+)|{_OUTPUT} ?\((.+)\)|(.+)[ _.]{_OUTPUT}", re.I)
# Numbers that people save beside the outputs.
_NOT_A_CLASS = re.compile(
    r"(?:max[ _]?|top[ _]?)?(?:conf|confidence|prob|probability|score|logit)"
    r"|loss|entropy|margin|uncertainty|weight|time|latency|fold|epoch"
    r"|(?:y|true|predicted|pred)?[ _]?(?:label|class|target|prediction|pred|true)?"
    r"|id|index|idx|unnamed: \d+|correct"
)
# A column that says which class a row's first, second... score is for.
_RANKED_CLASS = re.compile(
    r"(?:index|idx|label|class|pred(?:iction)?|top) ?\d+(?: (?:class|label))?"
)
_OWN_COLUMNS = ("path", "label", "prediction")


def first_rows(table: Table, data: Data, classes: Sequence[str]) -> tuple[pd.DataFrame, int | None]:
    """The first rows, and the column of paths."""
    head = next(table.batches(), None)
    if head is None:
        raise InputError(f"{table.title} has no rows. It needs 'path' and a column per class.")
    head = head.head(200)
    _refuse_top_k(table, head, classes)
    return head, _path_column(table, head, classes, data.path_column)


def class_columns(
    table: Table, head: pd.DataFrame, classes: Sequence[str], path_at: int | None
) -> dict[str, int]:
    """The column of each class that has one, in the order of ``classes``."""
    found: dict[str, int] = {}
    only_decorated = _has_labels_beside_outputs(table, head, classes)
    # How a column's name and a class's are compared, from the closest match to the loosest.
    steps: list[tuple[Callable[[str], str], Callable[[str], str]]] = []
    if not only_decorated:
        steps += [(str, str), (fold_name, fold_name)]
    steps += [(partial(undecorated, fold=False), str), (undecorated, fold_name)]
    for column_key, class_key in steps:
        used = {path_at, *found.values()}
        free = defaultdict(list)
        for i, name in enumerate(table.names):
            if i not in used and (not only_decorated or _DECORATED.fullmatch(name)):
                free[column_key(name)].append(i)
        for name in classes:
            candidates = [] if name in found else free.pop(class_key(name), [])
            if fold_name(name) in _OWN_COLUMNS:  # the class comes after our own column of that name
                candidates = [i for i in candidates if _is_numeric(head, i)][-1:]
            if len(candidates) > 1:
                twins = some(table.names[i] for i in candidates)
                raise InputError(f"{table.title} has columns {twins} for one class. Keep one.")
            if candidates:
                found[name] = candidates[0]
    return {name: found[name] for name in classes if name in found}


def numbered_columns(
    table: Table, head: pd.DataFrame, layout: OutputLayout, path_at: int | None
) -> dict[str, int]:
    """The columns ``0``, ``1``... or ``prob_0``, ``prob_1``..., if the user named their classes."""
    order = layout.order if layout.given and layout.order else []
    numbers = [str(number) for number in range(len(order))]
    numbered = class_columns(table, head, numbers, path_at)
    if len(numbered) < len(order):
        return {}
    return dict(zip(order, numbered.values(), strict=True))


def unknown_classes(
    table: Table, head: pd.DataFrame, data: Data, columns: list[int], path_at: int | None
) -> list[str]:
    """The other columns that look like outputs. Ids and codes are told apart by being integers."""
    used = {path_at, *columns}
    known = {fold_name(name) for name in data.columns}
    whole_outputs = not _has_fractions(head, columns)
    return [
        name
        for i, name in enumerate(table.names)
        if i not in used
        and fold_name(name) not in known
        and not _NOT_A_CLASS.fullmatch(fold_name(name))
        and _is_numeric(head, i)
        and (whole_outputs or not all(str(cell).strip().isdigit() for cell in head[i].dropna()))
    ]


def missing_classes(table: Table, classes: Sequence[str], columns: dict[str, int]) -> InputError:
    missing = [name for name in classes if name not in columns]
    return InputError(
        f"{table.title} has no column for {len(missing)} of the classes: {some(missing)}. Its "
        f"columns are {some(table.names, 10)}. Name each column of outputs for its class, or give "
        "the classes of numbered columns with --model-classes."
    )


def undecorated(name: str, *, fold: bool = True) -> str:
    """``prob_cat``, ``P(cat)`` and ``cat score`` as ``cat``."""
    match = _DECORATED.fullmatch(name)
    bare = match[match.lastindex or 0] if match else name
    return fold_name(bare) if fold else bare


def _refuse_top_k(table: Table, head: pd.DataFrame, classes: Sequence[str]) -> None:
    """In such a table ``prob_0`` is the best class's probability, not class 0's."""
    own = set(map(fold_name, classes))
    ranked = [
        name
        for at, name in enumerate(table.names)
        if _RANKED_CLASS.fullmatch(fold_name(name))
        and fold_name(name) not in own
        and not (_fractions(head, [at]) > 0).any()
    ]
    numbered = [at for at, name in enumerate(table.names) if undecorated(name).isdigit()]
    scores = [at for at in numbered if table.names[at] not in ranked]
    has_scores = any(re.search("prob|score|logit|conf", name.lower()) for name in table.names)
    is_top_1 = {"index", "prob"} <= set(map(fold_name, table.names)) - own
    named_in_full = own <= {undecorated(name) for name in table.names}
    may_be_ranks = not named_in_full or any(map(str.isdigit, own))
    by_rank = bool(ranked) and has_scores and may_be_ranks
    if by_rank and named_in_full and scores:  # one-hot labels may lie beside full outputs
        by_rank = not (np.diff(parse_numbers(head[scores])) > 0).any()
    if by_rank or (is_top_1 and not named_in_full):
        raise InputError(
            f"{table.title} lists each image's top-k classes ({some(ranked or ['index'], 2)}), "
            "not a score for every class. Save one column per class (in timm's inference.py, "
            "--topk 0), or pass the model itself with --model."
        )


def _is_numeric(head: pd.DataFrame, at: int) -> bool:
    return bool(np.isfinite(parse_numbers(head[[at]])).any())


def _fractions(head: pd.DataFrame, columns: list[int]) -> np.ndarray:
    """The signed part after the point of each cell of these columns."""
    fractions, _ = np.modf(parse_numbers(head[columns]))
    return fractions


def _has_fractions(head: pd.DataFrame, columns: list[int]) -> bool:
    return bool((np.abs(_fractions(head, columns)) > 0).any())


def _path_column(
    table: Table, head: pd.DataFrame, classes: Sequence[str], own: str | None
) -> int | None:
    """``path``, the data's ``own`` name for it, a usual one, or an index of text."""
    taken = {fold_name(name) for name in classes}
    names = [fold_name(name) for name in table.names]
    for usual in map(fold_name, ("path", own or "path", *PATH_COLUMNS)):
        may_be_row_number = usual == "id" and usual != fold_name(own or "")
        must_be_text = usual in taken or may_be_row_number
        for at, name in enumerate(names):
            if name == usual and not (must_be_text and _is_numeric(head, at)):
                return at
    for at, name in enumerate(names):
        may_be_index = at == 0 or not name
        if may_be_index and name not in (*taken, *_OWN_COLUMNS) and not _is_numeric(head, at):
            return at
    return None


def _has_labels_beside_outputs(table: Table, head: pd.DataFrame, classes: Sequence[str]) -> bool:
    """Whether ``cat`` holds the 0 or 1 of a label, and ``prob_cat`` the model's output."""
    wanted = set(map(fold_name, classes))
    bare = {fold_name(name): at for at, name in enumerate(table.names) if fold_name(name) in wanted}
    others = (name for name in table.names if fold_name(name) not in wanted)
    if not bare or not set(bare) <= set(map(undecorated, others)):
        return False
    return not _has_fractions(head, list(bare.values()))
