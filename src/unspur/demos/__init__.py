"""The demo: the whole loop on pictures drawn by code."""

from unspur.demos.loop import demo
from unspur.demos.story import Demo

__all__ = ["Demo", "demo"]
