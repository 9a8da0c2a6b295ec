"""The network that a state dict was saved from, built exactly or not at all."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unspur.errors import some
from unspur.models.architectures import Architecture
from unspur.models.network import first_line
from unspur.models.torch_modules import load_tensors

_TELLTALE_CLASSES = 997  # no layer is this wide but a head
# What wrappers store beside the model that cannot change its outputs.
_BOOKKEEPING = re.compile(r"loss|criterion|metric|accuracy|n_averaged|num_updates", re.IGNORECASE)
_AVERAGED = re.compile(r"(\b|_)(ema|swa|averaged?)(\b|_)", re.IGNORECASE)


class Misfit(Exception):
    """The weights are not those of this architecture. The message says how."""


@dataclass(frozen=True)
class Rebuilt:
    module: nn.Module
    keys: dict[str, str]
    """For each entry of the module's state dict, its key in the file, without the prefix."""
    options: dict[str, Any]
    """For `Architecture.build`."""
    replaced: list[str]
    """The layers that the user replaced after building, and that were replaced here too."""
    is_head_wrapped: bool
    """Whether the head was stored in a Sequential, beside layers that have no weights."""


def rebuild(
    architecture: Architecture,
    weights: Mapping[str, Tensor],
    options: dict[str, Any],
    size: tuple[int, int] | None,
) -> Rebuilt:
    """The module with ``weights``, for pictures of ``size``. Raises `Misfit`.

    The numbers of classes and channels are read from the weights, and added to ``options``.
    """
    template = _build(architecture, options | {"num_classes": _TELLTALE_CLASSES})
    own = template.state_dict()
    prefix = _prefix(weights, own)
    stored = {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
    stem = next((name for name in own if _is_stem(own[name])), None)
    heads = [name for name in own if own[name].ndim > 1 and len(own[name]) == _TELLTALE_CLASSES]
    if not heads:
        raise Misfit("it is not a classifier")
    *extra_heads, head = [name.removesuffix(".weight") for name in heads]
    stored_head = _stored_head(head, stored)

    options = options | {"num_classes": len(stored[f"{stored_head}.weight"])}
    replaceable = []
    if architecture.library == "torchvision":  # its builders have no options for these
        replaceable = [*extra_heads, stem.removesuffix(".weight")] if stem else extra_heads
    elif stem in stored and stored[stem].ndim == 4:
        options["in_chans"] = stored[stem].shape[1]

    def filled(options: dict[str, Any]) -> Rebuilt:
        module = _build(architecture, options)
        replaced = [name for name in replaceable if _reshape(module, name, stored)]
        is_head_wrapped = stored_head.startswith(f"{head}.")
        if head.startswith(f"{stored_head}."):
            outputs, inputs = stored[f"{stored_head}.weight"].shape
            module.set_submodule(stored_head, nn.Linear(inputs, outputs))
            replaced.append(stored_head)
        keys = {name: name for name in module.state_dict()}
        if is_head_wrapped:
            keys |= {f"{head}.{part}": f"{stored_head}.{part}" for part in ("weight", "bias")}
        keys = _fill(module, stored, keys)
        return Rebuilt(module, keys, options, replaced, is_head_wrapped)

    sized = _size_options(architecture, size)
    try:
        rebuilt = filled(options | sized)
    except Misfit:
        if not sized:
            raise
        rebuilt = filled(options)  # some that are built for one size run on others
    _check_nothing_is_left(weights, rebuilt)
    return rebuilt


def prefixes_of_copies(weights: Mapping[str, Tensor], keys: Collection[str]) -> list[str]:
    """The prefixes under which ``weights`` has all of ``keys``."""
    counts = _counts_by_prefix(weights, keys)
    return [prefix for prefix, count in counts.items() if count == len(keys)]


def _build(architecture: Architecture, options: dict[str, Any]) -> nn.Module:
    try:
        return architecture.build(**options)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise Misfit(f"{architecture.call(options)} fails ({first_line(error)})") from error


def _counts_by_prefix(weights: Mapping[str, Tensor], keys: Collection[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for key in weights:
        for start in [0, *(dot.end() for dot in re.finditer(r"\.", key))]:
            if key[start:] in keys:
                counts[key[:start]] += 1
    return counts


def _prefix(weights: Mapping[str, Tensor], own: Collection[str]) -> str:
    """What DataParallel, torch.compile, Lightning and the like put before the model's keys."""
    counts = _counts_by_prefix(weights, own)
    if not counts:
        raise Misfit(f"they lack {some(own, 2)}")
    best = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    is_whole = 2 * max(counts.values()) > len(own)
    chosen = [prefix for prefix in best if _AVERAGED.search(prefix)] or best
    if len(chosen) > 1 and is_whole:
        raise Misfit(f"they hold several such models, under {some(chosen, 3)}")
    return chosen[0]


def _is_stem(weight: Tensor) -> bool:
    return weight.ndim == 4 and weight.shape[1] == 3


def _stored_head(head: str, stored: Mapping[str, Tensor]) -> str:
    """The name in the file of the layer ``head``.

    Users replace a Linear by a Sequential that holds one, and the other way round.
    """
    if f"{head}.weight" in stored:
        return head
    parent, _, child = head.rpartition(".")
    pattern = rf"{re.escape(head)}\.\d+\.weight"
    if child.isdigit():
        pattern = rf"{re.escape(parent)}\.weight"
    matches = [key for key in stored if re.fullmatch(pattern, key) and stored[key].ndim == 2]
    if len(matches) != 1:
        raise Misfit(f"they lack {head + '.weight'!r}")
    return matches[0].removesuffix(".weight")


def _size_options(architecture: Architecture, size: tuple[int, int] | None) -> dict[str, Any]:
    if size is None or architecture.fixed_size in (None, size):
        return {}
    height, _ = size
    return {"img_size": size} if architecture.library == "timm" else {"image_size": height}


def _reshape(module: nn.Module, name: str, stored: Mapping[str, Tensor]) -> bool:
    """Give a layer the stored number of input channels or of classes. Returns whether it had to."""
    layer: Any = module.get_submodule(name)
    weight = stored.get(f"{name}.weight")
    if weight is None or weight.shape == layer.weight.shape:
        return False
    if isinstance(layer, nn.Linear):
        module.set_submodule(name, nn.Linear(layer.in_features, len(weight)))
    elif weight.ndim == 4:
        layer.in_channels = weight.shape[1]
        shape = (layer.out_channels, layer.in_channels, *layer.kernel_size)
        layer.weight = nn.Parameter(torch.empty(shape))
    return True


def _fill(module: nn.Module, stored: Mapping[str, Tensor], keys: dict[str, str]) -> dict[str, str]:
    """Load the module's tensors from their ``keys``, and return those that the file has."""
    own = module.state_dict()
    found = {name: keys[name] for name in own if keys[name] in stored}
    lacking = [name for name in own if name not in found and "num_batches_tracked" not in name]
    if lacking:
        raise Misfit(f"they lack {some(lacking, 2)}")
    wrong = [name for name, key in found.items() if own[name].shape != stored[key].shape]
    if wrong:
        raise Misfit(f"the shape of {some(wrong, 2)} differs")
    load_tensors(module, {name: stored[key] for name, key in found.items()})
    return found


def _check_nothing_is_left(weights: Mapping[str, Tensor], rebuilt: Rebuilt) -> None:
    """Any other tensor may be part of the forward pass, such as a temperature or an adapter."""
    keys = set(rebuilt.keys.values())
    used = {prefix + key for prefix in prefixes_of_copies(weights, keys) for key in keys}
    extra = [key for key in weights if key not in used and not _BOOKKEEPING.search(key)]
    if extra:
        raise Misfit(f"they add {some(extra, 2)}")
