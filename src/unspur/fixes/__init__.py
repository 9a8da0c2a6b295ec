"""The methods of ``fix``. Each fits a `Fix` from a `FixInput`, and loads it as a classifier."""
