"""Moved to `unspur.models.user_model`."""

from unspur.models.user_model import Model

__all__ = ["Model"]
