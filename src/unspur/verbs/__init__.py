"""The steps behind the verbs of the API that are more than one call."""
