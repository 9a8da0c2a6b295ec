"""A run's training rows: which are read, how they are stored, and whether they have changed."""
