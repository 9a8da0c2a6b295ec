"""Interpretable classifiers (concepts, then a linear head) and the ways to debug them."""
