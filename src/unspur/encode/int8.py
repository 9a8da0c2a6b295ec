"""The fast CPU path: convert once, check against full precision, keep the result in the cache."""

import json
import os
import platform
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from unspur.encode import hardware
from unspur.encode.cache import ArrayCache
from unspur.encode.calibration import calibration, sample
from unspur.encode.pixels import Preprocessing
from unspur.encode.spec import EncoderSpec
from unspur.errors import InputError
from unspur.files import atomic
from unspur.progress import log

# Tokens left after a layer's attention, of 196. Measured for the default encoder alone.
KEEP = {"int8": {}, "int8-merged": {5: 136, 8: 88, 10: 64}}
# The least mean cosine to full precision on the sample, once its mean vector is taken away.
_LEAST_AGREEMENT = 0.96
_LEAST_WIDTH = 256  # a narrower model is done before its conversion would be


def suits(folder: Path) -> bool:
    """Whether a model is of a kind and size to convert."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        vision = config["vision_config"]
    except (ValueError, KeyError):
        return False
    return (
        config.get("model_type") in ("clip", "siglip")
        and vision.get("hidden_act", "gelu") in ("gelu", "gelu_pytorch_tanh", "quick_gelu")
        and vision.get("hidden_size", _LEAST_WIDTH) >= _LEAST_WIDTH
        and (folder / "model.safetensors").exists()
    )


class Int8Tower:
    """The image tower in OpenVINO, for ``(n, side, side, 3)`` uint8 arrays. It needs no torch."""

    def __init__(self, spec: EncoderSpec, folder: Callable[[], Path]) -> None:
        self.spec, self._folder = spec, folder
        # A compiled model, and how well it did, hold for one runtime on one kind of CPU.
        machine = [version("openvino"), platform.machine(), *sorted(hardware.cpu_flags())]
        machine.append(os.environ.get("ONEDNN_MAX_CPU_ISA", ""))
        self._cache = ArrayCache(f"converted {spec.numeric} {spec.revision} {machine}")
        self._lock = threading.Lock()
        self._mapped: list[np.ndarray] = []  # OpenVINO reads weights from these in place

    @cached_property
    def sound(self) -> bool:
        """Whether the conversion agrees with full precision on this machine."""
        agreement = self._cache.get(["agreement"]).get("agreement")
        if agreement is None:
            log.info("Converting %s for this CPU, once.", self.spec.name)
            exact = self._calibration["vectors"].astype(np.float32)
            fast = self._run(self._whole, sample(Preprocessing.read(self._folder())))[:, 0]
            cosines = _unit(exact - exact.mean(0)) * _unit(fast - exact.mean(0))
            agreement = cosines.sum(1).mean()
            self._cache.put(["agreement"], [agreement])
        return bool(agreement >= _LEAST_AGREEMENT)

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, d)`` unit vectors."""
        self._require_sound()
        return self._run(self._whole, pixels)[:, 0]

    def patches(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, h, w, d)`` unit vectors. No tokens are merged."""
        self._require_sound()
        tokens = self._run(self._patchwise, pixels)
        side = round(tokens.shape[1] ** 0.5)
        return tokens.reshape(len(tokens), side, side, -1)

    def _require_sound(self) -> None:
        if not self.sound:
            raise InputError(
                f"This run's {self.spec.numeric} encoder strays from full precision on this "
                "machine. Use the machine that made the run, or start a new run here."
            )

    @cached_property
    def _calibration(self) -> dict[str, np.ndarray]:
        return calibration(self._folder(), self.spec.revision)

    @cached_property
    def _whole(self) -> Any:
        return self._compile("whole", keep=KEEP[self.spec.numeric])

    @cached_property
    def _patchwise(self) -> Any:
        return self._compile("patches", patches=True)

    def _compile(self, name: str, **options: Any) -> Any:
        """A queue in which each core works on a picture of its own."""
        from unspur.encode.graph import ov, vision_graph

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
                return ov.AsyncInferQueue(ov.Core().import_model(blob, "CPU", settings))
        try:
            graph = vision_graph(self._folder(), self._calibration, **options)
        except SafetensorError as error:
            raise InputError(
                f"Cannot load the encoder in {self._folder()}; fetch it again. {error}"
            ) from error
        compiled = ov.Core().compile_model(graph, "CPU", settings)
        exported = compiled.export_model().getbuffer()
        with suppress(OSError, InputError), atomic(file) as draft:  # only a shortcut
            draft.write_bytes(exported)
            self._cache.put([name], [np.array(zlib.crc32(exported))])
        return ov.AsyncInferQueue(compiled)

    def _run(self, queue: Any, pixels: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(pixels), *queue[0].get_output_tensor().shape), np.float32)
        with self._lock:
            queue.set_callback(
                lambda request, row: np.copyto(outputs[row], request.get_output_tensor().data)
            )
            try:
                for row, picture in enumerate(pixels):
                    queue.start_async([picture], row)
            finally:
                queue.wait_all()
        return _unit(outputs[:, 0])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
