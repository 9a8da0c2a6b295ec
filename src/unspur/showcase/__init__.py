"""The demo: the whole loop on pictures drawn by code."""

from unspur.showcase.loop import demo
from unspur.showcase.story import Demo

__all__ = ["Demo", "demo"]
