"""A file of weights, for an architecture that timm or torchvision can build."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from unspur.errors import InputError
from unspur.models import weight_files
from unspur.models.architectures import Architecture, find_architectures, timm_options
from unspur.models.module import ModuleNetwork
from unspur.models.network import PASS_THE_MODULE, Layer
from unspur.models.preprocessing import Transform, from_settings, in_words, resizing_of
from unspur.models.rebuilding import Misfit, Rebuilt, prefixes_of_copies, rebuild
from unspur.models.weight_files import AVERAGED_ENTRIES, PLAIN_ENTRIES
from unspur.progress import log

_ENTRIES = (*AVERAGED_ENTRIES, *PLAIN_ENTRIES)
# For each of torchvision's Inceptions, the weight of a head that only training uses.
_EXTRA_HEADS = {"googlenet": "aux1.fc2.weight", "inception_v3": "AuxLogits.fc.weight"}
_IMAGENET_CLASSES = 1000


class StateDictNetwork(ModuleNetwork):
    """``architecture`` is as for `find_architectures`.

    Naming the pretrained weights that the model started from gives it their preprocessing.
    Without ``exact`` the file is read as the runs that do not record ``exact`` read it: never its
    averaged weights or its training arguments, and with no question about what it leaves open.
    """

    format = "state dict"

    def __init__(
        self,
        file: Path,
        architecture: str,
        transform: Transform | None,
        settings: dict[str, Any] | None,
        *,
        exact: bool = True,
    ):
        self.file = file
        contents = weight_files.read_contents(file)
        weights = weight_files.state_dict_in(contents, file, _ENTRIES if exact else PLAIN_ENTRIES)
        if any(contents.get(entry) is weights for entry in AVERAGED_ENTRIES):
            log.info("Using the averaged weights in %s, as timm does.", file.name)
        problems = []
        for candidate in find_architectures(architecture):
            chosen_transform = transform or from_settings(candidate.preprocessing)
            resizing = resizing_of(chosen_transform)
            try:
                trained_with = _training_options(candidate, contents) if exact else {}
                options = trained_with | _inception_options(candidate, weights)
                rebuilt = rebuild(candidate, weights, options, resizing.size if resizing else None)
                break
            except Misfit as problem:
                problems.append(problem)
        else:
            raise InputError(
                f"The weights in {file.name} are not those of {architecture}: {problems[0]}. Name "
                f"the right architecture, or {PASS_THE_MODULE}"
            )
        if exact:
            _check_head(architecture, candidate, rebuilt)
            _check_inception(architecture, candidate, weights)
        if transform is None and not candidate.weights:
            raise InputError(
                f"{file.name} does not say how to preprocess images. Give what it was evaluated "
                f"with. The usual for {candidate.name} is "
                f"--preprocess '{json.dumps(candidate.preprocessing)}'"
            )

        self._architecture = candidate
        self._options = rebuilt.options
        self._keys = rebuilt.keys
        self._construction = _construction(candidate, rebuilt)
        self.settings = settings if transform else candidate.preprocessing
        described = [architecture, self.settings, *trained_with.items()]
        preprocessing = json.dumps(described, sort_keys=True, default=str)
        super().__init__(rebuilt.module, chosen_transform, preprocessing=preprocessing)

    def save(self, layer: Layer | None, out: Path) -> None:
        """Every copy of the model in a checkpoint becomes this one, so it is what anyone loads."""
        state = self.with_layer(layer).state_dict()
        tensors = {key: state[name] for name, key in self._keys.items()}
        contents = weight_files.read_contents(self.file)
        for weights in filter(weight_files.is_state_dict, [contents, *contents.values()]):
            for prefix in prefixes_of_copies(weights, tensors):
                weights.update({prefix + key: tensor for key, tensor in tensors.items()})
        if out.suffix == ".safetensors":
            weight_files.write_safetensors(self._weights_in(contents), out)
        else:
            weight_files.write_torch(contents, out)

    def saved_scores(self, path: Path, images: Sequence[Any]) -> np.ndarray:
        weights = self._weights_in(weight_files.read_contents(path))
        saved = rebuild(self._architecture, weights, self._options, None)
        return self._scores_with(saved.module, [*map(self.prepare, images)])

    def usage(self, path: Path) -> list[str]:
        return [
            f"Load these weights as you load the original file, into {self._construction}, in "
            "single precision, and call `eval()`. If the file holds averaged and plain weights, "
            "both are the repaired model.",
            in_words(self.settings),
        ]

    def _weights_in(self, contents: Any) -> dict[str, Tensor]:
        return weight_files.state_dict_in(contents, self.file, _ENTRIES)


def _training_options(architecture: Architecture, contents: dict[str, Any]) -> dict[str, Any]:
    """What timm's training script recorded that changes the network but not its weights."""
    arguments = contents.get("args")
    if architecture.library != "timm" or not isinstance(arguments, argparse.Namespace):
        return {}
    import timm

    trained, _, _ = str(getattr(arguments, "model", "")).partition(".")
    if timm.is_model(trained) and trained != architecture.name:
        raise Misfit(f"the file says that they are of {trained}")
    options = {
        "global_pool": getattr(arguments, "gp", None),
        "bn_eps": getattr(arguments, "bn_eps", None),
        **timm_options(getattr(arguments, "model_kwargs", None)),
    }
    return {key: value for key, value in options.items() if value is not None}


def _inception_options(architecture: Architecture, weights: Mapping[str, Tensor]) -> dict[str, Any]:
    if architecture.library != "torchvision" or architecture.name not in _EXTRA_HEADS:
        return {}
    return {
        "aux_logits": _extra_head(architecture, weights) is not None,
        "transform_input": "scratch" not in architecture.remarks,
        "init_weights": False,
    }


def _extra_head(architecture: Architecture, weights: Mapping[str, Tensor]) -> Tensor | None:
    name = _EXTRA_HEADS[architecture.name]
    return next((weights[key] for key in weights if key.endswith(name)), None)


def _check_head(given: str, architecture: Architecture, rebuilt: Rebuilt) -> None:
    if rebuilt.is_head_wrapped and "dropout" not in architecture.remarks:
        raise InputError(
            "This model's last layer was replaced by a Sequential, and weights do not say what "
            "else is in it. If that is only Dropout, or a softmax or sigmoid at the end, give "
            f"--architecture {given}+dropout. Otherwise {PASS_THE_MODULE}"
        )


def _check_inception(given: str, architecture: Architecture, weights: Mapping[str, Tensor]) -> None:
    """torchvision's pretrained Inceptions rescale their input, and no weight says whether it is so.

    The one trace is that loading them drops GoogLeNet's extra heads, and leaves Inception's with
    ImageNet's classes.
    """
    name = architecture.name
    is_said = architecture.weights or "scratch" in architecture.remarks or given.startswith("timm:")
    if name not in _EXTRA_HEADS or is_said:
        return
    head = _extra_head(architecture, weights)
    if name == "googlenet":
        looks_pretrained = head is None
    else:
        looks_pretrained = head is not None and len(head) == _IMAGENET_CLASSES
    if not looks_pretrained:
        raise InputError(
            f"Weights do not say whether this {name} rescales its input. Give --architecture "
            f"torchvision:{name}.DEFAULT if it started from torchvision's pretrained weights, "
            f"torchvision:{name}+scratch if from none, or timm:NAME if timm built it."
        )
    log.warning(
        "Taking this %s to have started from torchvision's pretrained weights, which rescale their "
        "input. Say so with --architecture torchvision:%s.DEFAULT, or give torchvision:%s+scratch.",
        name,
        name,
        name,
    )


def _construction(architecture: Architecture, rebuilt: Rebuilt) -> str:
    """How to build the module, for the model card."""
    changes = [f"`{name}`" for name in rebuilt.replaced]
    if rebuilt.is_head_wrapped:
        changes.append("the last layer")
    call = f"`{architecture.call(rebuilt.options)}`"
    return f"{call} with {' and '.join(changes)} replaced as you did" if changes else call
