"""One piece of long work in the background, with progress and cancel."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from unspur import progress
from unspur.errors import InputError


@dataclass(frozen=True)
class Status:
    """``state`` is idle, running, done, cancelled or failed. ``what`` is for people to read."""

    state: str
    what: str = ""
    done: int = 0
    total: int = 0


class _Cancelled(BaseException):
    """Not an Exception, so that no handler in the work can swallow it."""


class Job:
    """``work`` can be cancelled. ``then`` follows it, when it is too late for that."""

    def __init__(self, work: Callable[[], object], then: Callable[[], object]) -> None:
        self.status = Status("idle")
        self._work, self._then = work, then
        self._lock = threading.Lock()
        self._cancel = threading.Event()

    def start(self) -> None:
        """Start the work, unless it is running already."""
        with self._lock:
            if self.status.state != "running":
                self._cancel.clear()
                self.status = Status("running", "Starting")
                threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        """Stop the work when it next reports progress."""
        with self._lock:
            if self.status.state == "running":
                self._cancel.set()
                self.status = Status("running", "Stopping")

    def _heard(self, what: str, done: int, total: int) -> None:
        with self._lock:
            if self._cancel.is_set():
                raise _Cancelled
            self._show(what, done, total)

    def _show(self, what: str, done: int, total: int) -> None:
        self.status = Status("running", what, done, total)

    def _run(self) -> None:
        try:
            with progress.listen(self._heard):
                self._work()
            self._show("Comparing before and after", 0, 0)
            with progress.listen(self._show):
                self._then()
            ending = Status("done")
        except _Cancelled:
            ending = Status("cancelled", "Cancelled. The model is as it was.")
        except InputError as error:
            ending = Status("failed", str(error))
        except Exception:
            progress.log.exception("The fix failed.")
            ending = Status("failed", "The fix failed. The terminal running the review says why.")
        with self._lock:
            self.status = ending
