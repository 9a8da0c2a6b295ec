"""Name the shortcuts an image classifier learned, mark the wrong ones, and repair it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspur.errors import InputError

if TYPE_CHECKING:
    from unspur.page.server import serve as review
    from unspur.run.bottlenecks import train
    from unspur.run.core import Run
    from unspur.run.embedding import embed
    from unspur.run.finding import find
    from unspur.showcase import demo

__all__ = ["InputError", "Run", "demo", "embed", "find", "review", "train"]

# Imported on first use, so that quick commands do not wait for pandas or torch.
_HOMES = {
    "Run": ("run.core", "Run"),
    "demo": ("showcase", "demo"),
    "embed": ("run.embedding", "embed"),
    "find": ("run.finding", "find"),
    "review": ("page.server", "serve"),
    "train": ("run.bottlenecks", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unspur' has no attribute {name!r}")
    module, member = _HOMES[name]
    return getattr(import_module(f"unspur.{module}"), member)
