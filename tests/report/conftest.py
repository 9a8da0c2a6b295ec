from shown_runs import cache, data, make, run  # noqa: F401
