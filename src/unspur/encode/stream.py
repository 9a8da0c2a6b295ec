"""Encode a stream of files, decoding ahead and storing behind while the model works."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from unspur.cache import content_key
from unspur.data.images import UnreadableImage, open_image
from unspur.data.measure import open_and_measure
from unspur.encode.hardware import has_gpu, threads
from unspur.encode.pixels import Preprocessing

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Job:
    """One file, and which of its vectors are missing. Its measurements are always taken."""

    file: str
    key: str
    whole: bool
    tiles: bool


@dataclass(frozen=True)
class Result:
    """``vectors`` is ``(whole + tiles * t, d)``, the whole's first, unless it failed."""

    job: Job
    vectors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    measurements: np.ndarray = field(default_factory=lambda: np.zeros(0))
    failure: str = ""
    guessed_white: float = 0.0


def batch_size() -> int:
    """Pictures per call to the model."""
    return 128 if has_gpu() else max(16, 2 * threads())


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of at most ``size`` items."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def encode_files(
    jobs: Iterable[Job],
    preprocessing: Preprocessing,
    embed: Callable[[np.ndarray], np.ndarray],
    size: int | None = None,
) -> Generator[list[Result], None, None]:
    """Results in the order of ``jobs``, ``size`` at a time. ``embed`` maps pixels to vectors."""
    size = size or batch_size()

    def encode(batch: list[tuple[Result, list[np.ndarray]]]) -> list[Result]:
        pixels = [picture for _, pictures in batch for picture in pictures]
        vectors = (vector for part in batches(pixels, size) for vector in embed(np.stack(part)))
        return [
            replace(result, vectors=np.array(list(islice(vectors, len(pictures))), np.float16))
            for result, pictures in batch
        ]

    decoded = _ahead(lambda job: _decode(job, preprocessing), jobs, size, workers=threads())
    with closing(decoded):
        yield from _ahead(encode, batches(decoded, size), 1, workers=1)


def _decode(job: Job, preprocessing: Preprocessing) -> tuple[Result, list[np.ndarray]]:
    try:
        decoded, measurements = open_and_measure(job.file, at_least=preprocessing.side)
        pixels = [preprocessing.whole(decoded.image)] if job.whole else []
        if job.tiles:  # decoded again, so that asking for tiles never changes the whole's vector
            picture = open_image(job.file, at_least=preprocessing.tiled_side)
            pixels.extend(preprocessing.tiles(picture))
    except UnreadableImage as error:
        return Result(job, failure=error.reason), []
    if content_key(job.file) != job.key:
        return Result(job, failure="it changed while it was being read; run again"), []
    return Result(job, measurements=measurements, guessed_white=decoded.guessed_white), pixels


def _ahead(
    function: Callable[[T], U], items: Iterable[T], window: int, *, workers: int
) -> Generator[U, None, None]:
    """``map`` in threads, at most ``window`` items ahead of the consumer."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
