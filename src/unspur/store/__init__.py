"""The run folder: typed records, the marks file, and the only code that knows their layout."""
