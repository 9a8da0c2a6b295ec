"""Running a network on Ray Data. Files travel as bytes, and only the driver stores results."""

import logging
import math
import os
import socket
import tempfile
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
from safetensors.numpy import load, save

from unspur.cache import Computed
from unspur.encode.stream import Job, Stages, run_files
from unspur.errors import InputError
from unspur.files import atomic, cache_dir

RETRIES = 3
FILES_PER_TASK = 64
_WAVE_BYTES = 1 << 30  # the most that the driver reads ahead
_WAVE_FILES = 100_000
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}

_loaded: dict[str, Stages] = {}  # on a worker: the model of the call that it last served


@dataclass(frozen=True)
class RemoteModel:
    """What a worker needs to run a model: ``stages`` is called once, on its copy of ``files``."""

    name: str  # tells models apart in a worker's cache folder
    files: list[Path]
    stages: Callable[[Path], Stages]
    gpu: bool


def run_on_ray(
    jobs: list[Job], model: RemoteModel, address: str
) -> Generator[list[Computed], None, None]:
    """Like `run_files`, in any order."""
    with _connected(address) as ray:
        context = ray.data.DataContext.get_current()
        context.issue_detectors_config.detectors = []  # they need the dashboard
        files = {file.name: ray.put(file.read_bytes()) for file in model.files}
        gpu = model.gpu and "GPU" in ray.cluster_resources()
        call = uuid.uuid4().hex
        for wave in _waves(jobs):
            blocks = math.ceil(len(wave) / FILES_PER_TASK)
            computed = ray.data.from_items(wave, override_num_blocks=blocks).map_batches(
                _work,
                fn_args=(call, model, files),
                batch_format="pyarrow",
                num_gpus=1 if gpu else 0,
                max_calls=0,  # keep the process, and so its model, between tasks
                max_retries=RETRIES,
            )
            try:
                for table in computed.iter_batches(batch_size=None, batch_format="pyarrow"):
                    yield [
                        Computed(one["row"], load(one["arrays"]), one["failure"])
                        for one in table.to_pylist()
                    ]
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
    """The jobs with their files' bytes, as many at a time as the driver may hold."""
    wave: list[dict[str, Any]] = []
    held = 0
    for index, job in enumerate(jobs):
        data = b""  # fails the worker's check of the key, if the file has gone since
        with suppress(OSError):
            data = Path(job.file).read_bytes()
        wave.append({"row": job.row, "data": data, "key": job.key, "names": " ".join(job.names)})
        held += len(data)
        if held >= _WAVE_BYTES or len(wave) == _WAVE_FILES or index == len(jobs) - 1:
            yield wave
            wave = []
            held = 0


def _work(table: Any, call: str, model: RemoteModel, files: dict[str, Any]) -> Any:
    """One task, on a worker."""
    import ray

    if call not in _loaded:
        folder = cache_dir().resolve() / "models" / model.name
        for name, reference in files.items():
            if not (folder / name).exists():
                with atomic(folder / name) as draft:
                    draft.write_bytes(ray.get(reference))
        _loaded.clear()
        _loaded[call] = replace(model.stages(folder), processes=False)
    with tempfile.TemporaryDirectory() as private:
        jobs = []
        for one in table.to_pylist():
            file = Path(private, str(one["row"]))
            file.write_bytes(one["data"])
            jobs.append(Job(one["row"], str(file), one["key"], tuple(one["names"].split())))
        rows = []
        for batch in run_files(jobs, _loaded[call]):
            for one in batch:
                arrays = {name: np.array(array, order="C") for name, array in one.arrays.items()}
                rows.append({"row": one.row, "arrays": save(arrays), "failure": one.failure})
    return type(table).from_pylist(rows)
