"""Running an OpenVINO graph with a picture on each core."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from unspur.encode import hardware


def cpu_settings(precision: str = "f32") -> dict[str, Any]:
    """How to compile a graph for `Queue`. Left alone, OpenVINO picks a precision by the CPU."""
    return {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": hardware.threads(),
        "NUM_STREAMS": str(hardware.threads()),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


class Queue:
    """A compiled graph for one picture, whose outputs have one row. Any thread may call it.

    OpenVINO's own queue calls Python from its threads, and can deadlock when it is freed.
    """

    def __init__(self, compiled: Any) -> None:
        # Two for each core, so that none idles while an earlier picture is waited for.
        self._requests = [compiled.create_infer_request() for _ in range(2 * hardware.threads())]
        self._outputs = compiled.outputs
        self._lock = threading.Lock()

    def __call__(
        self, pictures: Sequence[np.ndarray] | np.ndarray, *, outputs: int | None = 1
    ) -> list[np.ndarray]:
        """The graph's first few ``outputs``, or all, each with a row for every picture."""
        arrays = []
        for output in self._outputs[:outputs]:
            _, *row_shape = output.shape
            arrays.append(np.empty((len(pictures), *row_shape), output.element_type.to_dtype()))
        running: deque[tuple[int, Any]] = deque()

        def finish_oldest() -> None:
            row, request = running.popleft()
            request.wait()
            for index, array in enumerate(arrays):
                array[row] = request.get_output_tensor(index).data[0]

        with self._lock:
            try:
                for row, picture in enumerate(pictures):
                    if len(running) == len(self._requests):
                        finish_oldest()
                    request = self._requests[row % len(self._requests)]
                    running.append((row, request))
                    request.start_async([picture])
            finally:  # after Ctrl-C too, so that the next call finds no request busy
                while running:
                    finish_oldest()
        return arrays
