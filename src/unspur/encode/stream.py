"""The input pipeline of every network: decode ahead, in parallel, and store behind the model."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeVar

import numpy as np

from unspur.cache import Computed, Missing, content_keys
from unspur.data.images import UnreadableImage, reader_key
from unspur.data.scale import PixelScale
from unspur.encode.hardware import has_gpu, threads
from unspur.errors import InputError

T = TypeVar("T")
U = TypeVar("U")

SECONDS_BEFORE_PROCESSES = 0.5
"""About what processes cost to start.

They take over once the model has waited this long, if it stands to wait ten times as long again.
"""

_FILES_PER_TASK = 8


@dataclass(frozen=True)
class Job:
    """A file, its content key, and the names of the arrays that are wanted for it."""

    row: int
    file: str
    key: str
    names: tuple[str, ...]

    @classmethod
    def of(
        cls, missing: Iterable[Missing], files: Sequence[str], keys: Sequence[str]
    ) -> list["Job"]:
        return [cls(one.row, files[one.row], keys[one.row], one.names) for one in missing]


@dataclass(frozen=True)
class Stages:
    """How a network turns files into named arrays. Both stages are told the names wanted.

    ``read`` gives one file's input, or raises `UnreadableImage`. ``run`` maps a batch of those to
    arrays with a row for each.
    """

    read: Callable[[str, tuple[str, ...]], Any]
    run: Callable[[list[Any], tuple[str, ...]], Mapping[str, np.ndarray]]
    batch_size: int
    processes: bool = True  # whether ``read`` is light enough to send to another process
    background: bool = True  # whether ``run`` may be called from another thread


def pixel_keys(files: Sequence[str], keys: Sequence[str], scale: PixelScale | None) -> list[str]:
    """Cache keys for what is computed from pixels: content ``keys``, and how each file is read."""
    pairs = zip(files, keys, strict=True)
    return [key + reader_key(file, scale) if key else "" for file, key in pairs]


def batch_size() -> int:
    """Pictures per call to the model."""
    return 128 if has_gpu() else max(16, 2 * threads())


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of at most ``size`` items."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def run_files(jobs: Iterable[Job], stages: Stages) -> Generator[list[Computed], None, None]:
    """What `compute_missing` stores, a batch at a time."""

    def run(names: tuple[str, ...], batch: list[tuple[Job, Any]]) -> list[Computed]:
        # Only a file whose size or times have changed, or are very recent, is hashed again.
        keys = content_keys([job.file for job, _ in batch])
        failed = []
        ready = {}
        for (job, read), key in zip(batch, keys, strict=True):
            if isinstance(read, UnreadableImage):
                failed.append(Computed(job.row, failure=read.reason))
            elif key != job.key:
                failure = "it changed while it was being read; run again"
                failed.append(Computed(job.row, failure=failure))
            else:
                ready[job.row] = read
        arrays = stages.run(list(ready.values()), names) if ready else {}
        return failed + Computed.each(ready, arrays)

    jobs = sorted(jobs, key=lambda job: job.names)
    read = partial(_read, stages.read)
    inputs = read_ahead(read, jobs, stages.batch_size, processes=stages.processes)

    def calls() -> Iterator[Callable[[], list[Computed]]]:
        for names, alike in groupby(jobs, key=lambda job: job.names):
            for batch in batches(alike, stages.batch_size):
                yield partial(run, names, [(job, next(inputs)) for job in batch])

    with closing(inputs), ThreadPoolExecutor(1) as model:
        if not stages.background:
            for call in calls():
                yield call()
            return
        running: deque[Future[list[Computed]]] = deque()
        try:
            for call in calls():
                running.append(model.submit(call))
                if len(running) > 1:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            model.shutdown(cancel_futures=True)


def read_ahead(
    read: Callable[[T], U], items: Sequence[T], window: int, *, processes: bool = True
) -> Generator[U, None, None]:
    """``map(read, items)`` on all cores, about ``window`` items ahead of the consumer.

    Threads start at no cost, but share one interpreter and stop gaining after a few cores. So the
    work starts in threads, and moves to processes if the consumer is kept waiting. These never
    import ``__main__``, so scripts need no guard and notebooks work.
    """
    workers = threads()
    ahead = max(window // _FILES_PER_TASK, 2 * workers)
    may_move = processes and workers > 1 and not multiprocessing.current_process().daemon
    waited = 0.0
    done = 0
    tasks = batches(items, _FILES_PER_TASK)
    pending: deque[Future[list[U]]] = deque()
    with ExitStack() as stack:
        pool: Executor = ThreadPoolExecutor(workers)
        stack.callback(pool.shutdown, cancel_futures=True)
        try:
            while True:
                to_wait = waited * (len(items) - done) / max(done, 1)
                if may_move and min(waited, to_wait / 10) >= SECONDS_BEFORE_PROCESSES:
                    may_move = False
                    pool = _processes(workers, stack)
                for task in islice(tasks, ahead - len(pending)):
                    pending.append(pool.submit(_read_all, read, task))
                if not pending:
                    return
                start = time.monotonic()
                results = pending.popleft().result()
                waited += time.monotonic() - start
                done += len(results)
                yield from results
        except BrokenExecutor as error:
            raise InputError(
                "A process that reads images was killed, most likely for lack of memory. Run "
                "again with a lower OMP_NUM_THREADS: finished work is kept."
            ) from error


def _processes(workers: int, stack: ExitStack) -> Executor:
    """Workers that end with ``stack``."""
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
    )
    stack.callback(pool.shutdown, kill_workers=True)
    return pool


def _follow_parent(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and end if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _read_all(read: Callable[[T], U], items: list[T]) -> list[U]:
    return [read(item) for item in items]


def _read(read: Callable[[str, tuple[str, ...]], Any], job: Job) -> Any:
    try:
        return read(job.file, job.names)
    except UnreadableImage as error:
        return error
