"""The user's own classifier: loading it, running it, and writing it back repaired."""
