"""Keep users' text from running as a formula when a spreadsheet opens our CSV files."""

import re

_STARTS_FORMULA = re.compile(r"['\s]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# These start like a formula but can call nothing, and scripts match on them as they are.
_HARMLESS = re.compile(
    r"""[+-](?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?            # a number
    | [+-]+ | [+\-@][^\W\d]+                                    # classes such as + and -ve
    | [+\-@](?:[\w./\\ +\-@]|\(\d+\))*\.[A-Za-z][A-Za-z\d]{1,4}  # a plain path
    """,
    re.VERBOSE,
)


def escape(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would evaluate."""
    return "'" + cell if _risky(cell) else cell


def unescape(cell: str) -> str:
    """Undo `escape`."""
    return cell[1:] if cell.startswith("'") and _risky(cell[1:]) else cell


def _risky(cell: str) -> bool:
    return bool(_STARTS_FORMULA.match(cell)) and not _HARMLESS.fullmatch(cell)
