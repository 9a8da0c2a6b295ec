"""Between a run's stored arrays and a live bottleneck: loading, inputs, and what to store."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from unspur.bottleneck.backbone import Backbone, FrozenBackbone, Pictures, on_grid, square
from unspur.bottleneck.meaning import translate
from unspur.bottleneck.model import Bottleneck, Inputs, Reading, read
from unspur.bottleneck.prototypes import PIPNet
from unspur.bottleneck.text import ConceptNet
from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.concepts.moments import class_gaps, class_means, position_in_class
from unspur.data.images import UnreadableImage, open_image
from unspur.encode import hardware, hub
from unspur.encode.cache import ArrayCache
from unspur.encode.stream import batch_size, batches
from unspur.errors import InputError, some
from unspur.files import cache_dir
from unspur.progress import bar
from unspur.run import scoring
from unspur.run.bottlenecks.stored import Concepts
from unspur.run.folder import Part

if TYPE_CHECKING:
    from unspur.run.core import Run
    from unspur.run.rows import Rows

_IMAGES_TO_NAME_FROM = 192
_CHUNK = 4096

frozen = lru_cache(1)(FrozenBackbone)


def load(own: Concepts) -> Bottleneck:
    """The model that ``own`` describes, ready to predict."""
    prefix = "model/"
    weights = {
        name.removeprefix(prefix): torch.tensor(value)
        for name, value in own.state.items()
        if name.startswith(prefix)
    }
    k, (m, width) = len(own.weight), weights["vectors"].shape
    model: Bottleneck
    if own.are_prototypes:
        model = PIPNet(k, width, own.state["grid"], prototypes=m, backbone=trainable(own.run))
    else:
        model = ConceptNet(k, m, width)
    model.load_state_dict(weights)
    return model.to(hardware.device()).eval()


def trainable(run: Run) -> Backbone | None:
    """The pretrained backbone, if the run trains it."""
    about = run.settings["backbone"]
    if not about["trained"]:
        return None
    return Backbone(hub.model_folder(about["name"], about["revision"]), trainable=True)


def frozen_backbone(run: Run) -> FrozenBackbone:
    about = run.settings["backbone"]
    return frozen(about["name"], about["revision"])


def inputs(
    run: Run, files: Sequence[str], backbone: Backbone | None
) -> tuple[Inputs, dict[int, str]]:
    """What a prototype model takes for ``files``, and why some rows are blank."""
    if not all(files):
        raise InputError("Prototypes are parts of images. Pass images, not embeddings alone.")
    if backbone is None:
        return frozen_backbone(run).files(files)
    failures = {}
    for row, file in enumerate(files):
        try:
            open_image(file, at_least=32)
        except UnreadableImage as error:
            failures[row] = error.reason
    side, blank = backbone.side, Image.new("RGB", (1, 1))

    def picture(row: int) -> Image.Image:
        return blank if row in failures else open_image(files[row], at_least=side)

    return Pictures(picture, len(files), side), failures


def training_inputs(run: Run, backbone: Backbone | None) -> Inputs:
    rows = run.training
    if run.kind == "concepts":
        return rows.embeddings
    found, failures = inputs(run, rows.files, backbone)
    if failures:
        raise InputError(
            f"{len(failures)} training images cannot be read "
            f"({some((rows.files[row] for row in failures), 2)}). Put them back, or train again."
        )
    return found


def read_rows(own: Concepts, rows: Rows) -> Reading:
    """Run the model. An unreadable row has NaN logits."""
    model = load(own)
    parts = []
    for start in range(0, len(rows), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        if isinstance(model, PIPNet):
            x, failures = inputs(own.run, rows.files[chunk], model.backbone)
            unreadable = list(failures)
        else:
            x, unreadable = rows.embeddings[chunk], np.flatnonzero(~rows.ok[chunk]).tolist()
        reading = read(model, x)
        reading.logits[unreadable] = np.nan
        parts.append((reading.activations, reading.places, reading.logits))
    return Reading(*map(np.concatenate, zip(*parts, strict=True)))


def module(own: Concepts) -> tuple[nn.Module, Callable[[Image.Image], Tensor]]:
    """The whole model in single precision, from pixels to logits, and what prepares a picture."""
    model = load(own).cpu()
    if not isinstance(model, PIPNet):
        encoder, preprocess = own.run.encoder.image_module()
        return _Whole(nn.Sequential(encoder, model), model).eval(), preprocess
    about = own.run.settings["backbone"]
    model.backbone = model.backbone or Backbone(hub.model_folder(about["name"], about["revision"]))
    side = model.backbone.side
    return _Whole(model, model).eval(), lambda image: torch.tensor(square(image, side)).float()


class _Whole(nn.Module):
    def __init__(self, concepts: nn.Module, model: Bottleneck) -> None:
        super().__init__()
        self.concepts, self.logits = concepts, model.logits

    def forward(self, pixels: Tensor) -> Tensor:
        return self.logits(self.concepts(pixels))


def describe(run: Run, model: Bottleneck, x: Inputs) -> Concepts:
    """All that is stored of ``model``: its weights, and enough to show and mark it without them."""
    reading, y = read(model, x), run.training.y
    phrases = run.settings["vocabulary"] or vocabulary.phrases()
    state: Part = {f"model/{name}": w.cpu().numpy() for name, w in model.state_dict().items()}
    state |= {
        "names": list(phrases),
        "gap": class_gaps(class_means(reading.activations, y, len(run.classes))),
        "abstained": int(np.isnan(reading.logits[:, 0]).sum()),
    }
    if isinstance(model, PIPNet):
        meanings = _meanings(run, model, x)
        match = meanings @ unit(vocabulary.vectors(run.encoder, phrases) - scoring.centre(run)).T
        state |= {
            "names": [phrases[best] for best in match.argmax(1)],
            "name_match": match.max(1),
            "meanings": meanings,
            "activations": reading.activations,
            "places": reading.places,
            "grid": model.grid,
        }
    return Concepts(run, state)


@contextmanager
def checkpoint(run: Run, *options: Any) -> Iterator[Path]:
    """A file that the same work finds again after an interruption. It goes when the work ends."""
    about = json.dumps([run.part("summary")["stamp"], run.settings["backbone"], *options])
    name = hashlib.sha256(about.encode() + run.training.keys.tobytes()).hexdigest()[:32]
    file = cache_dir() / "checkpoints" / f"{name}.safetensors"
    yield file
    file.unlink(missing_ok=True)


@torch.no_grad()
def _meanings(run: Run, model: PIPNet, x: Inputs) -> np.ndarray:
    """Each prototype in the encoder's text space, learned from equally many images a class."""
    rows = run.training
    places = position_in_class(rows.y, rows.keys)
    sample = np.lexsort((rows.y, places))[:_IMAGES_TO_NAME_FROM]
    parts = (np.array(part) for part in batches(sample, batch_size()))
    features = torch.cat([model.features(model.batch(x, part)).cpu() for part in parts])
    patches = _patches(run, sample, model.grid)
    return translate(
        unit(model.vectors.detach().cpu().numpy()),
        features.flatten(0, 1).numpy(),
        patches.reshape(-1, patches.shape[-1]),
    )


def _patches(run: Run, sample: np.ndarray, grid: int) -> np.ndarray:
    """The encoder's view of each cell of some training rows, (n, grid, grid, d)."""
    encoder, rows = run.encoder, run.training
    cache = ArrayCache(f"cells {grid} {asdict(encoder.spec)}")
    files = {rows.keys[row].decode(): rows.files[row] for row in sample}
    found = cache.get(files)
    missing = [key for key in files if key not in found]
    with bar("Naming prototypes", len(missing)) as advance:
        for keys in batches(missing, batch_size()):
            side = encoder.preprocessing.side
            patches = encoder.patches([open_image(files[key], at_least=side) for key in keys])
            cells = on_grid(torch.tensor(patches).movedim(-1, 1), grid).half().numpy()
            cache.put(keys, cells)
            found.update(zip(keys, cells, strict=True))
            advance(len(keys))
    return np.stack([found[rows.keys[row].decode()] for row in sample]).astype(np.float32)
