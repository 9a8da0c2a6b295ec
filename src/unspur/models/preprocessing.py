"""A model's preprocessing and class order, from the settings that come with it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unspur.errors import InputError, some
from unspur.models.network import first_line
from unspur.models.resizing import Resizing

Transform = Callable[[Any], Any]

EXAMPLE = (
    '{"size": 224, "resize": 256, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'
)
_RESAMPLING = {name.lower(): value for name, value in Image.Resampling.__members__.items()}
_KEYS = {"size", "mean", "std", "resize", "interpolation", "scale", "channels"}
_USUAL_STEPS = {
    "Resize",
    "CenterCrop",
    "ToTensor",
    "MaybeToTensor",
    "ToImage",
    "ToDtype",
    "Normalize",
}
_PLAIN_PROCESSOR = "ViTImageProcessor"  # it only does what the settings say
_PLAIN_PROCESSOR_KEYS = {"size", "image_mean", "image_std"}


@dataclass(frozen=True)
class _Described:
    """A transform, with what it does where that is the usual."""

    transform: Transform
    resizing: Resizing | None

    def __call__(self, image: Any) -> Any:
        return self.transform(image)


def resizing_of(transform: Transform) -> Resizing | None:
    """What a transform says that it does, if that is the usual. `Resizing.difference` checks it."""
    if isinstance(transform, _Described):
        return transform.resizing
    steps: Any = getattr(transform, "transforms", None)  # torchvision's Compose, which timm uses
    if not isinstance(steps, list) or not all(
        type(step).__module__.startswith(("torchvision.", "timm.")) for step in steps
    ):
        return None
    named = {type(step).__name__: step for step in steps}
    if "Resize" not in named or not named.keys() <= _USUAL_STEPS:
        return None
    resize = named["Resize"]
    sides = tuple(np.ravel(resize.size).tolist())
    size = tuple(named["CenterCrop"].size) if "CenterCrop" in named else sides
    filter_name = getattr(resize.interpolation, "value", resize.interpolation)
    if len(size) != 2 or None in sides or filter_name not in _RESAMPLING:
        return None
    normalise = named.get("Normalize")
    mean = np.asarray(0.0 if normalise is None else normalise.mean)
    std = np.asarray(1.0 if normalise is None else normalise.std)
    is_grey = normalise is not None and mean.size == 1
    return Resizing.of(
        size=size,
        resize=sides[0] if len(sides) == 1 else sides,
        resample=_RESAMPLING[filter_name],
        channels="L" if is_grey else "RGB",
        by_pillow=next(iter(named)) == "Resize",  # later, it would be given a tensor
        mean=mean,
        std=std,
    )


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
    if _is_processor(settings):
        return from_processor(settings)
    timm_settings = _timm_settings(settings)
    return from_timm(timm_settings) if timm_settings else from_plain(settings)


def in_words(settings: dict[str, Any] | None) -> str:
    """`from_settings` as a recipe that needs no unspur, in Markdown. None is a Python transform."""
    if settings is None:
        return "Prepare each picture with the `transform` that you gave."
    if _is_processor(settings):
        name = _processor_name(settings) or _PLAIN_PROCESSOR
        return f"Prepare each picture with `transformers.{name}.from_dict({settings!r})`."
    timm_settings = _timm_settings(settings)
    if timm_settings:
        from timm.data import resolve_data_config

        config = resolve_data_config(pretrained_cfg=timm_settings)
        channels, _, _ = config["input_size"]
        picture = "picture, in mode L," if channels == 1 else "picture"
        return f"Prepare each {picture} with `timm.data.create_transform(**{config!r})`."
    return _plain_in_words(settings)


def _plain_in_words(settings: dict[str, Any]) -> str:
    height, width = np.broadcast_to(settings["size"], 2).tolist()
    filter_name = settings.get("interpolation", "bilinear")
    steps = []
    if settings.get("channels") == "L":
        steps.append("convert it to mode L")
    if settings.get("resize"):
        steps += [
            f"resize its short side to {settings['resize']} with Pillow's {filter_name} filter, "
            "rounding the long side down",
            f"crop the centre to {width} wide and {height} high, as torchvision's CenterCrop does",
        ]
    else:
        steps.append(
            f"resize all of it to {width} wide and {height} high with Pillow's {filter_name} filter"
        )
    if settings.get("channels") == "BGR":
        steps.append("put the channels in the order blue, green, red")
    scaled = f"value * {settings['scale']}" if "scale" in settings else "value / 255"
    steps.append(
        f"give `({scaled} - mean) / std`, with mean {settings['mean']} and std {settings['std']}"
    )
    return f"Prepare each picture so: {'; '.join(steps)}."


def _is_processor(settings: dict[str, Any]) -> bool:
    return "image_mean" in settings or bool(_processor_name(settings))


def _timm_settings(settings: dict[str, Any]) -> dict[str, Any] | None:
    inner = settings.get("pretrained_cfg", settings)
    return inner if "input_size" in inner else None


def from_plain(settings: dict[str, Any]) -> Transform:
    """Resize to ``size`` (or the short side to ``resize``, then crop), scale and normalise."""
    if unknown := settings.keys() - _KEYS:
        raise InputError(f"Unknown preprocessing {some(unknown)}. Use {some(sorted(_KEYS), 9)}.")
    try:
        height, width = (int(side) for side in np.broadcast_to(settings["size"], 2))
        channels = settings.get("channels", "RGB")
        if channels not in ("RGB", "BGR", "L"):
            raise ValueError(f"channels {channels!r}")
        resizing = Resizing.of(
            size=(height, width),
            resize=int(settings.get("resize", 0)) or (height, width),
            resample=_RESAMPLING[settings.get("interpolation", "bilinear")],
            channels=channels,
            mean=settings["mean"],
            std=settings["std"],
            scale=settings.get("scale", 1 / 255),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The preprocessing has a missing or wrong value ({error}). Write it like {EXAMPLE}"
        ) from error
    return _Described(lambda image: np.asarray(resizing(image)), resizing)


def from_timm(settings: dict[str, Any]) -> Transform:
    """The evaluation transform of a timm ``pretrained_cfg``."""
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config(pretrained_cfg=settings)
    transform = create_transform(**config)
    channels, _, _ = config["input_size"]
    if channels == 1:
        return _Described(lambda image: transform(image.convert("L")), resizing_of(transform))
    return transform


def from_processor(settings: dict[str, Any], *, grey: bool = False) -> Transform:
    """The transformers image processor that a preprocessor_config.json describes."""
    import transformers

    name = _processor_name(settings)
    if not name and not settings.keys() >= _PLAIN_PROCESSOR_KEYS:
        raise InputError("The image processor's settings need size, image_mean and image_std.")
    name = name or _PLAIN_PROCESSOR
    if not re.fullmatch(r"\w+ImageProcessor(Pil)?", name) or not hasattr(transformers, name):
        raise InputError(
            f"transformers has no image processor {name!r}, and unspur runs no code from a "
            "model's folder. Describe the preprocessing with --preprocess."
        )
    processor = getattr(transformers, name).from_dict(dict(settings))
    transform = as_transform(processor, grey=grey)
    try:
        return _Described(transform, _processor_resizing(processor, grey))
    except (AttributeError, KeyError, TypeError, ValueError):  # settings of another kind
        return transform


def as_transform(processor: Any, *, grey: bool) -> Transform:
    """A transformers image processor as a function of one picture."""

    def transform(image: Image.Image) -> dict[str, Any]:
        inputs = processor(image.convert("L") if grey else image, return_tensors="pt")
        return {key: value[0] for key, value in inputs.items()}

    return transform


def processor_settings(folder: Path, config: dict[str, Any]) -> dict[str, Any] | None:
    """The settings that transformers would use for the model with ``config`` in ``folder``."""
    nested = folder / "processor_config.json"
    alone = folder / "preprocessor_config.json"
    settings = read_json(nested).get("image_processor") if nested.is_file() else None
    if settings is None and alone.is_file():
        settings = read_json(alone)
    if not settings or _processor_name(settings) or "model_type" not in config:
        return settings
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    usual = IMAGE_PROCESSOR_MAPPING_NAMES.get(config["model_type"]) or {}
    name = config.get("image_processor_type") or usual.get("torchvision") or usual.get("pil")
    name = name or _PLAIN_PROCESSOR
    complete = settings.keys() >= _PLAIN_PROCESSOR_KEYS
    if name == _PLAIN_PROCESSOR and complete:  # which `from_processor` assumes
        return settings
    return settings | {"image_processor_type": name}


def _processor_resizing(processor: Any, grey: bool) -> Resizing:
    def sides(size: Any) -> Any:
        return size.get("shortest_edge") or (size["height"], size["width"])

    resize = sides(processor.size)
    size = resize
    if getattr(processor, "do_center_crop", False):
        size = sides(processor.crop_size)
    elif getattr(processor, "crop_pct", None) and isinstance(size, int):  # ConvNeXt's rule
        resize = int(size / processor.crop_pct) if size < 384 else (size, size)
    return Resizing.of(
        size=(size, size) if isinstance(size, int) else size,
        resize=resize,
        resample=int(processor.resample),
        channels="L" if grey else "RGB",
        rounding=int,
        by_pillow=False,
        mean=processor.image_mean if processor.do_normalize else 0,
        std=processor.image_std if processor.do_normalize else 1,
        scale=processor.rescale_factor if processor.do_rescale else 1,
    )


def _processor_name(settings: dict[str, Any]) -> str:
    name = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    return str(name).replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast")
