"""Running the user's network on files and pictures: the pipeline, the runtime and the cache."""

import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unspur.cache import (
    READER_VERSION,
    ArrayCache,
    Computed,
    Found,
    Missing,
    cached,
    compute_missing,
    content_keys,
    digest,
)
from unspur.data.boxes import Box
from unspur.data.images import UnreadableImage, open_image
from unspur.data.scale import PixelScale
from unspur.encode import hardware
from unspur.encode.stream import Job, Stages, batch_size, batches, pixel_keys, read_ahead, run_files
from unspur.errors import InputError
from unspur.models import converted
from unspur.models.converted import Converted
from unspur.models.network import Network, sample_pictures
from unspur.models.resizing import WHOLE, Resizing, measured_box
from unspur.progress import bar, doing, log

VALUES = "values"
"""The name of the one array in what `Runner.files` finds."""

_LOADED_AT_ONCE = 64
_CPU_BATCH = 8  # larger batches leave the CPU's cache, and are slower
# Mean grey levels by which Pillow alone may differ from the model's own preprocessing.
_EXACT_LEVELS = 1e-3
_FAST_LEVELS = 1.0


@dataclass(frozen=True)
class Shipment:
    """A saved model's files, and how a machine that has a copy of them opens it."""

    files: list[Path]
    open: Callable[[Path], "Runner"]


class Runner:
    """Gives `Network.outputs` for files and pictures."""

    def __init__(
        self,
        network: Network,
        loader: Callable[[str], Any] | None,
        shipment: Shipment | None = None,
    ) -> None:
        self.network = network
        self.loader = loader
        self._shipment = shipment
        self.scale: PixelScale | None = None
        self.example: Any = None  # a prepared image, once the network has been inspected
        self._preprocessing = ""
        self._fast_pictures = 0
        self._checked_conversion = False
        self._converting = threading.Lock()
        self._measured_box = lru_cache(1024)(partial(measured_box, network.transform))
        if loader is None:  # with a loader, only the user's own files are known to fit
            self._inspect(sample_pictures()[0])
            self._preprocessing = digest(
                *(_content(network.prepare(one)) for one in sample_pictures())
            )

    def open(self, file: str, *, at_least: int | None = None) -> Any:
        """An image as the model's transform takes it, or None if it cannot be read."""
        try:
            if self.loader:
                return self.loader(file)
            return open_image(file, at_least=at_least, scale=self.scale)
        except (UnreadableImage, OSError):
            return None

    def inspect_with(self, files: Sequence[str]) -> None:
        """With a loader, find the network's layers on the first of ``files`` that can be read."""
        for file in files:
            if self.example is not None:
                return
            image = self.open(file)
            if image is not None:
                self._inspect(image)

    def around(self, network: Network) -> "Runner":
        """A runner for the same model with other weights."""
        other = Runner(network, self.loader)
        other.scale = self.scale
        if other.example is None and self.example is not None:
            network.inspect(self.example)
            other.example = self.example
        return other

    def prepare(self, *, fast: bool) -> Callable[[Any], Any]:
        """The quickest function from a picture to an input of the network."""
        resizing = None if self.loader else self._resizing(fast=fast)
        return resizing or self.network.prepare

    def box(self, picture: Any) -> Box:
        """The part of a picture that the network sees."""
        if not isinstance(picture, Image.Image):
            return WHOLE
        resizing = self._resizing(fast=True)
        return resizing.box(picture.size) if resizing else self._measured_box(picture.size)

    def files(self, files: Sequence[str], *, fast: bool, ray: str | None = None) -> Found:
        """The `VALUES` of each file, through the cache."""
        files = [str(file) for file in files]
        if self.loader is not None:
            return self._loaded(files, fast)
        keys = content_keys(files)
        stored_as = pixel_keys(files, keys, self.scale)
        conversion = self._conversion_for(files, stored_as) if fast else None

        def compute(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            jobs = Job.of(missing, files, keys)
            if ray and self._shipment:
                return self._on_ray(jobs, self._shipment, ray, fast, conversion)
            if ray:
                log.info("A model made of Python objects runs on this machine, not on Ray.")
            return run_files(jobs, self._stages(fast, conversion))

        namespaces = {VALUES: self._namespace(fast, conversion)}
        return compute_missing(namespaces, stored_as, compute, progress="Running the model")

    def pictures(self, pictures: Sequence[Any], *, fast: bool) -> np.ndarray:
        """The values of one or more pictures in memory. Not cached."""
        conversion = self._conversion_for_pictures(pictures) if fast else None
        return self._picture_outputs(pictures, fast, conversion)

    def cached_pictures(
        self, pictures: Sequence[Image.Image], *, progress: str | None = None
    ) -> np.ndarray:
        """Fast values of pictures in memory, cached by their pixels."""
        conversion = self._conversion_for_pictures(pictures)

        def compute(rows: list[int]) -> np.ndarray:
            missing = [pictures[row] for row in rows]
            return self._picture_outputs(missing, fast=True, conversion=conversion)

        keys = [digest(np.asarray(picture)) for picture in pictures]
        namespace = self._namespace(fast=True, conversion=conversion)
        return cached(namespace, keys, compute, batch_size=4 * batch_size(), progress=progress)

    def _inspect(self, image: Any) -> None:
        prepared = self.network.prepare(image)
        if _content(prepared) != _content(self.network.prepare(image)):
            raise InputError("The transform is random. Pass the one that you evaluate with.")
        self.network.inspect(prepared)
        self.example = prepared

    def _resizing(self, *, fast: bool) -> Resizing | None:
        """What may stand in for the model's own preprocessing."""
        resizing = self.network.resizing
        if resizing is None or not (fast or resizing.by_pillow):
            return None
        tolerance = _FAST_LEVELS if fast else _EXACT_LEVELS
        return resizing if self._resizing_error <= tolerance else None

    @cached_property
    def _resizing_error(self) -> float:
        resizing = self.network.resizing
        return resizing.difference(self.network.transform) if resizing else np.inf

    def _namespace(self, fast: bool, conversion: Converted | None) -> str | None:
        network = conversion.name if conversion else self.network.namespace(fast=fast)
        if network is None:
            return None
        is_reduced = fast and self._resizing(fast=True) is not None
        reading = f"{READER_VERSION} {self._preprocessing} {is_reduced}"
        return f"model {VALUES} {digest(network, reading)}"

    def _outputs(
        self, prepared: Sequence[Any], fast: bool, conversion: Converted | None
    ) -> np.ndarray:
        if conversion:
            values = conversion.outputs([self.network.graph_input(one) for one in prepared])
        else:
            run = partial(self.network.outputs, fast=fast)
            size = batch_size() if self.network.on_gpu else max(_CPU_BATCH, hardware.threads())
            parts = []
            for batch in batches(prepared, size):
                parts += hardware.within_memory(run, batch)
            values = np.concatenate(parts)
        if np.isnan(values).any() or np.isposinf(values).any():
            raise InputError("The model's outputs hold NaN. Check its weights and preprocessing.")
        return values

    def _picture_outputs(
        self, pictures: Sequence[Any], fast: bool, conversion: Converted | None
    ) -> np.ndarray:
        size = 4 * batch_size()
        prepared = read_ahead(self.prepare(fast=fast), pictures, size, processes=False)
        parts = [self._outputs(batch, fast, conversion) for batch in batches(prepared, size)]
        return np.concatenate(parts)

    def _stages(self, fast: bool, conversion: Converted | None) -> Stages:
        def run(prepared: list[Any], _names: object) -> dict[str, np.ndarray]:
            return {VALUES: self._outputs(prepared, fast, conversion)}

        def read(file: str, _names: object) -> Any:
            return self.network.prepare(open_image(file, scale=self.scale))

        resizing = self._resizing(fast=fast)
        return Stages(
            partial(resizing.read_file, reduced=fast, scale=self.scale) if resizing else read,
            run,
            batch_size() if self.network.on_gpu else 4 * batch_size(),
            processes=resizing is not None,
            background=self.network.format not in ("function", "module"),  # the user's own code
        )

    def _on_ray(
        self,
        jobs: list[Job],
        shipment: Shipment,
        address: str,
        fast: bool,
        conversion: Converted | None,
    ) -> Generator[list[Computed], None, None]:
        from unspur.encode.cluster import RemoteModel, run_on_ray

        scale = self.scale

        def stages(folder: Path) -> Stages:
            runner = shipment.open(folder)
            runner.scale = scale
            return runner._stages(fast, conversion)

        name = digest(*(file.name for file in shipment.files), *content_keys(shipment.files))
        model = RemoteModel(name, shipment.files, stages, self.network.on_gpu)
        return run_on_ray(jobs, model, address)

    def _loaded(self, files: list[str], fast: bool) -> Found:
        """A loader cannot be hashed, but what it loads can. So every file is loaded each time."""
        self.inspect_with(files)
        arrays: dict[str, np.ndarray] = {}
        ok = np.zeros(len(files), bool)
        if self.example is None:  # not one file can be loaded
            return Found(arrays, ok, _loader_failures(ok))
        conversion = self._conversion if fast else None
        with bar("Running the model", len(files)) as advance:
            for rows in batches(range(len(files)), _LOADED_AT_ONCE):
                images = [self.open(files[row]) for row in rows]
                found = self._of_images(images, fast, conversion)
                for name, part in found.arrays.items():
                    if name not in arrays:
                        arrays[name] = np.zeros((len(files), *part.shape[1:]), part.dtype)
                    arrays[name][rows] = part
                ok[rows] = found.ok
                advance(len(rows))
        return Found(arrays, ok, _loader_failures(ok))

    def _of_images(self, images: list[Any], fast: bool, conversion: Converted | None) -> Found:
        prepared = [None if image is None else self.network.prepare(image) for image in images]

        def compute(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            rows = [one.row for one in missing]
            values = self._outputs([prepared[row] for row in rows], fast, conversion)
            yield Computed.each(rows, {VALUES: values})

        keys = ["" if one is None else _content(one) for one in prepared]
        namespaces = {VALUES: self._namespace(fast, conversion)}
        return compute_missing(namespaces, keys, compute)

    @cached_property
    def _conversion(self) -> Converted | None:
        """The conversion in use. One that an earlier command made costs little to open."""
        return converted.stored(self._name) if converted.is_possible(self.network) else None

    @cached_property
    def _name(self) -> str:
        return digest(self.network.namespace(fast=False) or "", self._preprocessing)

    def _conversion_for(self, files: list[str], keys: list[str]) -> Converted | None:
        """Convert, or check again, if enough of ``files``, and half of them, are not cached."""
        if not self._would_check(len(files)):
            return self._conversion
        namespace = self._namespace(fast=True, conversion=self._conversion)
        known = {key for key, _ in ArrayCache(namespace or "").items(keys)}
        new = set(keys) - known - {""}
        if self._would_check(len(new)) and 2 * len(new) >= len(keys):
            by_key = dict(zip(keys, files, strict=True))
            opened = (self.open(by_key[key]) for key in sorted(new)[: converted.EXAMPLES])
            self._check(picture for picture in opened if picture is not None)
        return self._conversion

    def _conversion_for_pictures(self, pictures: Sequence[Any]) -> Converted | None:
        if self.example is None:
            self._inspect(pictures[0])
        self._fast_pictures += len(pictures)
        if self._conversion is None and self._would_check(self._fast_pictures):
            step = max(1, len(pictures) // converted.EXAMPLES)
            self._check(pictures[::step][: converted.EXAMPLES])
        return self._conversion

    def _would_check(self, images: int) -> bool:
        possible = not self._checked_conversion and converted.is_possible(self.network)
        return possible and converted.pays_off(self.network, images)

    def _check(self, pictures: Iterable[Any]) -> None:
        """Settle, once, on a conversion that agrees with the network on ``pictures``."""
        doing("Checking a faster copy of the model")
        prepare = self.prepare(fast=True)
        examples = [prepare(picture) for picture in pictures]
        with self._converting:
            if len(examples) > converted.EXAMPLES // 2 and not self._checked_conversion:
                earlier = self._conversion
                self._conversion = converted.convert(self.network, self._name, examples, earlier)
                self._checked_conversion = True


def _loader_failures(ok: np.ndarray) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(~ok).tolist(), "the loader failed")


def _content(prepared: Any) -> str:
    if isinstance(prepared, Mapping):
        return digest(*map(_content, prepared.values()))
    return digest(np.asarray(prepared.cpu() if hasattr(prepared, "cpu") else prepared))
