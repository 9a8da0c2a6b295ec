"""Name the shortcuts an image classifier learned, mark the wrong ones, and repair it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspur.errors import InputError

if TYPE_CHECKING:
    from unspur.api import Run, embed, find, train
    from unspur.demos import demo
    from unspur.page.server import review

__all__ = ["InputError", "Run", "demo", "embed", "find", "review", "train"]

# Imported on first use, so that quick commands do not wait for pandas or torch.
_HOMES = {
    "Run": "unspur.api",
    "demo": "unspur.demos",
    "embed": "unspur.api",
    "find": "unspur.api",
    "review": "unspur.page.server",
    "train": "unspur.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unspur' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
