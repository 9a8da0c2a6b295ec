"""The settings of an exported folder, such that its library's defaults give the repaired model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unspur.models.output_classes import are_same_names
from unspur.models.preprocessing import carried_labels
from unspur.models.resizing import Resizing


def write_settings(file: Path, settings: dict[str, Any]) -> None:
    file.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def in_single_precision(config: dict[str, Any]) -> dict[str, Any]:
    """transformers loads a model in the precision that its config names."""
    changed: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            changed[key] = in_single_precision(value)
        elif key in ("dtype", "torch_dtype") and value is not None:
            changed[key] = "float32"
        else:
            changed[key] = value
    return changed


def label_settings(config: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """What makes the config name its outputs as the run does; nothing if it does already."""
    if are_same_names(carried_labels(config) or [], names):
        return {}
    if "architecture" in config:  # timm's
        return {"label_names": names}
    return {
        "id2label": {str(index): name for index, name in enumerate(names)},
        "label2id": {name: index for index, name in enumerate(names)},
    }


def as_processor(resizing: Resizing) -> dict[str, Any] | None:
    """The transformers image processor that comes nearest, if there is one."""
    if resizing.channels == "BGR":
        return None
    if isinstance(resizing.resize, int):
        size = {"shortest_edge": resizing.resize}
    else:
        size = _sides(resizing.resize)
    mean, std = _normalisation(resizing)
    return {
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": resizing.channels == "RGB",
        "size": size,
        "crop_size": _sides(resizing.size),
        "resample": int(resizing.resample),
        "image_mean": mean,
        "image_std": std,
    }


def as_timm_settings(resizing: Resizing) -> dict[str, Any] | None:
    """The entries of a timm ``pretrained_cfg`` that come nearest, if there are such."""
    if resizing.channels == "BGR":
        return None
    keeps_shape = isinstance(resizing.resize, int)
    mean, std = _normalisation(resizing)
    # timm divides by this and rounds down, so it errs on the small side.
    crop_share = min(resizing.size) / float(np.min(resizing.resize)) - 1e-9
    return {
        "input_size": [len(mean), *resizing.size],
        "interpolation": Image.Resampling(resizing.resample).name.lower(),
        "crop_mode": "center" if keeps_shape else "squash",
        "crop_pct": crop_share,
        "mean": mean,
        "std": std,
    }


def _sides(size: tuple[int, int]) -> dict[str, int]:
    height, width = size
    return {"height": int(height), "width": int(width)}


def _normalisation(resizing: Resizing) -> tuple[list[float], list[float]]:
    """The mean and deviation, for values from 0 to 1."""
    std = 1 / (255 * np.array(resizing.gain))
    mean = -np.array(resizing.offset) * std
    return mean.round(8).tolist(), std.round(8).tolist()
