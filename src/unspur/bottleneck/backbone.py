"""The network under the prototypes, and its patch features for files, through the cache."""

import tempfile
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from unspur.cache import READER_VERSION, Computed, Missing, compute_missing, content_keys
from unspur.data.images import UnreadableImage
from unspur.data.scale import PixelScale
from unspur.encode import hardware, hub
from unspur.encode.hooks import as_grid
from unspur.encode.pixels import Preprocessing, read_square, square
from unspur.encode.quiet import quiet_transformers
from unspur.encode.stream import Job, Stages, batch_size, pixel_keys, read_ahead, run_files
from unspur.errors import InputError
from unspur.files import cache_dir
from unspur.progress import bar

FROZEN_BACKBONE = "facebook/dinov2-small"
TRAINED_BACKBONE = "timm/convnext_tiny.fb_in1k"

_LARGEST_SIDE = 224
# A frozen backbone's grid is pooled, to keep its cache small. The paper's grid is 13 by 13.
_FROZEN_GRID = 8
_TRAINED_GRID = 13


class Backbone(nn.Module):
    """Pixels (n, side, side, 3), 0 to 255, to a grid of unit vectors (n, grid, grid, c).

    ``folder`` holds a timm model or a transformers vision model, in safetensors.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, folder: Path, *, trainable: bool = False) -> None:
        super().__init__()
        import transformers

        try:
            with quiet_transformers():  # It would list the classifier that we drop.
                config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
                if saved := getattr(config, "model_args", None):
                    saved.pop("num_classes", None)  # timm saves it, and transformers has its own.
                self.model = transformers.AutoModel.from_pretrained(
                    folder,
                    config=config,
                    use_safetensors=True,
                    trust_remote_code=False,
                    use_kernels=False,  # or a GPU would run code from the hub
                    dtype=torch.float32,
                )
            self.model = getattr(self.model, "vision_model", self.model)
            self.side, mean, std = self._settings(folder)
            self.register_buffer("mean", torch.tensor(mean) * 255, persistent=False)
            self.register_buffer("std", torch.tensor(std) * 255, persistent=False)
            if trainable:
                self._refine_grid()
            with torch.no_grad():
                sample = self.eval()._map(torch.zeros(1, self.side, self.side, 3))
        except (OSError, ValueError, TypeError, RuntimeError, AttributeError) as error:
            raise InputError(
                f"Cannot use {folder} as a backbone ({str(error).strip().splitlines()[0]}). "
                f"Choose a ConvNeXt or a vision transformer, such as {FROZEN_BACKBONE}."
            ) from error
        self.channels = sample.shape[1]
        self.grid = min(sample.shape[2], _TRAINED_GRID if trainable else _FROZEN_GRID)

    def forward(self, pixels: Tensor) -> Tensor:
        return on_grid(self._map(pixels), self.grid)

    def _map(self, pixels: Tensor) -> Tensor:
        x = ((pixels - self.mean) / self.std).movedim(-1, 1)
        halved = self.training and x.is_cuda and torch.cuda.is_bf16_supported(False)
        with torch.autocast("cuda", torch.bfloat16) if halved else nullcontext():
            hidden = self.model(pixel_values=x.to(self.model.dtype)).last_hidden_state.float()
        return hidden if hidden.ndim == 4 else as_grid(hidden).movedim(-1, 1)

    def _settings(self, folder: Path) -> tuple[int, Sequence[float], Sequence[float]]:
        if saved := getattr(self.model.config, "pretrained_cfg", None):
            side = saved["input_size"][-1]
            side = side if saved.get("fixed_input_size") else min(side, _LARGEST_SIDE)
            return side, saved["mean"], saved["std"]
        settings = Preprocessing.read(folder)
        return settings.side, settings.mean, settings.std

    def _refine_grid(self) -> None:
        """As PIP-Net does, stop ConvNeXt's last stage from halving the grid."""
        halving = [
            layer
            for layer in self.model.modules()
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (2, 2)
        ]
        if halving:
            halving[-1].stride = (1, 1)


def on_grid(maps: Tensor, grid: int) -> Tensor:
    """Feature maps (n, c, h, w) as unit vectors (n, grid, grid, c)."""
    if maps.requires_grad:  # the same average, whose gradient is repeatable on a GPU too
        down, across = (
            functional.adaptive_avg_pool1d(torch.eye(side, device=maps.device), grid)
            for side in maps.shape[2:]
        )
        maps = down.T @ maps @ across
    else:
        maps = functional.adaptive_avg_pool2d(maps, grid)
    return functional.normalize(maps.movedim(1, -1), dim=-1)


def read_squares(
    files: Sequence[str], side: int, scale: PixelScale | None = None
) -> tuple[np.ndarray, dict[int, str]]:
    """Every file as (n, side, side, 3) uint8, and why each row left black could not be read.

    Training sees each picture many times, so they are decoded once, into a temporary file.
    """

    def read(file: str) -> np.ndarray | str:
        try:
            return read_square(side, scale, file)
        except UnreadableImage as error:
            return error.reason

    with tempfile.TemporaryFile(dir=cache_dir()) as store:
        failures = {}
        with bar("Reading images", len(files)) as advance:
            for row, made in enumerate(read_ahead(read, files, batch_size())):
                if isinstance(made, str):
                    failures[row] = made
                    store.write(bytes(side * side * 3))
                else:
                    store.write(made.tobytes())
                advance(1)
        store.flush()
        return np.memmap(store, np.uint8, "c", shape=(len(files), side, side, 3)), failures


@dataclass(frozen=True)
class FrozenBackbone:
    """A backbone at one revision. It is loaded only when the cache falls short."""

    name: str
    revision: str

    def files(
        self, files: Sequence[str], scale: PixelScale | None = None
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Features (n, grid, grid, c) float16, and why each row left at zero could not be read."""

        def run(squares: list[np.ndarray], _: object) -> dict[str, np.ndarray]:
            return {"grids": self._features(np.stack(squares))}

        def read(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            stages = Stages(partial(read_square, self.module.side, scale), run, batch_size())
            return run_files(Job.of(missing, files, keys), stages)

        def shape() -> tuple[int, ...]:
            return self.module.grid, self.module.grid, self.module.channels

        how = f"{hardware.fast_dtype()} {_FROZEN_GRID} {_LARGEST_SIDE} {READER_VERSION}"
        namespaces = {"grids": f"patches {how} {self.revision}"}
        keys = content_keys(files)
        found = compute_missing(
            namespaces, pixel_keys(files, keys, scale), read, progress="Reading patches"
        )
        return found.array("grids", shape, np.float16), found.failures

    def pictures(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """Features (n, grid, grid, c) float16 of a batch of pictures in memory."""
        return self._features(np.stack([square(picture, self.module.side) for picture in pictures]))

    @torch.inference_mode()
    def _features(self, pixels: np.ndarray) -> np.ndarray:
        def run(part: np.ndarray) -> np.ndarray:
            return self.module(torch.tensor(part, device=hardware.device())).half().cpu().numpy()

        return np.concatenate(hardware.within_memory(run, pixels))

    @cached_property
    def module(self) -> Backbone:
        module = Backbone(hub.model_folder(self.name, self.revision)).to(hardware.device())
        module.model.to(hardware.fast_dtype())
        return module
