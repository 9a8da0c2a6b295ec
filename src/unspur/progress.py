"""Progress and remarks. They go to stderr, or to a listener such as the review page."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
StepListener = Callable[[str, int, int], None]

log = logging.getLogger("unspur")
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_step_listener: ContextVar[StepListener | None] = ContextVar("step_listener", default=None)
_outer_bar: ContextVar[Callable[[int], None] | None] = ContextVar("outer_bar", default=None)
_in_steps = ContextVar("in_steps", default=False)
_quiet = ContextVar("quiet", default=False)
_SECONDS_BETWEEN_LINES = 15

log.addFilter(lambda record: not _quiet.get())


@contextmanager
def quiet() -> Iterator[None]:
    """Drop remarks and steps, for work that repeats what the user has been told about already."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def listen(listener: Listener, *, on_step: StepListener | None = None) -> Iterator[None]:
    """Send each bar's ``(what, done, total)`` to ``listener``, and each step's
    ``(title, number, count)`` to ``on_step``. Either may raise to cancel the work."""
    token = _listener.set(listener)
    step_token = _step_listener.set(on_step or (lambda title, number, count: None))
    try:
        yield
    finally:
        _step_listener.reset(step_token)
        _listener.reset(token)


@contextmanager
def steps(titles: Sequence[str]) -> Iterator[Callable[[str], None]]:
    """Yield ``begin(title)``, which shows "Step 2 of 3: title". Bars are that step's detail.

    A step that is not needed can be left out. Steps inside other steps are not shown.
    """
    is_shown = not (_in_steps.get() or _quiet.get())
    tell = _step_listener.get() or _print_step

    def begin(title: str) -> None:
        number = titles.index(title) + 1
        if is_shown:
            tell(title, number, len(titles))

    token = _in_steps.set(True)
    try:
        yield begin
    finally:
        _in_steps.reset(token)


def step_line(title: str, number: int, count: int) -> str:
    return f"Step {number} of {count}: {title}" if count > 1 else title


def _print_step(title: str, number: int, count: int) -> None:
    print(step_line(title, number, count), file=sys.stderr)


def doing(what: str) -> None:
    """Name to a listener work that has nothing to count. Unlike a bar, it hides no later one."""
    listener = _listener.get()
    if listener and not _outer_bar.get():
        listener(what, 0, 0)


@contextmanager
def bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield ``advance(count)``. A terminal gets a bar with the time left; a log gets lines.

    Inside another bar it shows that one again, so that the time left is of the whole.
    """
    advance_outer = _outer_bar.get()
    if advance_outer:
        yield lambda count: advance_outer(0)
        return
    with _shown_bar(what, total) as advance:
        token = _outer_bar.set(advance)
        try:
            yield advance
        finally:
            _outer_bar.reset(token)


@contextmanager
def _shown_bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    listener = _listener.get()
    if listener is None and _in_steps.get():
        what = f"  {what}"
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
