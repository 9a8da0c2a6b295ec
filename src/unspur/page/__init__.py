"""The review page: a local server on top of the API."""
