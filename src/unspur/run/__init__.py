"""A run: its folder, its rows, and the classifier that it audits."""
