"""Tables of any kind, read a batch of rows at a time; and the CSV files that we write."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from unspur.data.delimited import find_header, read_rows
from unspur.data.formulas import escape, unescape
from unspur.errors import InputError, some
from unspur.files import StrPath, atomic

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_TEXT_CELLS_PER_BATCH = 200_000
_TYPED_CELLS_PER_BATCH = 2_000_000  # small as numbers, and each column of a batch has a cost
_ROWS_PER_BATCH_OF_IMAGES = 64
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".json.gz")
_OTHER_FORMATS = (".numbers", ".pkl", ".pickle", ".pt", ".zip", ".mat", ".h5", ".feather")


@dataclass(frozen=True)
class Table:
    """Column names and a way to read the rows.

    A batch's columns are numbered, since names can repeat. Its index is what `where` reports.
    """

    title: str  # how a message refers to it
    names: list[str]
    batches: Callable[[], Iterator[pd.DataFrame]]
    file: Path | None = None
    delimiter: str | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of columns that hold codes
    categories: dict[str, list[str]] = field(default_factory=dict)  # of categorical columns

    @property
    def folder(self) -> Path:
        """What the table's paths are relative to."""
        return self.file.parent.resolve() if self.file else Path.cwd()

    def find(self, name: str) -> int | None:
        """The one column with this name, in any case if none has it exactly."""
        exact = [at for at, own in enumerate(self.names) if own == name]
        in_any_case = [at for at, own in enumerate(self.names) if own.casefold() == name.casefold()]
        found = exact or in_any_case
        if len(found) > 1:
            raise InputError(f"{self.title} has {len(found)} columns named {name!r}. Keep one.")
        return found[0] if found else None

    def pairs(self, first: str, second: str) -> Iterator[tuple[str, str]]:
        """Each row's `text` in two columns that the table must have."""
        first_at = self.find(first)
        second_at = self.find(second)
        if first_at is None or second_at is None:
            raise InputError(
                f"{self.title} needs the columns {first!r} and {second!r}. It has "
                f"{some(self.names, 20)}."
            )
        for batch in self.batches():
            yield from zip(self.text(batch[first_at]), self.text(batch[second_at]), strict=True)

    def text(self, column: pd.Series) -> list[str]:
        """A column of a batch as trimmed text, with "" for a missing value."""
        if self.delimiter:
            trimmed = map(str.strip, column.tolist())
            return [unescape(cell) if "'" in cell else cell for cell in trimmed]
        cells = zip(column.tolist(), column.isna().tolist(), strict=True)
        return ["" if missing else as_text(cell) for cell, missing in cells]

    def where(self, places: Collection[int]) -> str:
        """``line 7``, or ``rows 0, 4 and 9 more``, from values of the batches' index."""
        unit = "line" if self.delimiter else "row"
        if len(places) > 1:
            unit += "s"
        return f"{unit} {some(places)}".replace("'", "")


def as_text(value: Any) -> str:
    """A cell as text. Whole floats lose their ``.0``: they were integers before a gap appeared."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def open_table(source: Any, expected: Collection[str]) -> Table:
    """Open a CSV, TSV, Parquet, JSON or Excel file, a DataFrame, or a Hugging Face Dataset.

    ``expected`` column names pick out the header of a text file or a workbook.
    """
    import pandas as pd

    from unspur.data.documents import read_json, read_workbook

    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if is_hugging_face(source, "Dataset"):
        return _from_dataset(source)
    file = Path(source).expanduser().absolute()
    if not file.is_file():
        raise InputError(f"There is no file {source}. Check the path.")
    if file.suffix.lower() in (".parquet", ".pq"):
        return _from_parquet(file)
    if file.name.lower().endswith(_JSON):
        return replace(_from_frame(read_json(file)), title=str(file), file=file)
    if file.suffix.lower() in _WORKBOOKS:
        sheet = read_workbook(file, expected)
        numbered = [sheet.set_axis(range(sheet.shape[1]), axis="columns")] if len(sheet) else []
        return Table(str(file), list(map(str, sheet.columns)), lambda: iter(numbered), file)
    if file.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{file.suffix} files are not read. Save {file} as UTF-8 CSV or Parquet.")
    return _from_text(file, expected)


def is_hugging_face(source: object, kind: str) -> bool:
    """Whoever holds such an object has imported ``datasets`` already, so we need not."""
    return isinstance(source, getattr(sys.modules.get("datasets"), kind, ()))


def write_csv(frame: pd.DataFrame, path: StrPath) -> None:
    """Write UTF-8 CSV atomically."""
    with atomic(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as text:
        print_csv(frame, text)


def print_csv(frame: pd.DataFrame, text: TextIO) -> None:
    """With booleans as true and false, and no live formulas."""
    import pandas as pd

    def cell(value: Any) -> Any:
        if isinstance(value, str):  # some versions of the csv module leave a lone CR unquoted
            return escape(value.replace("\r\n", "\n").replace("\r", "\n"))
        return str(value).lower() if pd.api.types.is_bool(value) else value

    safe = frame.set_axis(range(frame.shape[1]), axis="columns")
    for i, dtype in enumerate(frame.dtypes):
        if dtype.kind in "Ob":
            safe[i] = pd.Series([cell(value) for value in safe[i].tolist()], safe.index, object)
    header = [cell(str(name)) for name in frame.columns]
    safe.to_csv(text, index=False, header=header, lineterminator="\n")


def _rows_per_batch(columns: int, cells: int = _TYPED_CELLS_PER_BATCH) -> int:
    return max(16, min(50_000, cells // max(columns, 1)))


def _from_text(file: Path, expected: Collection[str]) -> Table:
    import numpy as np
    import pandas as pd

    header = find_header(file, expected)
    width = len(header.names)

    def batches() -> Iterator[pd.DataFrame]:
        rows = read_rows(file, header)
        while True:
            lines = []
            cells = []  # flat, so that the garbage collector has no rows to walk
            for line, row in islice(rows, _rows_per_batch(width, _TEXT_CELLS_PER_BATCH)):
                lines.append(line)
                cells.extend(row)
            if not lines:
                return
            yield pd.DataFrame(np.array(cells, object).reshape(-1, width), lines, dtype=object)

    return Table(str(file), header.names, batches, file, header.delimiter)


def _from_frame(frame: pd.DataFrame) -> Table:
    if any(frame.index.names) or frame.index.inferred_type == "string":
        frame = frame.reset_index(allow_duplicates=True)
    size = _rows_per_batch(frame.shape[1])

    def batches() -> Iterator[pd.DataFrame]:
        return _numbered(frame.iloc[at : at + size] for at in range(0, len(frame), size))

    categories = {
        as_text(name): [as_text(value) for value in kind.categories]
        for name, kind in frame.dtypes.items()
        if kind == "category"
    }
    return Table("The DataFrame", list(map(as_text, frame.columns)), batches, categories=categories)


def _from_parquet(file: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> InputError:
        reason = " ".join(str(error).split())
        return InputError(f"{file} is not a readable Parquet file ({reason}). Write it again.")

    try:
        schema = pq.read_schema(file)
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from None

    def batches() -> Iterator[pd.DataFrame]:
        try:
            with pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as parquet:
                yield from _from_arrow(parquet.iter_batches(_arrow_batch_size(schema)))
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from None

    names = ["" if name.startswith("__index_level_") else name for name in schema.names]
    return Table(str(file), names, batches, file, class_names=_class_names(schema))


def _from_dataset(dataset: Any) -> Table:
    schema = dataset.features.arrow_schema

    def batches() -> Iterator[pd.DataFrame]:
        arrow = dataset.with_format("arrow").iter(_arrow_batch_size(schema))
        return _from_arrow(batch.select(schema.names) for batch in arrow)

    return Table("The Dataset", schema.names, batches, class_names=_class_names(schema))


def _arrow_batch_size(schema: pa.Schema) -> int:
    images = any("binary" in str(kind) for kind in schema.types)
    return _ROWS_PER_BATCH_OF_IMAGES if images else _rows_per_batch(len(schema))


def _from_arrow(batches: Iterator[Any]) -> Iterator[pd.DataFrame]:
    return _numbered(b.to_pandas(ignore_metadata=True, integer_object_nulls=True) for b in batches)


def _numbered(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    start = 0
    for batch in batches:
        rows = range(start, start + len(batch))
        yield batch.set_axis(rows).set_axis(range(batch.shape[1]), axis="columns")
        start = rows.stop


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face keeps the names of a ClassLabel column's codes in the schema."""
    notes = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = notes.get("info", {}).get("features", {})
    names = {}
    for column, feature in features.items():
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if item.get("_type") == "ClassLabel":  # alone, or in a list of several labels
            names[column] = item["names"]
    return names
