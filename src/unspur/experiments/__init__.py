"""Experiments: edit a concept in some pictures, and count the answers that change with it."""
