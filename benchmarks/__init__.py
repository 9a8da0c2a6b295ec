"""Benchmarks over a folder of tasks. Run one as ``python -m benchmarks.NAME TASKS_FOLDER``."""
