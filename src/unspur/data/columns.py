"""A metadata column's cells, as quantities or as categories, with its gaps."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from unspur.errors import InputError, some

_GAPS = {"", "nan", "n/a", "#n/a", "<na>", "null"}
# Among words these can be values: North America, no treatment, a negative test.
_GAPS_AMONG_NUMBERS = (
    _GAPS
    | {"na", "none", "unknown", "missing", "?", "-", ".", "\u2013", "\u2014"}
    | {"inf", "-inf", "#div/0!", "#value!", "#ref!", "#num!"}
)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(?!\d))")


def _style(point: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?", re.A)


_DECIMAL_POINT = _style(point=".", group=",")
_DECIMAL_COMMA = _style(point=",", group=".")


@dataclass(frozen=True)
class Column:
    """One value for each row."""

    text: np.ndarray  # (n,) the cells as they were written; "" where missing
    missing: np.ndarray  # (n,) bool
    numbers: np.ndarray | None  # (n,) float, NaN where missing; None unless all others are numbers


def read_column(name: str, cells: Iterable[str]) -> Column:
    """Read a column. All of its cells together decide whether ``1,200`` is 1200 or 1.2.

    Raises `InputError` where they do not.
    """
    import pandas as pd

    if not hasattr(cells, "dtype"):
        cells = list(cells)
    codes, distinct = pd.factorize(np.asarray(cells, object), use_na_sentinel=False)
    values = [str(cell).strip() for cell in distinct]
    numbers = _numbers(name, [v for v in values if v.casefold() not in _GAPS_AMONG_NUMBERS])
    gaps = _GAPS_AMONG_NUMBERS if numbers else _GAPS
    text = np.array(["" if value.casefold() in gaps else value for value in values], object)[codes]
    parsed = None
    if numbers:
        parsed = np.array([numbers.get(value, np.nan) for value in values])[codes]
    return Column(text, text == "", parsed)


def with_decimal_points(cells: list[str]) -> list[str]:
    """``3,5`` as ``3.5``, if the column can be nothing but numbers with decimal commas."""
    values = set(cells) - {""}
    if _all(_DECIMAL_COMMA, values) and not _all(_DECIMAL_POINT, values):
        return [cell.replace(".", "").replace(",", ".") for cell in cells]
    return cells


def _all(style: re.Pattern[str], values: Collection[str]) -> bool:
    return all(map(style.fullmatch, values))


def _numbers(name: str, values: list[str]) -> dict[str, float]:
    """The number that each value stands for; empty if any is not a number."""
    plain = [unicodedata.normalize("NFKC", value).replace("\u2212", "-") for value in values]
    plain = [_SPACED_THOUSANDS.sub("", value).strip("%$€£ ") for value in plain]
    points = _all(_DECIMAL_POINT, plain)
    commas = _all(_DECIMAL_COMMA, plain)
    if points and commas:
        _refuse_ambiguous(name, plain)
    elif not points and not commas:
        return {}
    signs = str.maketrans({",": None} if points else {".": None, ",": "."})
    return {value: float(p.translate(signs)) for value, p in zip(values, plain, strict=True)}


def _refuse_ambiguous(name: str, values: list[str]) -> None:
    """For a column in which every comma or point is followed by exactly three digits.

    One that passes has decimal points, or commas between its thousands.
    """
    commas = [value for value in values if "," in value]
    points = [value for value in values if "." in value]
    unsigned = (value.lstrip("+-") for value in values)
    has_hundreds = any(len(digits) == 3 and digits.isdigit() for digits in unsigned)
    # 950 beside 1,200 is a count. 950 beside 1.200 may be one too, in much of Europe.
    if (commas and (points or not has_hundreds)) or (points and has_hundreds):
        raise InputError(
            f"Column {name!r} holds {some(commas or points, 2)}, where the separator may mark "
            "thousands or decimals. Write thousands without one (1200), and decimals with a point "
            "(1.2)."
        )
