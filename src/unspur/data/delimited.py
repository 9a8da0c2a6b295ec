"""CSV and TSV as scripts, spreadsheets and people save them."""

import csv
import gzip
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from unspur.data.formulas import unescape
from unspur.errors import InputError

MAX_LINE_LENGTH = 1_000_000

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_PREAMBLE = re.compile(r'"?(?:# |sep=)')


@dataclass(frozen=True)
class Header:
    """The column names, the line that holds them (from 1), and what separates the cells."""

    names: list[str]
    line: int
    delimiter: str


def find_header(file: Path, expected: Collection[str]) -> Header:
    """The header is the first line that names the most of the ``expected`` columns.

    That settles the delimiter too, and passes over titles and notes above the table.
    """
    wanted = {name.casefold() for name in expected}

    def fit(header: Header) -> tuple[int, bool]:
        """With no expected name, a line of several cells is the likelier header."""
        known = len(wanted.intersection(name.casefold() for name in header.names))
        return known, not known and len(header.names) > 1

    best = max(_possible_headers(file), key=fit, default=None)
    if best is None:
        raise InputError(f"{file} is empty. It needs a line of column names, then a row per image.")
    return best


def _possible_headers(file: Path) -> Iterator[Header]:
    """Each of the first lines, split by each delimiter that it holds, the most cells first."""
    for number, line in enumerate(islice(_lines(file), _LINES_ABOVE_HEADER), start=1):
        if _PREAMBLE.match(line):
            continue
        delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in line] or [","]
        headers = [Header(_names(line, delimiter), number, delimiter) for delimiter in delimiters]
        headers.sort(key=lambda header: -len(header.names))
        yield from (header for header in headers if header.names)


def read_rows(file: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, cells) for each row, with one cell per column.

    Blank rows, comments and repeats of the header (from joining files) are left out.
    """
    lines = islice(_lines(file), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width = len(header.names)
    first = header.names[0]
    last = header.names[-1]
    number = header.line + 1
    try:
        for row in reader:
            # A quick test that spares nearly every row the slower one.
            ordinary = len(row) == width and row[0].strip() != "" and row[-1] not in ("", last)
            if ordinary or not _is_filler(row, header):
                if len(row) > width and "".join(row[width:]).strip():
                    raise InputError(
                        f"Line {number} of {file} has {len(row)} cells under {width} column names "
                        f"({first!r} to {last!r}). Put double quotes round any value that holds "
                        f"{header.delimiter!r}, or name the extra column."
                    )
                if len(row) != width:
                    row = (row + [""] * width)[:width]
                yield number, row
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {number} of {file} is not valid CSV ({error}). Look there for a stray double "
            "quote or a very long value."
        ) from None


def _is_filler(row: list[str], header: Header) -> bool:
    cells = _trimmed([cell.lstrip("\ufeff") for cell in row])
    comment = len(cells) == 1 and cells[0].startswith(("# ", "```"))
    return not cells or comment or cells == header.names


def _names(line: str, delimiter: str) -> list[str]:
    try:
        return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
    except csv.Error:  # one enormous cell: this is not the delimiter
        return [line[:40]]


def _trimmed(cells: list[str]) -> list[str]:
    cells = [unescape(cell.strip()) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _lines(file: Path) -> Iterator[str]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig", newline="") as text:
            while line := text.readline(MAX_LINE_LENGTH + 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{file} has a line past the limit of {MAX_LINE_LENGTH:,} characters. "
                        "Give a table with one row per image, or save it as Parquet."
                    )
                yield line
    except UnicodeDecodeError:
        raise InputError(
            f"{file} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet)."
        ) from None
    except (OSError, EOFError) as error:
        raise InputError(f"Cannot read {file}: {error}. Check the file.") from None
