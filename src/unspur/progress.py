"""Progress and remarks. They go to stderr, or to a listener such as the review page."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]

log = logging.getLogger("unspur")
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_quiet = ContextVar("quiet", default=False)
_SECONDS_BETWEEN_LINES = 15

log.addFilter(lambda record: not _quiet.get())


@contextmanager
def quiet() -> Iterator[None]:
    """Drop remarks, for work that repeats what the user has been told about already."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    """Send ``(what, done, total)`` to ``listener``, which may raise to cancel the work."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield ``advance(count)``. A terminal gets a bar with the time left; a log gets lines."""
    listener = _listener.get()
    if listener is None and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as shown:
            task = shown.add_task(what, total=total)
            yield lambda count: shown.advance(task, count)
        return

    tell = listener or _LogLines()
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        tell(what, done, total)

    advance(0)
    yield advance


class _LogLines:
    """A listener that prints a line now and then, with the time left."""

    def __init__(self) -> None:
        self._started = 0.0
        self._last_line = 0.0
        self._done_at_start = 0

    def __call__(self, what: str, done: int, total: int) -> None:
        now = time.monotonic()
        if not self._done_at_start:
            # The first step also loads a model, so the pace is measured after it.
            self._started = now
            self._last_line = now
            self._done_at_start = done
        elif done > self._done_at_start and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = (now - self._started) * (total - done) / (done - self._done_at_start)
            print(f"{what}: {done}/{total}, {left:.0f} s left", file=sys.stderr)
