"""Running an OpenVINO graph with a picture on each core."""

import threading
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
    """A compiled graph for one picture, whose outputs have one row. Any thread may call it."""

    def __init__(self, compiled: Any) -> None:
        from unspur.encode.int8.ops import ov

        self._queue = ov.AsyncInferQueue(compiled)
        self._lock = threading.Lock()
        self._outputs = compiled.outputs

    def __call__(
        self, pictures: Sequence[np.ndarray] | np.ndarray, *, outputs: int | None = 1
    ) -> list[np.ndarray]:
        """The graph's first few ``outputs``, or all, each with a row for every picture."""
        arrays = []
        for output in self._outputs[:outputs]:
            _, *row_shape = output.shape
            arrays.append(np.empty((len(pictures), *row_shape), output.element_type.to_dtype()))

        def keep(request: Any, row: int) -> None:
            for index, array in enumerate(arrays):
                array[row] = request.get_output_tensor(index).data[0]

        with self._lock:
            self._queue.set_callback(keep)
            try:
                for row, picture in enumerate(pictures):
                    self._queue.start_async([picture], row)
            finally:
                self._queue.wait_all()
        return arrays
