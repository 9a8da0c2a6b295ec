"""The torch side of a run's PIP-Net: its backbone, its inputs, and what its prototypes mean."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from unspur.bottleneck.backbone import (
    FROZEN_BACKBONE,
    TRAINED_BACKBONE,
    Backbone,
    FrozenBackbone,
    on_grid,
    read_squares,
)
from unspur.bottleneck.meaning import translate
from unspur.bottleneck.model import Inputs
from unspur.bottleneck.prototypes import PIPNet
from unspur.cache import READER_VERSION, cached
from unspur.concepts.directions import unit
from unspur.data.scale import PixelScale
from unspur.encode import hardware, hub
from unspur.encode.stream import batch_size, batches
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run.rows import Rows
from unspur.stats.moments import position_in_class

_IMAGES_TO_NAME_FROM = 192

_frozen = lru_cache(1)(FrozenBackbone)


def choose_backbone(name: StrPath | None, trained: bool | None) -> dict[str, Any]:
    """`Settings.backbone`. By default it is trained only where there is a GPU."""
    trained = hardware.has_gpu() if trained is None else trained
    wanted = str(name or (TRAINED_BACKBONE if trained else FROZEN_BACKBONE))
    try:
        found, revision = hub.identify(wanted)
    except InputError as error:
        raise InputError(
            f"The backbone {wanted} cannot be found or downloaded. Give --backbone a "
            "hub name, or a folder that holds config.json and model.safetensors."
        ) from error
    return {"name": found, "revision": revision, "trained": trained}


def pretrained(about: dict[str, Any]) -> Backbone:
    folder = hub.model_folder(about["name"], about["revision"])
    return Backbone(folder, trainable=about["trained"])


def trainable(about: dict[str, Any]) -> Backbone | None:
    """The pretrained backbone, if the run trains it."""
    return pretrained(about) if about["trained"] else None


def frozen(about: dict[str, Any]) -> FrozenBackbone:
    return _frozen(about["name"], about["revision"])


def file_inputs(
    about: dict[str, Any],
    backbone: Backbone | None,
    files: Sequence[str],
    scale: PixelScale | None = None,
) -> tuple[Inputs, list[int]]:
    """What the network takes for ``files``, and which of them are unreadable."""
    if not all(files):
        raise InputError("Prototypes are parts of images. Pass images, not embeddings alone.")
    if backbone is None:
        features, failures = frozen(about).files(files, scale)
        return features, list(failures)
    pixels, failures = read_squares(files, backbone.side, scale)
    return pixels, list(failures)


@torch.no_grad()
def meanings(network: PIPNet, x: Inputs, rows: Rows) -> np.ndarray:
    """Each prototype in the encoder's text space, learned from equally many images a class."""
    sample = np.lexsort((rows.y, position_in_class(rows.y, rows.keys)))[:_IMAGES_TO_NAME_FROM]
    parts = (np.array(part) for part in batches(sample, batch_size()))
    features = torch.cat([network.features(network.batch(x, part)).cpu() for part in parts])
    cells = _encoder_cells(rows.take(sample), network.grid)
    return translate(
        unit(network.vectors.detach().cpu().numpy()),
        features.flatten(0, 1).numpy(),
        cells.reshape(-1, cells.shape[-1]),
    )


def _encoder_cells(rows: Rows, grid: int) -> np.ndarray:
    """The encoder's view of each cell of the images, (n, grid, grid, d)."""
    encoder = rows.context.encoder

    def compute(at: Sequence[int]) -> np.ndarray:
        side = encoder.preprocessing.side
        patches = encoder.patches(
            [rows.context.open_image(rows.files[row], at_least=side) for row in at]
        )
        return on_grid(torch.tensor(patches).movedim(-1, 1), grid).half().numpy()

    return cached(
        f"cells {grid} {asdict(encoder.spec)} {READER_VERSION}",
        rows.cache_keys,
        compute,
        batch_size=batch_size(),
        progress="Naming prototypes",
    ).astype(np.float32)
