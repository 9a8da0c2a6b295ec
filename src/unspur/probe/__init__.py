"""Experiments: change a concept in some images, and count the answers that change with it."""
