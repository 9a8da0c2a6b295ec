"""Concepts: a name, and a score for each image."""
