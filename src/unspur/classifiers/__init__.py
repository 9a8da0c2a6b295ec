"""Everything that gives logits, repaired or not, behind one interface: `base.Classifier`."""
