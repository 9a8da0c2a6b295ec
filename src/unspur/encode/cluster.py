"""Encoding on Ray Data. Files travel as bytes, and only the driver touches the embedding cache."""

import logging
import os
import socket
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock
from urllib.parse import urlsplit

import numpy as np

from unspur.encode.hub import model_files
from unspur.encode.spec import EncoderSpec
from unspur.encode.stream import Job, Result, encode_files
from unspur.errors import InputError
from unspur.files import atomic, cache_dir

if TYPE_CHECKING:
    from unspur.encode.encoder import Encoder

RETRIES = 3
FILES_PER_TASK = 64
_WAVE_BYTES = 1 << 30  # the most that the driver reads ahead
_WAVE_FILES = 100_000
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}


def encode_on_ray(
    jobs: list[Job], spec: EncoderSpec, address: str, make: "Callable[[EncoderSpec], Encoder]"
) -> Generator[list[Result], None, None]:
    """Like ``encode_files``, in any order. Each worker calls ``make`` once for its encoder."""
    with _connected(address) as ray:
        context = ray.data.DataContext.get_current()
        context.issue_detectors_config.detectors = []  # they need the dashboard
        folder = Path(spec.name)
        files = model_files(folder) if folder.is_absolute() else []
        model = {file.name: ray.put(file.read_bytes()) for file in files}
        gpu = spec.numeric == "fp16" and "GPU" in ray.cluster_resources()
        for wave in _waves(jobs):
            blocks = -(-len(wave) // FILES_PER_TASK)
            encoded = ray.data.from_items(wave, override_num_blocks=blocks).map_batches(
                _work,
                fn_args=(spec, model, make),
                batch_format="pyarrow",
                num_gpus=int(gpu),
                max_calls=0,  # keep the process, and so its model, between tasks
                max_retries=RETRIES,
            )
            try:
                for table in encoded.iter_batches(batch_size=None, batch_format="pyarrow"):
                    yield [_result(jobs, **row) for row in table.to_pylist()]
            except ray.exceptions.RayError as error:
                reason = str(error).strip().splitlines()[-1]
                raise InputError(
                    "Encoding on Ray stopped; finished images are kept. Check the workers' memory "
                    f"and that each has this version of unspur, then run again. {reason}"
                ) from error


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray started or joined in here listens on loopback and contacts nothing else.

    Left alone, Ray finds its own address by routing to a public one, and its API server asks three
    cloud metadata services where it runs, even with the dashboard and usage reports off.
    """
    with (
        mock.patch.dict(os.environ, _QUIET, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Ray, connected. A connection that the caller had already made is used and left open."""
    if find_spec("ray") is None:
        raise InputError("Encoding on Ray needs an extra: pip install 'unspur[ray]'")
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _QUIET))
        import ray

        if not ray.is_initialized():
            if address == "local" or _reach(address) in ("127.0.0.1", "::1", "localhost"):
                stack.enter_context(loopback_only())
            stack.callback(ray.shutdown)
            options = {"include_dashboard": False} if address == "local" else {}
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except Exception as error:  # a node that is slow to start raises this very class
                reason = str(error).strip().splitlines()[0]
                raise InputError(f"Cannot use Ray at {address!r}. {reason}") from error
        import ray.data

        # Ray Data retries without end unless told otherwise, by an option that it means to rename.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated", module=__name__)
        chatter = logging.getLogger("ray.data")
        stack.callback(chatter.setLevel, chatter.level)
        chatter.setLevel(logging.CRITICAL)
        yield ray


def _reach(address: str) -> str:
    """The host in ``address``, once it has answered. Ray itself would try for minutes."""
    if address == "auto":
        return ""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it needs a host and a port")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address!r} ({error}). Give its head's HOST:PORT, from a "
            "machine in the cluster, or 'local' to start one here."
        ) from error
    return parts.hostname


def _waves(jobs: list[Job]) -> Iterator[list[dict[str, Any]]]:
    wave: list[dict[str, Any]] = []
    held = 0
    for index, job in enumerate(jobs):
        data = b""  # fails the worker's check of the key, if the file has gone since
        with suppress(OSError):
            data = Path(job.file).read_bytes()
        wave.append(
            {"index": index, "data": data, "key": job.key, "whole": job.whole, "tiles": job.tiles}
        )
        held += len(data)
        if held >= _WAVE_BYTES or len(wave) == _WAVE_FILES or index == len(jobs) - 1:
            yield wave
            wave, held = [], 0


def _result(
    jobs: list[Job],
    index: int,
    vectors: bytes,
    width: int,
    measurements: bytes,
    failure: str,
    white: float,
) -> Result:
    if failure:
        return Result(jobs[index], failure=failure)
    rows = np.frombuffer(vectors, np.float16).reshape(-1, width or 1)
    return Result(jobs[index], rows, np.frombuffer(measurements, np.float32), guessed_white=white)


def _work(
    table: Any, spec: EncoderSpec, model: dict[str, Any], make: "Callable[[EncoderSpec], Encoder]"
) -> Any:
    """One task, on a worker."""
    import ray

    if model:
        folder = cache_dir() / "encoders" / spec.revision
        for name, reference in model.items():
            if not (folder / name).exists():
                with atomic(folder / name) as draft:
                    draft.write_bytes(ray.get(reference))
        spec = replace(spec, name=str(folder.resolve()))
    encoder = _encoder(make, spec)
    with tempfile.TemporaryDirectory() as private:
        jobs = []
        for row in table.to_pylist():
            file = Path(private, str(row["index"]))
            file.write_bytes(row["data"])
            jobs.append(Job(str(file), row["key"], row["whole"], row["tiles"]))
        done = encode_files(jobs, encoder.preprocessing, encoder.embed_pixels)
        rows = [
            {
                "index": int(Path(result.job.file).name),
                "vectors": result.vectors.tobytes(),
                "width": result.vectors.shape[-1],
                "measurements": result.measurements.tobytes(),
                "failure": result.failure,
                "white": result.guessed_white,
            }
            for results in done
            for result in results
        ]
    return type(table).from_pylist(rows)


@cache
def _encoder(make: "Callable[[EncoderSpec], Encoder]", spec: EncoderSpec) -> "Encoder":
    return make(spec)
