"""The fast CPU path: convert once, and keep the result in the cache."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from unspur.cache import ArrayCache
from unspur.encode.int8.queue import Queue, cpu_settings
from unspur.errors import InputError
from unspur.files import atomic

# By layer, the tokens left after its attention, of 196. Measured for the default encoder alone:
# merging earlier loses fine detail, and merging again later loses much and saves little.
# Runs and caches record these names, so different vectors need a new name.
MERGES: dict[str, dict[int, int]] = {"int8": {}, "int8-merged": {6: 112}}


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
        self._folder = folder
        self._merges = MERGES[numeric]
        self._cache = cache
        self._statistics = statistics
        self._mapped: list[np.ndarray] = []  # OpenVINO reads weights from these in place

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, d)`` unit vectors."""
        [vectors] = self._vector(pixels)
        return _unit(vectors[:, 0])

    def middle(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, h, w, width)`` float16 tokens after the first half of the layers."""
        [tokens] = self._middle(pixels)
        return _on_grid(tokens)

    def vectors_and_middle(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`vectors` and `middle`, from one pass."""
        vectors, tokens = self._vector(pixels, outputs=2)
        return _unit(vectors[:, 0]), _on_grid(tokens)

    def patches(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, h, w, d)`` unit vectors. No tokens are merged."""
        [vectors] = self._patches(pixels)
        return _on_grid(_unit(vectors))

    @cached_property
    def _vector(self) -> Queue:
        return Queue(self._compile("vector", merges=self._merges))

    @cached_property
    def _middle(self) -> Queue:
        return Queue(self._compile("middle", merges={}))

    @cached_property
    def _patches(self) -> Queue:
        return Queue(self._compile("patches", merges={}))

    def _compile(self, name: Any, *, merges: dict[int, int]) -> Any:
        """The graph called ``name``: from the cache if it is whole there, or else made anew."""
        from unspur.encode.int8.graph import vision_graph
        from unspur.encode.int8.ops import core, ov

        settings = cpu_settings()
        file = self._cache.file.with_suffix(f".{name}.blob")
        with suppress(OSError, ValueError):  # missing or empty
            saved = np.memmap(file, mode="c")
            if zlib.crc32(saved.data) == self._cache.get([name]).get(name):
                self._mapped.append(saved)
                blob = ov.Tensor(saved, shared_memory=True)
                return core.import_model(blob, "CPU", settings)
        try:
            graph = vision_graph(self._folder, self._statistics(), name, merges=merges)
        except SafetensorError as error:
            raise InputError(
                f"Cannot load the encoder in {self._folder}; delete it and fetch it again. {error}"
            ) from error
        compiled = core.compile_model(graph, "CPU", settings)
        exported = compiled.export_model().getbuffer()
        with suppress(OSError, InputError), atomic(file) as draft:  # only a shortcut
            draft.write_bytes(exported)
            self._cache.put([name], [np.array(zlib.crc32(exported))])
        return compiled


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _on_grid(tokens: np.ndarray) -> np.ndarray:
    side = round(tokens.shape[1] ** 0.5)
    return tokens.reshape(len(tokens), side, side, -1)
