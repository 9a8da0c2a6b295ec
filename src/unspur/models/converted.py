"""The user's model in OpenVINO, at the lowest precision that agrees with it on their images."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from unspur.cache import ArrayCache, digest
from unspur.encode import hardware
from unspur.encode.calibration import agreement
from unspur.encode.int8.queue import Queue, cpu_settings
from unspur.errors import InputError
from unspur.models.network import Network, first_line
from unspur.progress import log

EXAMPLES = 32
"""Pictures for a conversion: half to set its ranges, and half to check it."""

LEAST_IMAGES = 400
LEAST_OPERATIONS_A_CORE = 1.5e12
"""With fewer images or operations, PyTorch is done before a conversion would have paid off."""

_MOST_PARAMETERS = 200_000_000
_LEAST_FEATURE_AGREEMENT = 0.98  # a cosine, less the mean that all pictures share
_LARGEST_LOGIT_ERROR = 0.15  # as a share of how much the logits differ between pictures
_PRECISIONS = ("int8", "bf16", "f32")


@dataclass(frozen=True)
class Converted:
    """A graph in OpenVINO's own format that gives the network's values."""

    precision: str
    xml: bytes
    weights: bytes

    @cached_property
    def name(self) -> str:
        """Everything that decides its outputs."""
        return digest(self.precision, self.xml, self.weights, version("openvino"))

    def outputs(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """As `Network.outputs`, for arrays from `Network.graph_input`."""
        [values] = self._queue(inputs)
        return values.reshape(len(values), -1).astype(np.float32)

    def agrees(self, network: Network, examples: Sequence[Any], exact: np.ndarray) -> bool:
        """Whether what differs between ``examples`` is as in their ``exact`` values."""
        inputs = [network.graph_input(example) for example in examples]
        fast = self.outputs(inputs)
        with np.errstate(all="ignore"):  # examples that are all alike prove nothing
            if network.layer is not None:
                if not agreement(fast, exact) >= _LEAST_FEATURE_AGREEMENT:
                    return False
                fast = network.layer(fast)
                exact = network.layer(exact)
            if exact.shape[1] > 1:  # a number added to every logit changes nothing
                fast = fast - fast.mean(1, keepdims=True)
                exact = exact - exact.mean(1, keepdims=True)
            spread = np.linalg.norm(exact - exact.mean(0))
            return bool(np.linalg.norm(fast - exact) / spread <= _LARGEST_LOGIT_ERROR)

    @cached_property
    def _queue(self) -> Queue:
        from unspur.encode.int8.ops import core

        floats = "bf16" if self.precision == "bf16" else "f32"
        graph = core.read_model(self.xml, self.weights)
        return Queue(core.compile_model(graph, "CPU", cpu_settings(floats)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Converted, (self.precision, self.xml, self.weights)


def is_possible(network: Network) -> bool:
    """Whether this model, on this machine, is of a kind that gains."""
    fits = network.operations > 0 and network.parameters <= _MOST_PARAMETERS
    return fits and hardware.is_x86() and not network.on_gpu


def pays_off(network: Network, images: int) -> bool:
    """Whether so many images are done sooner with a conversion, its own cost included."""
    enough = images * network.operations >= LEAST_OPERATIONS_A_CORE * hardware.threads()
    return enough and images >= LEAST_IMAGES


def stored(name: str) -> Converted | None:
    """The conversion that was last made on this machine for the model called ``name``."""
    parts = ["precision", "xml", "weights"]
    found = _cache(name).get(parts)
    if len(found) < len(parts):
        return None
    precision = _PRECISIONS[found["precision"]]
    return Converted(precision, found["xml"].tobytes(), found["weights"].tobytes())


def convert(
    network: Network, name: str, examples: Sequence[Any], earlier: Converted | None
) -> Converted | None:
    """The fastest conversion that agrees with full precision on prepared ``examples``, if any.

    An ``earlier`` one is kept if it still agrees, as it may not on images of another kind.
    """
    to_fit = examples[::2]
    to_check = examples[1::2]
    exact = network.outputs(to_check, fast=False)
    if earlier is not None and earlier.agrees(network, to_check, exact):
        return earlier
    log.info("Converting the model for this machine, once.")
    try:
        inputs = [network.graph_input(example) for example in to_fit]
        fastest_first = candidates(network, inputs)
        made = next((one for one in fastest_first if one.agrees(network, to_check, exact)), None)
    except Exception as error:  # tracing runs the model's own code, which may raise anything
        log.info("It keeps its own runtime, as OpenVINO cannot run it (%s).", first_line(error))
        return None
    if made is not None:
        arrays = {
            "precision": np.array(_PRECISIONS.index(made.precision)),
            "xml": np.frombuffer(made.xml, np.uint8),
            "weights": np.frombuffer(made.weights, np.uint8),
        }
        with suppress(InputError):  # only a shortcut
            _cache(name).put(arrays.keys(), arrays.values())
    return made


def candidates(network: Network, inputs: list[np.ndarray]) -> Iterator[Converted]:
    """From the fastest to the most exact."""
    from unspur.models import quantise

    graph = network.openvino_graph(inputs[0])
    if quantise.suits(graph):
        with_squares = [_with_squares(pixels) for pixels in inputs[:4]]
        seen = quantise.ranges(graph, inputs + with_squares)
        for unrounded in (1, 4):  # the stem alone, then the first block too
            yield _saved("int8", quantise.quantised(graph, seen, unrounded=unrounded))
    if hardware.has_bf16():
        yield _saved("bf16", graph)
    yield _saved("f32", graph)


def _with_squares(pixels: np.ndarray) -> np.ndarray:
    """With a bright square on a dark one: experiments paste sharper edges than many images have."""
    edited = pixels.copy()
    height_and_width = np.argsort(pixels.shape)[-2:]  # wherever the channels are
    for margin, value in [(4, pixels.min()), (2.5, pixels.max())]:
        inner = [slice(None)] * pixels.ndim
        for axis in height_and_width:
            edge = int(pixels.shape[axis] / margin)
            inner[axis] = slice(edge, -edge)
        edited[tuple(inner)] = value
    return edited


def _saved(precision: str, graph: Any) -> Converted:
    from unspur.encode.int8.ops import ov

    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "graph.xml")
        ov.save_model(graph, xml, compress_to_fp16=False)
        return Converted(precision, xml.read_bytes(), xml.with_suffix(".bin").read_bytes())


def _cache(name: str) -> ArrayCache:
    return ArrayCache(f"conversion {name} {version('openvino')} {hardware.fingerprint()}")
