"""The one error that users are meant to see."""

from collections.abc import Iterable


class InputError(ValueError):
    """Something the user can put right. The message is one line and says what to do."""


def some(items: Iterable[object], limit: int = 5) -> str:
    """List the first few items for a message: ``'a', 'b' and 7 more``."""
    quoted = [repr(str(item)) for item in items]
    listed = ", ".join(quoted[:limit])
    if len(quoted) > limit:
        return f"{listed} and {len(quoted) - limit} more"
    return listed
