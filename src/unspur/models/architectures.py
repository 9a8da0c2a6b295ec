"""The architectures that timm and torchvision build by name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from unspur.errors import InputError

_REMARKS = ("dropout", "scratch")


@dataclass(frozen=True)
class Architecture:
    library: str
    name: str
    weights: str
    """The pretrained weights that training started from, if they were named."""
    remarks: tuple[str, ...]
    """What the user says that a file of weights cannot: see `_REMARKS`."""
    preprocessing: dict[str, Any]
    """The usual, or that of ``weights``."""
    fixed_size: tuple[int, int] | None = None
    """The default height and width, if the network is built for one size."""

    def build(self, **options: Any) -> nn.Module:
        """The network, with random weights."""
        if self.library == "timm":
            import timm

            return timm.create_model(self._timm_name, **options)
        from torchvision import models

        return models.get_model(self.name, **options)

    def call(self, options: Mapping[str, Any]) -> str:
        """`build`, as Python for a model card."""
        arguments = "".join(f", {key}={value!r}" for key, value in options.items())
        if self.library == "timm":
            return f"timm.create_model({self._timm_name!r}{arguments})"
        return f"torchvision.models.get_model({self.name!r}{arguments})"

    @property
    def _timm_name(self) -> str:
        return f"{self.name}.{self.weights}" if self.weights else self.name


def find_architectures(text: str) -> list[Architecture]:
    """Those that ``[timm:|torchvision:]NAME[.WEIGHTS][+REMARK]`` may mean, timm's first."""
    library, _, rest = text.rpartition(":")
    full_name, *remarks = rest.split("+")
    name, _, weights = full_name.partition(".")
    found = []
    if set(remarks) <= set(_REMARKS):
        for key, find in {"timm": _in_timm, "torchvision": _in_torchvision}.items():
            if library in ("", key):
                found.append(find(name, weights, tuple(remarks)))
    architectures = [one for one in found if one is not None]
    if not architectures:
        raise InputError(
            f"Neither timm nor torchvision has an architecture {text!r}. Give one such "
            "as resnet50, timm:resnet50.a1_in1k or torchvision:resnet50.IMAGENET1K_V2."
        )
    return architectures


def timm_options(saved: Mapping[str, Any] | None) -> dict[str, Any]:
    """Saved arguments of `timm.create_model`, less those that would fetch or read other weights."""
    return {
        key: value
        for key, value in (saved or {}).items()
        if "pretrained" not in key and "checkpoint" not in key
    }


def _in_timm(name: str, weights: str, remarks: tuple[str, ...]) -> Architecture | None:
    import timm

    if not timm.is_model(name):
        return None
    try:
        config = timm.models.get_pretrained_cfg(f"{name}.{weights}" if weights else name)
    except RuntimeError:  # no weights have that tag
        return None
    if config is None:
        return None
    keys = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
    usual = json.loads(json.dumps({key: getattr(config, key) for key in keys}))
    _, height, width = config.input_size
    fixed_size = (height, width) if config.fixed_input_size else None
    return Architecture("timm", name, weights, remarks, usual, fixed_size)


def _in_torchvision(name: str, weights: str, remarks: tuple[str, ...]) -> Architecture | None:
    from torchvision import models

    if name not in models.list_models(models):
        return None
    pretrained = models.get_model_weights(name).__members__.get(weights or "DEFAULT")
    if pretrained is None:
        return None
    preset = pretrained.transforms()
    usual = {
        "size": preset.crop_size[0],
        "resize": preset.resize_size[0],
        "interpolation": preset.interpolation.value,
        "mean": preset.mean,
        "std": preset.std,
    }
    fixed_size = (224, 224) if name.startswith("vit_") else None
    return Architecture("torchvision", name, weights, remarks, usual, fixed_size)
