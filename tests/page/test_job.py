import threading
import time

from unspur import progress
from unspur.errors import InputError
from unspur.page.job import Job, Status


def ending(job):
    while job.status.state == "running":
        time.sleep(0.005)
    return job.status


def test_progress_shows_and_cancel_stops_the_work_before_its_end():
    halfway, go_on, finished = threading.Event(), threading.Event(), []

    def work():
        with progress.bar("Fitting", 2) as advance:
            advance(1)
            halfway.set()
            go_on.wait()
            advance(1)
        finished.append(True)

    job = Job(work, lambda: None)
    job.start()
    halfway.wait()
    job.start()  # a second click, or a second tab
    assert job.status == Status("running", "Fitting", 1, 2)
    job.cancel()
    go_on.set()
    assert ending(job).state == "cancelled"
    assert not finished

    job.start()
    assert ending(job).state == "done"
    assert finished == [True]


def test_bad_input_is_shown_and_a_crash_is_only_logged(caplog):
    errors = [InputError("Mark something first."), KeyError("/patients/ada.png")]

    def work():
        raise errors.pop(0)

    job = Job(work, lambda: None)
    job.start()
    assert ending(job) == Status("failed", "Mark something first.")
    job.start()
    assert ending(job).state == "failed"
    assert "ada.png" not in job.status.what
    assert "ada.png" in caplog.text
