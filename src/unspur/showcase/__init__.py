"""The demo: the whole loop on pictures drawn by code."""

from unspur.showcase.loop import Demo, demo

__all__ = ["Demo", "demo"]
