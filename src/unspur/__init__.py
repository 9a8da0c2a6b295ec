"""Name the shortcuts an image classifier learned, mark the wrong ones, and repair it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspur.errors import InputError

if TYPE_CHECKING:
    from unspur.api import Run, embed, find, train
    from unspur.demos import demo
    from unspur.page.server import serve as review

__all__ = ["InputError", "Run", "demo", "embed", "find", "review", "train"]

# Imported on first use, so that quick commands do not wait for pandas or torch.
_HOMES = {
    "Run": ("api", "Run"),
    "demo": ("demos", "demo"),
    "embed": ("api", "embed"),
    "find": ("api", "find"),
    "review": ("page.server", "serve"),
    "train": ("api", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unspur' has no attribute {name!r}")
    module, member = _HOMES[name]
    return getattr(import_module(f"unspur.{module}"), member)
