import threading
import time

import pytest

from unspur import progress
from unspur.errors import InputError
from unspur.page.job import Job, Task


def ending(job):
    while job.status.state == "running":
        time.sleep(0.005)
    return job.status


def paused(job, *, stored=False, reports_again=True):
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

    job.start(Task("the fix", work, lambda: stored))
    halfway.wait()
    return go_on, finished


def test_progress_shows_and_cancel_stops_the_work_before_its_end():
    job = Job()
    go_on, finished = paused(job)
    job.start(Task("the fix", lambda: finished.append("twice")))  # a second click, or tab
    with pytest.raises(InputError, match="Wait for the fix"):
        job.start(Task("the experiment", print))
    assert (job.status.what, job.status.done, job.status.total) == ("Fitting", 1, 2)
    job.cancel()
    go_on.set()
    assert ending(job).state == "cancelled"
    assert not finished

    job.start(Task("the fix", lambda: finished.append(True)))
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
    job.start(Task("the fix", work))
    first = ending(job)
    assert (first.state, first.what) == ("failed", "Mark something first.")
    job.start(Task("the fix", work))
    ending(job)
    job.dismiss(first.number)
    assert job.status.state == "failed"
    assert "ada.png" not in job.status.what
    assert "ada.png" in caplog.text
    job.dismiss(job.status.number)
    assert job.status.state == "idle"
