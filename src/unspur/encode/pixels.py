"""From a file to the square of pixels that an encoder sees. Nothing is cropped away."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unspur.data.images import open_image
from unspur.data.measure import open_and_measure
from unspur.data.scale import PixelScale
from unspur.encode.hub import is_open_clip
from unspur.errors import InputError

_OPEN_CLIP_DEFAULTS = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
    "interpolation": "bicubic",
}
_BILINEAR = Image.Resampling.BILINEAR.value
_BICUBIC = Image.Resampling.BICUBIC.value
_TILE_SIDE = 0.4
# (left, top, right, bottom) of each tile, as fractions of the picture, row by row.
TILES = tuple(
    (x, y, x + _TILE_SIDE, y + _TILE_SIDE) for y in (0.0, 0.3, 0.6) for x in (0.0, 0.3, 0.6)
)


@dataclass(frozen=True)
class Preprocessing:
    """How one encoder wants its pixels: resized, then ``(pixel / 255 - mean) / std``."""

    side: int
    resample: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def read(cls, folder: Path) -> "Preprocessing":
        """Read the settings that were saved with a model."""
        try:
            if is_open_clip(folder):
                return cls._of_open_clip(_json(folder / "open_clip_config.json"))
            if (folder / "preprocessor_config.json").exists():
                return cls._of_transformers(_json(folder / "preprocessor_config.json"))
            return cls._of_transformers(_json(folder / "processor_config.json")["image_processor"])
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"The encoder in {folder} has no usable image processor settings ({error!r}). "
                "Save its processor there with save_pretrained."
            ) from error

    @classmethod
    def _of_transformers(cls, saved: dict[str, Any]) -> "Preprocessing":
        if "max_num_patches" in saved:
            side = int(saved["max_num_patches"] ** 0.5) * saved["patch_size"]
        else:
            side = saved["crop_size" if saved.get("do_center_crop") else "size"]
        if isinstance(side, dict):
            side = min(length for length in side.values() if length)
        resample = saved.get("resample", _BICUBIC)
        if not saved.get("do_normalize", True):
            return cls(side, resample, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))
        return cls(side, resample, tuple(saved["image_mean"]), tuple(saved["image_std"]))

    @classmethod
    def _of_open_clip(cls, config: dict[str, Any]) -> "Preprocessing":
        saved = _OPEN_CLIP_DEFAULTS | config.get("preprocess_cfg", {})
        side = int(np.min(config["model_cfg"]["vision_cfg"].get("image_size", 224)))
        resample = _BILINEAR if saved["interpolation"] == "bilinear" else _BICUBIC
        return cls(side, resample, tuple(saved["mean"]), tuple(saved["std"]))

    def read_file(
        self, file: str, names: tuple[str, ...], *, scale: PixelScale | None
    ) -> dict[str, np.ndarray]:
        """A file's ``measures``, its ``pixels``, and those of its ``tiles`` if they are named."""
        decoded, measures = open_and_measure(file, at_least=self.side, scale=scale)
        arrays = {"pixels": self.whole(decoded.image), "measures": measures}
        arrays["white"] = np.array(decoded.guessed_white)
        if "tiles" in names:  # decoded again, so that tiles never change the whole's vector
            arrays["tiles"] = self.tiles(open_image(file, at_least=self.tiled_side, scale=scale))
        return arrays

    def whole(self, picture: Image.Image) -> np.ndarray:
        """``(side, side, 3)`` uint8: all of the picture, squeezed to a square."""
        return np.asarray(picture.convert("RGB").resize((self.side, self.side), self.resample))

    def tiles(self, picture: Image.Image) -> np.ndarray:
        """``(len(TILES), side, side, 3)`` uint8."""
        width, height = picture.size
        boxes = np.array(TILES) * (width, height, width, height)
        size = (self.side, self.side)
        parts = (picture.resize(size, self.resample, tuple(box)) for box in boxes)
        return np.stack([np.asarray(part) for part in parts])

    @property
    def tiled_side(self) -> int:
        """The side of a picture whose tiles need no enlarging."""
        return round(self.side / _TILE_SIDE)


def square(picture: Image.Image, side: int) -> np.ndarray:
    """All of the picture, squeezed to (side, side, 3), so that a cell is a box in fractions."""
    return np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC))


def read_square(
    side: int, scale: PixelScale | None, file: str, _names: object = None
) -> np.ndarray:
    """`square` of a file, which is decoded no larger than it must be."""
    return square(open_image(file, at_least=side, scale=scale), side)


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes())
