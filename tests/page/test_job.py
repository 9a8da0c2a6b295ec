import threading
import time
from unittest.mock import Mock

import pytest

from unspur import progress
from unspur.errors import InputError
from unspur.page.job import Job, Step, Task


def task(name, work, *rest, **options):
    return Task(name, [Step("Working", work)], *rest, **options)


def ending(job):
    while job.status.state == "running":
        time.sleep(0.005)
    return job.status


def paused(job, *, stored=False, reports_again=True, gives_way=False):
    """Start work that waits halfway. Returns the event that lets it go on, and what it finished."""
    halfway, go_on, finished = threading.Event(), threading.Event(), []

    def work():
        with progress.bar("Fitting", 2) as advance:
            advance(1)
            halfway.set()
            go_on.wait()
            if reports_again:
                advance(1)
        finished.append(True)

    job.start(task("the fix", work, lambda: stored, gives_way=gives_way))
    halfway.wait()
    return go_on, finished


def test_progress_shows_and_cancel_stops_the_work_before_its_end():
    job = Job()
    go_on, finished = paused(job)
    job.start(task("the fix", lambda: finished.append("twice")))  # a second click, or tab
    with pytest.raises(InputError, match="Wait for the fix"):
        job.start(task("the experiment", print))
    assert (job.status.what, job.status.done, job.status.total) == ("Fitting", 1, 2)
    job.cancel()
    go_on.set()
    assert ending(job).state == "cancelled"
    assert not finished

    job.start(task("the fix", lambda: finished.append(True)))
    assert (ending(job).state, job.status.what, finished) == ("done", "", [True])


@pytest.mark.parametrize("phase", [{"stored": True}, {"reports_again": False}])
def test_a_cancel_that_comes_too_late_says_so(phase):
    job = Job()
    go_on, finished = paused(job, **phase)
    job.cancel()
    go_on.set()
    assert ending(job).state == "done" and finished
    assert job.status.what == "Too late to cancel: the fix had already finished."


def test_bad_input_is_shown_once_and_a_crash_is_only_logged(caplog):
    errors = [InputError("Mark something first."), KeyError("/patients/ada.png")]

    def work():
        raise errors.pop(0)

    job = Job()
    job.start(task("the fix", work))
    first = ending(job)
    assert (first.state, first.what) == ("failed", "Mark something first.")
    job.start(task("the fix", work))
    ending(job)
    job.dismiss(first.number)
    assert job.status.state == "failed"
    assert "ada.png" not in job.status.what
    assert "ada.png" in caplog.text
    job.dismiss(job.status.number)
    assert job.status.state == "idle"


def test_work_that_gives_way_is_dropped_for_the_next():
    job = Job()
    go_on, finished = paused(job, gives_way=True)
    assert job.status.what == ""
    job.start(task("the experiment", lambda: finished.append("next")))
    go_on.set()
    assert (ending(job).state, job.status.name, finished) == ("done", "the experiment", ["next"])


def test_a_step_has_its_number_and_the_time_left_at_its_own_pace(monkeypatch):
    job, seen, now = Job(), [], [0.0]
    monkeypatch.setattr("unspur.page.job.time", Mock(monotonic=lambda: now[0], time=time.time))

    def work():
        with progress.bar("Fitting", 10) as advance:
            for seconds in (60, 2):
                now[0] += seconds
                advance(1)
                seen.append((job.status.step, job.status.seconds_left))

    job.start(Task("the fix", [Step("Reading", work), Step("Repairing", work)]))
    ending(job)
    steps = ("Step 1 of 2: Reading", "Step 2 of 2: Repairing")
    assert seen == [(step, left) for step in steps for left in (None, 16)]


@pytest.mark.parametrize(
    ("gives_way", "expected"),
    [
        (False, ["Step 1 of 3: Testing", "Step 2 of 3: Repairing", "Step 3 of 3: Comparing"]),
        (True, ["Step 1 of 2: Fixing", "Step 1 of 2: Fixing", "Step 2 of 2: Comparing"]),
    ],
)
def test_the_steps_of_the_work_take_the_place_of_its_own(gives_way, expected):
    job, seen = Job(), []

    def look():
        seen.append(job.status.step)

    def work():
        with progress.steps(["Testing", "Repairing"]) as begin:
            for title in ("Testing", "Repairing"):
                begin(title)
                look()

    job.start(Task("the fix", [Step("Fixing", work), Step("Comparing", look)], gives_way=gives_way))
    ending(job)
    assert seen == expected
