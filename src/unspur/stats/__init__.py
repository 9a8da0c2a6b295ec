"""Arithmetic that knows nothing of images: class moments and regressions."""
