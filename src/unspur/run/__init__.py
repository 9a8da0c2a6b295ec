"""The loop and its folder."""
