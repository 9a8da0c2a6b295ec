"""Moved to `unspur.cache`."""

from unspur.cache import ArrayCache, content_key, content_keys

__all__ = ["ArrayCache", "content_key", "content_keys"]
