"""A file of weights, for an architecture that timm or torchvision can build."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unspur.errors import InputError, some
from unspur.models.module import ModuleNetwork
from unspur.models.network import Layer
from unspur.models.preprocessing import Transform, from_settings
from unspur.models.weight_files import read_weights, rewrite_weights

_Recipe = tuple[Callable[..., nn.Module], dict[str, Any]]  # a builder, and its usual preprocessing


class StateDictNetwork(ModuleNetwork):
    """``architecture`` is ``[timm:|torchvision:]NAME[.WEIGHTS]``.

    Naming the pretrained weights that the model started from gives it their preprocessing.
    """

    format = "state dict"

    def __init__(
        self,
        file: Path,
        architecture: str,
        transform: Transform | None,
        settings: dict[str, Any] | None,
    ):
        self.file = file
        weights = read_weights(file)
        library, _, name = architecture.rpartition(":")
        finders = {"timm": _timm, "torchvision": _torchvision}
        found = [find(name) for key, find in finders.items() if library in ("", key)]
        recipes = [recipe for recipe in found if recipe is not None]
        if not recipes:
            raise InputError(
                f"Neither timm nor torchvision has an architecture {architecture!r}. Give one such "
                "as resnet50, timm:resnet50.a1_in1k or torchvision:resnet50.IMAGENET1K_V2."
            )
        problems = []
        for build, usual in recipes:  # noqa: B007 (the preprocessing of the one that fits)
            try:
                module, self._keys = _filled(build, weights)
                break
            except ValueError as error:
                problems.append(error)
        else:
            raise InputError(
                f"The weights in {file.name} are not those of {architecture}: {problems[0]}. Name "
                "the right architecture, or load it yourself and pass the nn.Module in Python."
            )
        if transform is None and "." not in name:
            raise InputError(
                f"{file.name} does not say how to preprocess images. Give what it was evaluated "
                f"with. The usual for {name} is --preprocess '{json.dumps(usual)}'"
            )
        self.settings = settings if transform else usual
        described = json.dumps([architecture, self.settings], sort_keys=True)
        super().__init__(module, transform or from_settings(usual), preprocessing=described)

    def save(self, layer: Layer | None, out: Path) -> None:
        changed = self.changed_tensors(layer).items()
        rewrite_weights(self.file, {self._keys[k]: v for k, v in changed if k in self._keys}, out)


def _timm(name: str) -> _Recipe | None:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # no weights have that tag
        return None
    if config is None:
        return None
    keys = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
    usual = json.loads(json.dumps({key: getattr(config, key) for key in keys}))
    return partial(timm.create_model, name), usual


def _torchvision(name: str) -> _Recipe | None:
    from torchvision import models

    name, _, tag = name.partition(".")
    if name not in models.list_models(models):
        return None
    weights = models.get_model_weights(name).__members__.get(tag or "DEFAULT")
    if weights is None:
        return None
    preset = weights.transforms()
    usual = {"size": preset.crop_size[0], "resize": preset.resize_size[0]}
    usual |= {"interpolation": preset.interpolation.value, "mean": preset.mean, "std": preset.std}
    # The pretrained Inceptions, from which such a model starts, renormalise their input.
    options = {"transform_input": True, "init_weights": False}
    options = options if name in ("googlenet", "inception_v3") else {}
    return lambda num_classes=1000, **_: models.get_model(
        name, num_classes=num_classes, **options
    ), usual


def _filled(
    build: Callable[..., nn.Module], weights: dict[str, Tensor]
) -> tuple[nn.Module, dict[str, str]]:
    """The module with these weights, and each of its tensors' key in the file."""
    # DataParallel, torch.compile and Lightning put a prefix before every key.
    shared = os.path.commonprefix([key.split(".")[:-1] for key in weights])  # noqa: RUF071
    keys = {key.split(".", len(shared))[-1]: key for key in weights}
    matrices = [tensor for tensor in weights.values() if tensor.ndim in (2, 4)]
    kernels = [tensor for tensor in matrices if tensor.ndim == 4]
    if not kernels:
        raise ValueError("they have no convolution")
    module = build(num_classes=len(matrices[-1]), in_chans=kernels[0].shape[1])
    own = module.state_dict()
    lacking = [key for key in own if key not in keys and "num_batches_tracked" not in key]
    extra = [key for key in keys if key not in own]
    # A head that was replaced by Sequential(Dropout, Linear) has a number in its keys.
    numbered = {f"{key.rsplit('.', 2)[0]}.{key.rpartition('.')[2]}": key for key in extra}
    if len(extra) <= 2 and numbered.keys() == set(lacking):
        keys |= {key: keys.pop(stored) for key, stored in numbered.items()}
    elif lacking or extra:
        raise ValueError(
            f"they lack {some(lacking, 2)}" if lacking else f"they add {some(extra, 2)}"
        )
    if wrong := [key for key, stored in keys.items() if own[key].shape != weights[stored].shape]:
        raise ValueError(f"the shape of {some(wrong, 2)} differs")
    with torch.no_grad():
        module.load_state_dict({key: weights[stored] for key, stored in keys.items()}, strict=False)
    return module, keys
