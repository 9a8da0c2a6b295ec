"""Images, tables and predictions: the only code that reads users' files."""
