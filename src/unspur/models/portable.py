"""A classifier as one PyTorch module that runs without unspur."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from unspur.encode.encoder import Encoder
from unspur.models.network import sample_pictures

if TYPE_CHECKING:
    from torch import Tensor, nn

    from unspur.models.standalone import AsLogits


@dataclass(frozen=True)
class UserScores:
    scores: nn.Module
    """From a `Portable`'s second input to the outputs of the user's model."""
    as_logits: AsLogits


@dataclass
class Portable:
    """The module, and what a user must know to feed it."""

    module: nn.Module
    examples: dict[str, Tensor]
    """A batch for each input."""
    metadata: dict[str, Any]
    """JSON: the order of the ``classes``, and each input's preprocessing."""
    notes: list[str] = field(default_factory=list)
    preprocess: Callable[[Any], Tensor] | None = None
    """From a picture to the first input."""
    user_graph: Any = None
    """The user's ONNX model, where it computes the input ``model_scores``."""
    user_scores: UserScores | None = None
    """The user's model, where it is part of the module or of ``user_graph``."""
    as_logits: AsLogits | None = None
    """From the outputs to logits in the data's order, where they are in the user's model's form."""
    may_differ: bool = False
    """Whether `predict` rounds where the module does not, in more than the encoder."""


def taking_pixels(
    module: nn.Module, preprocess: Any, settings: dict[str, Any], classes: list[str]
) -> Portable:
    """``settings`` describe ``preprocess``, in the form that ``--preprocess`` takes."""
    import torch

    pixels = torch.stack([preprocess(picture) for picture in sample_pictures()])
    shape = ", ".join(map(str, pixels.shape[1:]))
    side = settings["size"]
    scaling = "from 0 to 255"
    if settings.get("scale") != 1:
        scaling = f"as `(value / 255 - mean) / std`, mean {settings['mean']}, std {settings['std']}"
    note = (
        f"Input `pixels`, float32 (n, {shape}): the whole RGB image, resized with "
        f"Pillow's {settings['interpolation']} filter and no crop, {scaling}. Call "
        f"`image.draft(None, ({side}, {side}))` on a JPEG first: `unspur predict` decodes a large "
        "one at a fraction of its size."
    )
    metadata = {"classes": classes, "preprocessing": settings}
    return Portable(module, {"pixels": pixels}, metadata, [note], preprocess)


def on_encoder(
    encoder: Encoder, classes: list[str], build: Callable[[nn.Module], nn.Module]
) -> Portable:
    """``build`` makes the classifier from the encoder's module, which gives unit vectors."""
    from PIL.Image import Resampling

    image_module, preprocess = encoder.image_module()
    preprocessing = encoder.preprocessing
    settings = {
        "size": preprocessing.side,
        "interpolation": Resampling(preprocessing.resample).name.lower(),
        "mean": list(preprocessing.mean),
        "std": list(preprocessing.std),
    }
    portable = taking_pixels(build(image_module), preprocess, settings, classes)
    if encoder.spec.numeric != "fp32":
        portable.notes.append(
            f"The encoder runs at full precision here, and as {encoder.spec.numeric} in the "
            "run, so a few borderline images may differ. A run made with `--exact` agrees."
        )
    return portable
