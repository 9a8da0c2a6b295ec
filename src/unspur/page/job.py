"""Long work in the background, one piece at a time, with progress and cancel."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from unspur import progress
from unspur.errors import InputError
from unspur.page.refusals import told


@dataclass(frozen=True)
class Step:
    """If ``work`` has `progress.steps` of its own, they are counted and shown in its place.

    Where it is known to, ``has_steps`` keeps any count from being shown until they begin.
    """

    title: str
    work: Callable[[], object]
    has_steps: bool = False


@dataclass(frozen=True)
class Task:
    """``name`` says what the work is, as in "the fix".

    ``stored`` tells whether the work has changed the run yet. From then on it cannot be cancelled.
    ``then`` may give a task to follow this one. One that ``gives_way`` is dropped for any other.
    """

    name: str
    steps: list[Step]
    stored: Callable[[], bool] = lambda: False
    then: Callable[[], "Task | None"] = lambda: None
    gives_way: bool = False


@dataclass(frozen=True)
class Status:
    """``state`` is idle, running, done, cancelled or failed. ``what`` is for people to read.

    ``number`` counts the tasks, so that a tab can tell this one's end from an earlier one's.
    """

    state: str
    what: str = ""
    done: int = 0
    total: int = 0
    name: str = ""
    number: int = 0
    can_cancel: bool = False
    step: str = ""
    """The step's title, and which it is of how many. ``what`` is a part of it."""
    seconds_left: float | None = None
    """Of that part."""
    started: float = 0.0
    """When the task began, in seconds since 1970."""
    gives_way: bool = False


class _Cancelled(BaseException):
    """Not an Exception, so that no handler in the work can swallow it."""


class Job:
    def __init__(self) -> None:
        self.status = Status("idle")
        self._task = Task("", [])
        self._waiting: Task | None = None
        self._pace_from = (0.0, 0)
        self._steps_before = 0
        self._steps_in_hand = 1
        self._steps_after = 0
        self._lock = threading.Lock()
        self._cancelled = False

    def start(self, task: Task) -> None:
        """Start the task. If it is running already, as after a second click, it goes on."""
        with self._lock:
            if self.status.state == "running":
                if task.name == self._task.name:
                    return
                if not self._task.gives_way:
                    raise InputError(f"Wait for {self._task.name} to finish, or cancel it.")
                self._waiting = task
                self._cancelled = True
                self.status = replace(self.status, step=f"Starting {task.name}", gives_way=False)
                return
            self._begin(task)

    def cancel(self) -> None:
        """Stop the work when it next reports progress, unless it has changed the run by then."""
        with self._lock:
            if self.status.state == "running":
                self._cancelled = True
                self._waiting = None
                self._show("Stopping", 0, 0)

    def dismiss(self, number: int) -> None:
        """Forget how a task ended, once someone has been told."""
        with self._lock:
            if self.status.number == number and self.status.state != "running":
                self.status = Status("idle", number=number)

    def _begin(self, task: Task) -> None:
        self._task = task
        self._cancelled = False
        number = self.status.number + 1
        self._waiting = None
        self.status = Status(
            "running",
            name=task.name,
            number=number,
            can_cancel=True,
            step=f"Starting {task.name}",
            started=time.time(),
            gives_way=task.gives_way,
        )
        threading.Thread(target=self._run, daemon=True).start()

    def _heard(self, what: str, done: int, total: int) -> None:
        with self._lock:
            if self._cancelled and not self._task.stored():
                raise _Cancelled
            self._show("" if self._task.gives_way else what, done, total)

    def _show(self, what: str, done: int, total: int) -> None:
        stored = self._task.stored()
        if self._cancelled and stored:
            what = "Too late to cancel. Finishing"
        can_cancel = not (self._cancelled or stored)
        left = self._seconds_left(done, total)
        self.status = replace(
            self.status, what=what, done=done, total=total, can_cancel=can_cancel, seconds_left=left
        )

    def _seconds_left(self, done: int, total: int) -> float | None:
        """The pace is measured from a part's first advance, which may also have loaded a model."""
        since, done_then = self._pace_from
        if not done_then or done < done_then:
            self._pace_from = (time.monotonic(), done)
            return None
        if done == done_then:
            return None
        return (time.monotonic() - since) * (total - done) / (done - done_then)

    def _take_steps(self) -> None:
        steps = self._task.steps
        self._steps_before = 0
        for number, step in enumerate(steps, start=1):
            self._steps_after = len(steps) - number
            self._show_step(step.title, 1, 1, is_counted=not step.has_steps)
            step.work()
            self._steps_before += self._steps_in_hand

    def _heard_step(self, title: str, number: int, count: int) -> None:
        self._heard("", 0, 0)
        if not self._task.gives_way:
            self._show_step(title, number, count)

    def _show_step(self, title: str, number: int, count: int, *, is_counted: bool = True) -> None:
        """``number`` and ``count`` are within the task's step in hand."""
        self._steps_in_hand = count
        count_in_all = self._steps_before + count + self._steps_after
        line = progress.step_line(title, self._steps_before + number, count_in_all)
        with self._lock:
            self.status = replace(self.status, step=line if is_counted else title)
            if not self._cancelled:
                self._show("", 0, 0)

    def _run(self) -> None:
        name = self._task.name
        following = None
        try:
            with progress.listen(self._heard, on_step=self._heard_step):
                self._take_steps()
            following = self._task.then()
            state = "done"
            what = ""
        except _Cancelled:
            state = "cancelled"
            what = f"Cancelled {name}. It changed nothing."
        except InputError as error:
            state = "failed"
            what = told(error)
        except Exception:
            progress.log.exception("%s failed.", name.capitalize())
            state = "failed"
            what = f"{name.capitalize()} failed. The terminal running the review says why."
        with self._lock:
            if state == "done" and self._cancelled:
                what = f"Too late to cancel: {name} had already finished."
            if self._waiting:
                self._begin(self._waiting)
            elif following and not self._cancelled:
                self._begin(following)
            else:
                self.status = Status(state, what, name=name, number=self.status.number)
