"""The fast CPU path: convert once, and keep the result in the cache."""

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from unspur.cache import ArrayCache
from unspur.encode import hardware
from unspur.errors import InputError
from unspur.files import atomic

# A layer, and the tokens left after its attention, of 196. Measured for the default encoder alone:
# merging earlier loses fine detail, and merging again later loses much and saves little.
# Runs and caches record these names, so different vectors need a new name.
MERGES = {"int8": None, "int8-merged": (6, 112)}


def suits(config: dict[str, Any], folder: Path) -> bool:
    """Whether a model is of a kind to convert."""
    activation = config["vision_config"].get("hidden_act", "gelu")
    return (
        config.get("model_type") in ("clip", "siglip")
        and activation in ("gelu", "gelu_pytorch_tanh", "quick_gelu")
        and (folder / "model.safetensors").exists()
    )


class Int8Tower:
    """The image tower in OpenVINO, for ``(n, side, side, 3)`` uint8 arrays. It needs no torch.

    ``cache`` is this machine's own. ``statistics`` is called if there is anything to convert.
    """

    def __init__(
        self,
        folder: Path,
        numeric: str,
        cache: ArrayCache,
        statistics: Callable[[], dict[str, np.ndarray]],
    ) -> None:
        self._folder, self._merge = folder, MERGES[numeric]
        self._cache, self._statistics = cache, statistics
        self._mapped: list[np.ndarray] = []  # OpenVINO reads weights from these in place

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, d)`` unit vectors."""
        return self._whole(pixels)[:, 0]

    def patches(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, h, w, d)`` unit vectors. No tokens are merged."""
        tokens = self._patchwise(pixels)
        side = round(tokens.shape[1] ** 0.5)
        return tokens.reshape(len(tokens), side, side, -1)

    @cached_property
    def _whole(self) -> "_Queue":
        return _Queue(self._compile("whole", merge=self._merge))

    @cached_property
    def _patchwise(self) -> "_Queue":
        return _Queue(self._compile("patches", patches=True))

    def _compile(self, name: str, **options: Any) -> Any:
        from unspur.encode.int8.graph import ov, vision_graph

        settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # or it picks bfloat16 on some CPUs and not others
            "INFERENCE_NUM_THREADS": hardware.threads(),
            "NUM_STREAMS": str(hardware.threads()),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        file = self._cache.file.with_suffix(f".{name}.blob")
        with suppress(OSError, ValueError):  # missing or empty
            saved = np.memmap(file, mode="c")
            if zlib.crc32(saved.data) == self._cache.get([name]).get(name):
                self._mapped.append(saved)
                blob = ov.Tensor(saved, shared_memory=True)
                return ov.Core().import_model(blob, "CPU", settings)
        try:
            graph = vision_graph(self._folder, self._statistics(), **options)
        except SafetensorError as error:
            raise InputError(
                f"Cannot load the encoder in {self._folder}; delete it and fetch it again. {error}"
            ) from error
        compiled = ov.Core().compile_model(graph, "CPU", settings)
        exported = compiled.export_model().getbuffer()
        with suppress(OSError, InputError), atomic(file) as draft:  # only a shortcut
            draft.write_bytes(exported)
            self._cache.put([name], [np.array(zlib.crc32(exported))])
        return compiled


class _Queue:
    """A compiled model in which each core works on a picture of its own. Any thread may call it."""

    def __init__(self, compiled: Any) -> None:
        from unspur.encode.int8.graph import ov

        self._queue, self._lock = ov.AsyncInferQueue(compiled), threading.Lock()
        self._shape = compiled.output().shape

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        queue = self._queue
        outputs = np.empty((len(pixels), *self._shape), np.float32)
        with self._lock:
            queue.set_callback(
                lambda request, row: np.copyto(outputs[row], request.get_output_tensor().data)
            )
            try:
                for row, picture in enumerate(pixels):
                    queue.start_async([picture], row)
            finally:
                queue.wait_all()
        return outputs[:, 0] / np.linalg.norm(outputs[:, 0], axis=-1, keepdims=True)
