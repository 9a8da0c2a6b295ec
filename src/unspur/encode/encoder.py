"""The encoder as the rest of unspur sees it: files, pictures and phrases in, unit vectors out."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unspur.cache import ArrayCache, Computed, Found, Missing, cached, compute_missing, content_keys
from unspur.data.measure import MEASUREMENTS
from unspur.data.scale import PixelScale, warn_if_mixed
from unspur.encode import hardware, hub, int8
from unspur.encode.calibration import agreement, calibration, sample
from unspur.encode.pixels import TILES, Preprocessing
from unspur.encode.spec import DEFAULT_ENCODER, DEFAULT_REVISION, PREPROCESSING, EncoderSpec
from unspur.encode.stream import Job, Stages, batch_size, batches, pixel_keys, read_ahead, run_files
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.progress import log

if TYPE_CHECKING:
    from torch import Tensor, nn

    from unspur.encode.default_text import DefaultTextTower
    from unspur.encode.open_clip_towers import OpenClipTextTower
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
    patch_features: np.ndarray | None = None  # (n, h, w, width) float16: see `patch_features`


class Encoder:
    """An image-text model on one numeric path. Nothing is loaded until the cache falls short.

    ``scale`` is the data set's mapping to grey, for files that are deeper than 8 bits.
    """

    def __init__(self, spec: EncoderSpec, scale: PixelScale | None = None) -> None:
        if spec.numeric not in _NUMERICS or spec.preprocessing != PREPROCESSING:
            raise InputError(
                f"This version of unspur cannot encode as {spec.preprocessing}, {spec.numeric}. "
                "Use the version that made the run, or start a new run."
            )
        self.spec = spec
        self.scale = scale

    @classmethod
    def choose(cls, name: StrPath = DEFAULT_ENCODER, *, exact: bool = False) -> "Encoder":
        """The fastest checked path on this machine, or full precision if ``exact``.

        The first call on a CPU fetches the model, converts it and checks the conversion.
        """
        name, revision = hub.identify(str(name))

        def on(numeric: str) -> "Encoder":
            return cls(EncoderSpec(name, revision, PREPROCESSING, numeric))

        full = on("fp32")
        if exact:
            return full
        for numeric in full._faster():
            fast = on(numeric)
            if fast._agrees:
                return fast
            log.info("%s strays from full precision as %s.", name, numeric)
        return full

    def images(
        self,
        files: Sequence[StrPath],
        *,
        tiles: bool = False,
        patches: bool = False,
        ray: str | None = None,
    ) -> Encoded:
        """Encode and measure files, through the cache. An interrupted call resumes.

        ``tiles`` also encodes overlapping parts of each picture, in which small things stay
        visible. ``patches`` also keeps `patch_features`, from the same pass as the vectors.
        ``ray`` is the address of a Ray cluster to do the work, or ``"local"``.
        """
        paths = [str(file) for file in files]
        keys = content_keys(paths)
        wanted = ["images", "measures"]
        if tiles:
            wanted.append("tiles")
        if patches:
            wanted.append("patches")
        found = self._compute(paths, keys, wanted, ray)
        vectors = found.array("images", lambda: [self._width()], np.float16)
        tiles_shape = [len(TILES), vectors.shape[1]]
        return Encoded(
            keys=keys,
            vectors=vectors,
            measurements=found.array("measures", lambda: [len(MEASUREMENTS)], np.float32),
            ok=found.ok,
            failures={paths[row]: reason for row, reason in found.failures.items()},
            tiles=found.array("tiles", lambda: tiles_shape, np.float16) if tiles else None,
            patch_features=self._patches_in(found) if patches else None,
        )

    def patch_features(
        self, files: Sequence[StrPath], *, keep: bool = True, ray: str | None = None
    ) -> np.ndarray:
        """``(n, h, w, width)`` float16 tokens of the image tower's middle layer, through the cache.

        The grid covers the whole picture. A file that cannot be read gives zeros. The tokens are
        not normalised and a few channels are very large, so subtract a mean, in float32, before
        comparing them. Only the first half of the network is run. With the default encoder an
        image takes 0.3 MB, so ask for many in chunks. Without ``keep`` the cache is not used.
        """
        paths = [str(file) for file in files]
        found = self._compute(paths, content_keys(paths), ["patches"], ray, keep=keep)
        return self._patches_in(found)

    @cached_property
    def has_patch_features(self) -> bool:
        """Whether the image tower is a vision transformer."""
        if self.spec.revision == DEFAULT_REVISION:
            return True
        try:
            return bool(self._patch_shape())
        except InputError:
            return False

    def pictures(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """``(n, d)`` float32 unit vectors of pictures in memory. Not cached."""
        return self._apply(self.embed_pixels, pictures)

    def picture_patch_features(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """`patch_features` of pictures in memory. Not cached."""
        return self._apply(self._image_tower.middle, pictures)

    def pictures_with_patch_features(
        self, pictures: Sequence[Image.Image]
    ) -> tuple[np.ndarray, np.ndarray]:
        """`pictures` and `picture_patch_features`, from one pass."""
        if not len(pictures):
            return self.pictures([]), self.picture_patch_features([])
        parts = [self._embed_with_middle(pixels) for pixels in self._pixel_batches(pictures)]
        vectors, tokens = zip(*parts, strict=True)
        return np.concatenate(vectors), np.concatenate(tokens)

    def patches(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """``(n, h, w, d)`` float32 unit vectors, comparable with :meth:`texts`. Not cached.

        The grid covers the whole picture, so its cells are not square unless the picture is.
        """
        return self._apply(self._image_tower.patches, pictures)

    def texts(self, phrases: Sequence[str]) -> np.ndarray:
        """``(m, d)`` float32 unit vectors, through the cache."""
        if not len(phrases):
            return np.zeros((0, self._width()), np.float32)
        keys = [phrase or " " for phrase in phrases]  # the empty key is no key
        return cached(
            f"texts {self.spec.revision}",
            keys,
            lambda rows: self._text_tower.vectors([keys[row] for row in rows]),
            batch_size=batch_size(),
            progress="Encoding phrases",
        )

    def warm_text(self) -> None:
        """Load the text tower now, so that the first new phrase does not wait for it."""
        self._text_tower.vectors(["a photo"])

    def image_module(self) -> "tuple[nn.Module, Callable[[Image.Image], Tensor]]":
        """A float32 torch module from pixels to unit vectors, and what prepares its input."""
        from unspur.encode.tower_formats import image_module

        module = image_module(self.folder)
        return module, module.preprocess

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, side, side, 3)`` uint8 to ``(n, d)`` float32 unit vectors."""
        return self._finite(self._image_tower.vectors(pixels))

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
        floats = [half for half in ("fp16", "bf16") if hardware.computes_in(half)]
        if self.spec.revision == DEFAULT_REVISION:
            return ["int8-merged", *floats] if hardware.is_x86() else floats
        if hub.is_open_clip(self.folder):
            return floats
        try:
            config = json.loads((self.folder / "config.json").read_bytes())
            width = config["vision_config"].get("hidden_size", _LEAST_WIDTH)
        except (ValueError, KeyError):  # loading the model will say what is wrong with it
            return []
        if width < _LEAST_WIDTH:
            return []
        if hardware.is_x86() and int8.suits(config, self.folder):
            return ["int8", *floats]
        return floats

    @property
    def _numeric(self) -> str:
        """The arithmetic used here.

        Emulated half precision is several times slower than the full precision that it stands
        in for, so a run from another machine gets the latter.
        """
        numeric = self.spec.numeric
        is_emulated = numeric in ("fp16", "bf16") and not hardware.computes_in(numeric)
        return "fp32" if is_emulated else numeric

    @cached_property
    def _agrees(self) -> bool:
        """Whether this path agrees with full precision on this machine."""
        if self._numeric == "fp32":
            return True
        found = self._converted.get(["agreement"]).get("agreement")
        if found is None:
            pixels = sample(self.preprocessing)
            log.info("Converting %s for this machine, once.", self.spec.name)
            try:
                vectors = self._tower.vectors(pixels)
            except NotImplementedError:  # an operation that the device lacks, as Apple's GPU may
                return False
            found = np.array(agreement(vectors, self._calibration["vectors"]))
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
        if not self._agrees:
            raise InputError(
                f"This run's {self._numeric} encoder strays from full precision on this machine. "
                "Use the machine that made the run, or start a new run here."
            )
        return self._tower

    @cached_property
    def _tower(self) -> "ImageTower | int8.Int8Tower":
        numeric = self._numeric
        if numeric in int8.MERGES:
            return int8.Int8Tower(self.folder, numeric, self._converted, lambda: self._calibration)
        from unspur.encode.tower_formats import image_module
        from unspur.encode.towers import ImageTower

        return ImageTower(image_module(self.folder), numeric)

    @cached_property
    def _text_tower(self) -> "TextTower | OpenClipTextTower | DefaultTextTower":
        if self.spec.revision == DEFAULT_REVISION and not hardware.has_gpu():
            from unspur.encode.default_text import DefaultTextTower

            return DefaultTextTower(self.folder)
        from unspur.encode.tower_formats import text_tower

        return text_tower(self.folder)

    def _namespace(self, kind: str) -> str:
        how = " ".join(MEASUREMENTS) if kind == "measures" else self._numeric
        kind = "middle tokens" if kind == "patches" else kind
        return f"{kind} {how} {self.spec.preprocessing} {self.spec.revision}"

    def _width(self) -> int:
        return self.pictures([]).shape[1]

    def _apply(
        self, model: Callable[[np.ndarray], np.ndarray], pictures: Sequence[Image.Image]
    ) -> np.ndarray:
        if not len(pictures):
            return self._apply(model, [Image.new("RGB", (1, 1))])[:0]
        return np.concatenate([model(pixels) for pixels in self._pixel_batches(pictures)])

    def _pixel_batches(self, pictures: Sequence[Image.Image]) -> Iterator[np.ndarray]:
        pixels = read_ahead(self.preprocessing.whole, pictures, batch_size(), processes=False)
        return (np.stack(batch) for batch in batches(pixels, self._batch_size))

    @property
    def _batch_size(self) -> int:
        # In 8 bits each core has a picture of its own, and idles at the end of every batch.
        return 4 * batch_size() if self.spec.numeric in int8.MERGES else batch_size()

    def _patches_in(self, found: Found) -> np.ndarray:
        return found.array("patches", self._patch_shape, np.float16)

    def _patch_shape(self) -> tuple[int, ...]:
        return self.picture_patch_features([]).shape[1:]

    def _embed_with_middle(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors, tokens = self._image_tower.vectors_and_middle(pixels)
        return self._finite(vectors), tokens

    def _finite(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise InputError(
                f"The encoder {self.spec.name} overflows as {self.spec.numeric} on these images. "
                "Start a new run with --exact, or with another --encoder."
            )
        return values

    def _compute(
        self,
        files: list[str],
        keys: list[str],
        names: list[str],
        ray: str | None,
        *,
        keep: bool = True,
    ) -> Found:
        def encode(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            jobs = Job.of(missing, files, keys)
            whites: dict[str, float] = {}
            work = self._on_ray(jobs, ray) if ray else run_files(jobs, self._stages())
            with closing(work):
                for batch in work:
                    for one in batch:
                        if one.arrays.get("white"):
                            whites[files[one.row]] = float(one.arrays["white"])
                    yield batch
            warn_if_mixed(whites)

        namespaces = {name: self._namespace(name) if keep else None for name in names}
        stored_as = pixel_keys(files, keys, self.scale)
        return compute_missing(namespaces, stored_as, encode, progress="Encoding images")

    def _stages(self) -> Stages:
        read = partial(self.preprocessing.read_file, scale=self.scale)
        return Stages(read, self._run, self._batch_size)

    def _run(
        self, inputs: list[dict[str, np.ndarray]], names: tuple[str, ...]
    ) -> dict[str, np.ndarray]:
        arrays = {name: np.stack([one[name] for one in inputs]) for name in inputs[0]}
        pixels = arrays.pop("pixels")
        if "images" in names and "patches" in names:
            arrays["images"], arrays["patches"] = self._embed_with_middle(pixels)
        elif "images" in names:
            arrays["images"] = self.embed_pixels(pixels)
        elif "patches" in names:
            arrays["patches"] = self._image_tower.middle(pixels)
        if "tiles" in names:
            by_tile = arrays["tiles"].swapaxes(0, 1)
            arrays["tiles"] = np.stack([self.embed_pixels(tile) for tile in by_tile], axis=1)
        for name in {"images", "tiles"} & arrays.keys():
            arrays[name] = arrays[name].astype(np.float16)
        return arrays

    def _on_ray(self, jobs: list[Job], address: str) -> Generator[list[Computed], None, None]:
        from unspur.encode.cluster import RemoteModel, run_on_ray

        # `stages` is sent to the workers, so it must not refer to self and its loaded towers.
        spec = self.spec
        scale = self.scale
        encoder_type = type(self)
        is_folder = Path(spec.name).is_absolute()
        files = hub.model_files(Path(spec.name)) if is_folder else []

        def stages(folder: Path) -> Stages:
            spec_there = replace(spec, name=str(folder)) if is_folder else spec
            return encoder_type(spec_there, scale)._stages()

        model = RemoteModel(spec.revision, files, stages, gpu=spec.numeric == "fp16")
        return run_on_ray(jobs, model, address)
