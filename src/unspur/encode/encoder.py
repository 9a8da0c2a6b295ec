"""The encoder as the rest of unspur sees it: files, pictures and phrases in, unit vectors out."""

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unspur.cache import ArrayCache, Computed, Missing, cached, compute_missing, content_keys
from unspur.data.depth import warn_if_mixed
from unspur.data.measure import MEASUREMENTS
from unspur.encode import hardware, hub, int8
from unspur.encode.calibration import agreement, calibration, sample
from unspur.encode.pixels import TILES, Preprocessing
from unspur.encode.spec import DEFAULT_ENCODER, DEFAULT_REVISION, PREPROCESSING, EncoderSpec
from unspur.encode.stream import Job, Result, batch_size, batches, encode_files
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.progress import log

if TYPE_CHECKING:
    from torch import Tensor, nn

    from unspur.encode.default_text import DefaultTextTower
    from unspur.encode.towers import ImageTower, TextTower

_NUMERICS = ("fp32", "bf16", "fp16", *int8.MERGES)
_LEAST_AGREEMENT = 0.96
_LEAST_WIDTH = 256  # a narrower model is done before it would be converted and checked


@dataclass(frozen=True)
class Encoded:
    """One row per file asked for. Rows that are not ``ok`` are zeros."""

    keys: list[str]  # content hashes
    vectors: np.ndarray  # (n, d) float16, unit length
    measurements: np.ndarray  # (n, len(MEASUREMENTS)) float32
    ok: np.ndarray  # (n,) bool
    failures: dict[str, str]  # file -> reason
    tiles: np.ndarray | None = None  # (n, len(TILES), d) float16, unit length


class Encoder:
    """An image-text model on one numeric path. Nothing is loaded until the cache falls short."""

    def __init__(self, spec: EncoderSpec) -> None:
        if spec.numeric not in _NUMERICS or spec.preprocessing != PREPROCESSING:
            raise InputError(
                f"This version of unspur cannot encode as {spec.preprocessing}, {spec.numeric}. "
                "Use the version that made the run, or start a new run."
            )
        self.spec = spec

    @classmethod
    def choose(cls, name: StrPath = DEFAULT_ENCODER, *, exact: bool = False) -> "Encoder":
        """The fastest checked path on this machine, or full precision if ``exact``.

        The first call on a CPU fetches the model, converts it and checks the conversion.
        """
        name, revision = hub.identify(str(name))

        def on(numeric: str) -> "Encoder":
            return cls(EncoderSpec(name, revision, PREPROCESSING, numeric))

        full = on("fp32")
        for fast in map(on, [] if exact else full._faster()):
            if fast._agrees:
                return fast
            log.info("%s strays from full precision as %s.", name, fast.spec.numeric)
        return full

    def images(
        self, files: Sequence[StrPath], *, tiles: bool = False, ray: str | None = None
    ) -> Encoded:
        """Encode and measure files, through the cache. An interrupted call resumes.

        ``tiles`` also encodes overlapping parts of each picture, in which small things stay
        visible. ``ray`` is the address of a Ray cluster to do the work, or ``"local"``.
        """
        names = [str(file) for file in files]
        keys = content_keys(names)
        kinds = ["images", "measures", *["tiles"] * tiles]

        def encode(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            jobs = [
                Job(names[one.row], keys[one.row], "images" in one.names, "tiles" in one.names)
                for one in missing
            ]
            rows = {job.key: one.row for job, one in zip(jobs, missing, strict=True)}
            whites: dict[str, float] = {}
            with closing(self._encode(jobs, ray)) as work:
                for results in work:
                    whites |= {r.job.file: r.guessed_white for r in results if r.guessed_white}
                    yield [Computed(rows[r.job.key], _arrays(r), r.failure) for r in results]
            warn_if_mixed(whites)

        namespaces = {kind: self._namespace(kind) for kind in kinds}
        found = compute_missing(namespaces, keys, encode, progress="Encoding images")
        vectors = found.array("images", lambda: [self._width()], np.float16)
        return Encoded(
            keys,
            vectors,
            found.array("measures", lambda: [len(MEASUREMENTS)], np.float32),
            found.ok,
            {names[row]: reason for row, reason in found.failures.items()},
            found.array("tiles", lambda: [len(TILES), vectors.shape[1]], np.float16)
            if tiles
            else None,
        )

    def cached(self, files: Sequence[StrPath]) -> np.ndarray:
        """``(n,)`` bool: which files :meth:`images` would not have to encode."""
        keys = content_keys(files)
        present = {key for key, _ in ArrayCache(self._namespace("images")).items(keys)}
        return np.array([key in present for key in keys], bool)

    def pictures(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """``(n, d)`` float32 unit vectors of pictures in memory. Not cached."""
        return self._apply(self.embed_pixels, pictures)

    def patches(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """``(n, h, w, d)`` float32 unit vectors, comparable with :meth:`texts`. Not cached.

        The grid covers the whole picture, so its cells are not square unless the picture is.
        """
        return self._apply(self._image_tower.patches, pictures)

    def texts(self, phrases: Sequence[str]) -> np.ndarray:
        """``(m, d)`` float32 unit vectors, through the cache."""
        if not len(phrases):
            return np.zeros((0, self._width()), np.float32)
        return cached(
            f"texts {self.spec.revision}",
            [phrase or " " for phrase in phrases],  # the empty key is no key
            lambda rows: self._text_tower.vectors([phrases[row] or " " for row in rows]),
            batch_size=batch_size(),
            progress="Encoding phrases",
        )

    def warm_text(self) -> None:
        """Load the text tower now, so that the first new phrase does not wait for it."""
        self._text_tower.vectors(["a photo"])

    def image_module(self) -> "tuple[nn.Module, Callable[[Image.Image], Tensor]]":
        """A float32 torch module from pixels to unit vectors, and what prepares its input."""
        from unspur.encode.towers import ImageModule

        module = ImageModule(self.folder)
        return module, module.preprocess

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, side, side, 3)`` uint8 to ``(n, d)`` float32 unit vectors."""
        vectors = self._image_tower.vectors(pixels)
        if not np.isfinite(vectors).all():
            raise InputError(
                f"The encoder {self.spec.name} overflows as {self.spec.numeric} on these images. "
                "Start a new run with --exact, or with another --encoder."
            )
        return vectors

    @cached_property
    def folder(self) -> Path:
        """Where the model's files are. The first use may download them."""
        return hub.model_folder(self.spec.name, self.spec.revision)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """The input size, resampling filter, mean and deviation."""
        return Preprocessing.read(self.folder)

    def _faster(self) -> list[str]:
        """The paths that would beat full precision on this machine, the fastest first."""
        if hardware.has_gpu():
            return ["fp16"]
        floats = ["bf16"] * hardware.has_bf16()
        if self.spec.revision == DEFAULT_REVISION:
            return ["int8-merged"] * hardware.is_x86() + floats
        try:
            config = json.loads((self.folder / "config.json").read_bytes())
            if config["vision_config"].get("hidden_size", _LEAST_WIDTH) < _LEAST_WIDTH:
                return []
        except (ValueError, KeyError):  # loading the model will say what is wrong with it
            return []
        return ["int8"] * (hardware.is_x86() and int8.suits(config, self.folder)) + floats

    @cached_property
    def _agrees(self) -> bool:
        """Whether this path agrees with full precision on this machine."""
        if self.spec.numeric == "fp32":
            return True
        found = self._converted.get(["agreement"]).get("agreement")
        if found is None:
            pixels = sample(self.preprocessing)
            log.info("Converting %s for this machine, once.", self.spec.name)
            found = np.array(agreement(self._tower.vectors(pixels), self._calibration["vectors"]))
            self._converted.put(["agreement"], [found])
        return bool(found >= _LEAST_AGREEMENT)

    @cached_property
    def _converted(self) -> ArrayCache:
        runtime = version("openvino" if self.spec.numeric in int8.MERGES else "torch")
        machine = [runtime, *hardware.fingerprint()]
        return ArrayCache(f"converted {self.spec.numeric} {self.spec.revision} {machine}")

    @cached_property
    def _calibration(self) -> dict[str, np.ndarray]:
        return calibration(self.folder, self.spec.revision)

    @cached_property
    def _image_tower(self) -> "ImageTower | int8.Int8Tower":
        """The tower, checked. A run keeps its path on any machine, or stops."""
        numeric = self.spec.numeric
        emulated = numeric == "fp16" or (numeric == "bf16" and not hardware.has_bf16())
        if emulated and not hardware.has_gpu():
            log.warning(
                "This run encodes as %s, which is slow on this machine. A new run made here would "
                "be faster.",
                numeric,
            )
        if not self._agrees:
            raise InputError(
                f"This run's {numeric} encoder strays from full precision on this machine. "
                "Use the machine that made the run, or start a new run here."
            )
        return self._tower

    @cached_property
    def _tower(self) -> "ImageTower | int8.Int8Tower":
        if (numeric := self.spec.numeric) in int8.MERGES:
            return int8.Int8Tower(self.folder, numeric, self._converted, lambda: self._calibration)
        from unspur.encode.towers import ImageTower

        return ImageTower(self.folder, numeric)

    @cached_property
    def _text_tower(self) -> "TextTower | DefaultTextTower":
        if self.spec.revision == DEFAULT_REVISION and not hardware.has_gpu():
            from unspur.encode.default_text import DefaultTextTower

            return DefaultTextTower(self.folder)
        from unspur.encode.towers import TextTower

        return TextTower(self.folder)

    def _namespace(self, kind: str) -> str:
        how = " ".join(MEASUREMENTS) if kind == "measures" else self.spec.numeric
        return f"{kind} {how} {self.spec.preprocessing} {self.spec.revision}"

    def _width(self) -> int:
        return self.pictures([]).shape[1]

    def _apply(
        self, model: Callable[[np.ndarray], np.ndarray], pictures: Sequence[Image.Image]
    ) -> np.ndarray:
        if not len(pictures):
            return self._apply(model, [Image.new("RGB", (1, 1))])[:0]
        pixels = map(self.preprocessing.whole, pictures)
        return np.concatenate([model(np.stack(batch)) for batch in batches(pixels, batch_size())])

    def _encode(self, jobs: list[Job], ray: str | None) -> Generator[list[Result], None, None]:
        if not ray:
            # In 8 bits each core has a picture of its own, and idles at the end of every batch.
            size = batch_size() * (4 if self.spec.numeric in int8.MERGES else 1)
            return encode_files(jobs, self.preprocessing, self.embed_pixels, size)
        from unspur.encode.cluster import encode_on_ray

        return encode_on_ray(jobs, self.spec, ray, type(self))


def _arrays(result: Result) -> dict[str, np.ndarray]:
    if result.failure:
        return {}
    arrays = {"measures": result.measurements}
    if result.job.whole:
        arrays["images"] = result.vectors[0]
    if result.job.tiles:
        arrays["tiles"] = result.vectors[-len(TILES) :]
    return arrays
