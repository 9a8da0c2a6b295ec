"""Compare a classifier before and after its fix."""
