"""A model's preprocessing and class order, from the settings that come with it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unspur.errors import InputError, some
from unspur.models.network import first_line

Transform = Callable[[Any], Any]

EXAMPLE = (
    '{"size": 224, "resize": 256, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'
)
_RESAMPLING = {name.lower(): value for name, value in Image.Resampling.__members__.items()}
_KEYS = {"size", "mean", "std", "resize", "interpolation", "scale", "channels"}


def read_json(source: Path | str) -> dict[str, Any]:
    """The JSON object in a file, or in a text that starts with a brace."""
    try:
        is_text = isinstance(source, str) and source.lstrip().startswith("{")
        settings = json.loads(str(source) if is_text else Path(source).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {source} as JSON ({first_line(error)}).") from error
    if not isinstance(settings, dict):
        raise InputError(f"{source} must hold a JSON object.")
    return settings


def carried_labels(config: dict[str, Any]) -> list[str] | None:
    """The class of each output, unless the config has only placeholders such as LABEL_0."""
    labels = config.get("label_names") or config.get("id2label")
    labels = labels or config.get("pretrained_cfg", {}).get("label_names")
    if isinstance(labels, dict):
        labels = [labels[key] for key in sorted(labels, key=int)]
    if not labels or all(re.fullmatch(r"LABEL_\d+", str(label)) for label in labels):
        return None
    return [str(label) for label in labels]


def from_settings(settings: dict[str, Any]) -> Transform:
    """Whichever of the three kinds of settings this is: transformers', timm's or plain."""
    if "image_mean" in settings or _processor_name(settings):
        return from_processor(settings)
    if "input_size" in settings.get("pretrained_cfg", settings):
        return from_timm(settings.get("pretrained_cfg", settings))
    return from_plain(settings)


def from_plain(settings: dict[str, Any]) -> Transform:
    """Resize to ``size`` (or the short side to ``resize``, then crop), scale and normalise."""
    if unknown := settings.keys() - _KEYS:
        raise InputError(f"Unknown preprocessing {some(unknown)}. Use {some(sorted(_KEYS), 9)}.")
    try:
        height, width = (int(side) for side in np.broadcast_to(settings["size"], 2))
        channels = {"RGB": [0, 1, 2], "BGR": [2, 1, 0], "L": [0]}[settings.get("channels", "RGB")]
        mean = np.broadcast_to(np.float32(settings["mean"]), len(channels))
        std = np.broadcast_to(np.float32(settings["std"]), len(channels))
        scale = np.float32(settings.get("scale", 1 / 255))
        resample = _RESAMPLING[settings.get("interpolation", "bilinear")]
        short = int(settings.get("resize", 0))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The preprocessing has a missing or wrong value ({error}). Write it like {EXAMPLE}"
        ) from error

    def transform(image: Image.Image) -> np.ndarray:
        image = image.convert("L" if len(channels) == 1 else "RGB")
        if short:
            w, h = (int(side * short / min(image.size)) for side in image.size)
            left, top = round((w - width) / 2), round((h - height) / 2)
            image = image.resize((w, h), resample).crop((left, top, left + width, top + height))
        else:
            image = image.resize((width, height), resample)
        pixels = np.atleast_3d(np.asarray(image, np.float32))[..., channels]
        return ((pixels * scale - mean) / std).transpose(2, 0, 1)

    return transform


def from_timm(settings: dict[str, Any]) -> Transform:
    """The evaluation transform of a timm ``pretrained_cfg``."""
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config(pretrained_cfg=settings)
    transform = create_transform(**config)
    if config["input_size"][0] == 1:
        return lambda image: transform(image.convert("L"))
    return transform


def from_processor(settings: dict[str, Any], *, grey: bool = False) -> Transform:
    """The transformers image processor that a preprocessor_config.json describes."""
    import transformers

    name = _processor_name(settings)
    if not name and not {"size", "image_mean", "image_std"} <= settings.keys():
        raise InputError("The image processor's settings need size, image_mean and image_std.")
    name = name or "ViTImageProcessor"  # which only does what the settings say
    if not re.fullmatch(r"\w+ImageProcessor(Pil)?", name) or not hasattr(transformers, name):
        raise InputError(
            f"transformers has no image processor {name!r}, and unspur runs no code from a "
            "model's folder. Describe the preprocessing with --preprocess."
        )
    processor = getattr(transformers, name).from_dict(dict(settings))

    def transform(image: Image.Image) -> dict[str, Any]:
        inputs = processor(image.convert("L") if grey else image, return_tensors="pt")
        return {key: value[0] for key, value in inputs.items()}

    return transform


def _processor_name(settings: dict[str, Any]) -> str:
    name = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    return str(name).replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast")
