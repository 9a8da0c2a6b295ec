"""Workbooks and JSON as DataFrames. Unlike CSV and Parquet, they are read whole."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from unspur.data import label_studio
from unspur.data.splits import split_of
from unspur.errors import InputError, some

_ROWS_ABOVE_HEADER = 50


def read_json(file: Path) -> pd.DataFrame:
    """JSON Lines or a JSON list with an object per image, or Label Studio's export."""
    try:
        frame = pd.read_json(
            file,
            lines=not file.name.lower().endswith((".json", ".json.gz")),
            dtype=False,
            convert_axes=False,
            convert_dates=False,
            precise_float=True,
            encoding="utf-8-sig",
        )
        if label_studio.is_full_export(frame):
            return label_studio.rows_of_tasks(frame)
        return frame.reset_index(drop=True)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, KeyError, AttributeError, OSError, EOFError) as error:
        raise InputError(
            f"Cannot read {file} as a table ({error}). It needs an object for each image: in a "
            "list for .json, one a line for .jsonl."
        ) from None


def read_workbook(file: Path, expected: Collection[str]) -> pd.DataFrame:
    """The sheet that names the most ``expected`` columns, indexed by the sheet's row numbers."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except (CalamineError, ValueError, OSError) as error:
        raise InputError(f"Cannot read the workbook {file} ({error}). Save it again.") from None
    wanted = {name.casefold() for name in expected}
    tables = {name: _below_header(sheet, wanted) for name, sheet in sheets.items() if sheet.size}
    if not tables:
        raise InputError(f"{file} is empty. It needs a row of column names, then a row per image.")
    best = max(tables.values(), key=lambda table: (_known(table.columns, wanted), table.size))
    alike = {name: table for name, table in tables.items() if table.columns.equals(best.columns)}
    if len(alike) == 1:
        return best
    if not all(map(split_of, alike)) or "split" in best.columns:
        raise InputError(
            f"{file} has the table on sheets {some(alike)}. Save the one to use alone."
        )
    return pd.concat(table.assign(split=name) for name, table in alike.items())


def _known(cells: Any, wanted: set[str]) -> int:
    return len(wanted.intersection(str(cell).strip().casefold() for cell in cells))


def _below_header(sheet: pd.DataFrame, wanted: set[str]) -> pd.DataFrame:
    """As for CSV, the header is the first row that names the most columns that are wanted."""
    sheet = sheet.set_axis(range(1, len(sheet) + 1))
    sheet = sheet[(sheet != "").any(axis=1)]
    top = sheet.head(_ROWS_ABOVE_HEADER).to_numpy()
    scores = [(_known(row, wanted), (row != "").sum() > 1) for row in top]
    if not scores:
        return sheet
    at = scores.index(max(scores))
    header = top[at]
    rows = sheet.iloc[at + 1 :].set_axis([str(cell).strip() for cell in header], axis="columns")
    repeats_header = (rows.to_numpy() == header).all(axis=1)
    return rows[~repeats_header]
