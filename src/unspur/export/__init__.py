"""What leaves a run: the repaired model, its card, and training weights."""
