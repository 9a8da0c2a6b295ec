"""The input pipeline gives the same results in threads and in processes, and leaves nothing."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from encode.plain import Plain, write_noise
from numpy.testing import assert_array_equal

from unspur import InputError, cache
from unspur.encode import stream


@pytest.fixture
def in_processes(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(stream, "SECONDS_BEFORE_PROCESSES", 1e-12)


def test_work_moves_to_processes_midway_and_keeps_its_order(in_processes):
    items, pids = zip(*stream.read_ahead(lambda i: (i, os.getpid()), range(200), 16), strict=True)
    assert list(items) == list(range(200))
    assert pids[0] == os.getpid() != pids[-1]
    with pytest.raises(ProcessLookupError):
        os.kill(pids[-1], 0)


def test_processes_give_the_same_vectors_and_failures(in_processes, model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 100)
    files[90].write_text("not a picture")
    expected[90] = 0
    encoded = Plain.choose(model).images(files)
    assert_array_equal(encoded.vectors, expected)
    assert encoded.failures == {str(files[90]): "it is not an image in a known format"}


def test_readers_that_are_still_starting_end_with_a_killed_command():
    script = """
import os, signal
from contextlib import ExitStack
from unspur.encode import stream
stream._processes(2, ExitStack()).submit(int)
os.kill(os.getpid(), signal.SIGKILL)
"""
    # The output ends only when the last reader has.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGKILL


def test_a_killed_reader_says_what_to_do(in_processes):
    parent = os.getpid()
    with pytest.raises(InputError, match="OMP_NUM_THREADS"):
        list(stream.read_ahead(lambda _: os.getpid() == parent or os._exit(1), range(200), 16))


def test_a_script_without_a_main_guard_runs_once(model, tmp_path):
    _, expected = write_noise(tmp_path / "images", 60)
    (tmp_path / "script.py").write_text(f"""
import glob, numpy
from encode.plain import Plain
from unspur.encode import stream
print("started")
stream.SECONDS_BEFORE_PROCESSES = 0
numpy.save("out", Plain.choose({str(model)!r}).images(sorted(glob.glob("images/*"))).vectors)
""")
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("started\n", "")
    assert_array_equal(np.load(tmp_path / "out.npy"), expected)


def test_each_file_is_hashed_once(model, tmp_path, monkeypatch):
    files, _ = write_noise(tmp_path / "images", 20)
    encoder, hashed, original = Plain.choose(model), [], cache.content_key
    monkeypatch.setattr(cache, "_FRESH_NS", -(10**9))
    monkeypatch.setattr(cache, "content_key", lambda file: hashed.append(file) or original(file))
    encoder.images(files)
    assert sorted(f for f in hashed if str(f).endswith(".bmp")) == [str(file) for file in files]
