"""Where in a picture a classifier finds its evidence for a class."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageStat

from unspur.data.boxes import Box

if TYPE_CHECKING:
    from torch import Tensor, nn

SIDE = 56
"""The height and width of a map, whatever the picture's shape."""

_LARGEST_OCCLUDED_SIDE = 512


def grad_cam(
    layer: "nn.Module", logits: "Callable[[], Tensor]", class_index: int
) -> np.ndarray | None:
    """(h, w) Grad-CAM (Selvaraju et al. 2017) at ``layer`` of the class's log-odds.

    ``logits`` runs the model on one picture. Returns None where no gradient reaches the layer.
    """
    import torch

    from unspur.encode.hooks import as_grid, recording

    with torch.enable_grad(), recording(layer) as seen:
        [scores] = logits()
        others = torch.cat([scores[:class_index], scores[class_index + 1 :]])
        odds = scores[class_index] - others.logsumexp(0)
    output = seen[0]
    if not (odds.requires_grad and output.requires_grad):
        return None
    [gradient] = torch.autograd.grad(odds, output, allow_unused=True)
    if gradient is None or not gradient.any():
        return None
    [activations] = as_grid(output.detach())
    if output.ndim == 3:  # what all tokens share can lift or sink the whole map
        activations = activations - activations.mean((0, 1))
    channel_weights = as_grid(gradient)[0].mean((0, 1))
    return (activations * channel_weights).sum(-1).cpu().numpy()


def occlusion(
    logits: Callable[[Sequence[Image.Image]], np.ndarray],
    picture: Image.Image,
    class_index: int,
    box: Box,
    *,
    cells: int = 8,
) -> np.ndarray:
    """(cells, cells): how far the class's log-odds fall when each part of ``box`` is covered.

    After Zeiler and Fergus (2014). The cover is two cells wide, in the picture's mean colour.
    """
    picture = picture.reduce(max(1, min(picture.size) // _LARGEST_OCCLUDED_SIDE))
    colour = tuple(round(mean) for mean in ImageStat.Stat(picture).mean)
    corners = list(product(range(cells - 1), repeat=2))
    origin, end = np.reshape(box, (2, 2))
    covered = []
    for row, column in corners:
        shares = np.array([[column, row], [column + 2, row + 2]]) / cells
        cover = (origin + shares * (end - origin)) * picture.size
        copy = picture.copy()
        copy.paste(colour, tuple(cover.round().astype(int).ravel().tolist()))
        covered.append(copy)
    scores = logits([picture, *covered])
    others = np.delete(scores, class_index, axis=1)
    odds = scores[:, class_index] - np.logaddexp.reduce(others, axis=1)
    falls = np.nan_to_num(odds[0] - odds[1:])
    total = np.zeros((cells, cells))
    count = np.zeros((cells, cells))
    for (row, column), fall in zip(corners, falls, strict=True):
        total[row : row + 2, column : column + 2] += fall
        count[row : row + 2, column : column + 2] += 1
    return total / count


def over_picture(evidence: np.ndarray, box: Box) -> np.ndarray:
    """The positive part of a grid that covers ``box``, as a (SIDE, SIDE) map from 0 to 1."""
    left, top, right, bottom = (round(edge * SIDE) for edge in box)
    size = max(right - left, 1), max(bottom - top, 1)
    grid = Image.fromarray(evidence.clip(0).astype(np.float32))
    whole = Image.new("F", (SIDE, SIDE))
    whole.paste(grid.resize(size, Image.Resampling.BILINEAR), (left, top))
    values = np.asarray(whole)
    return values / max(values.max(), np.finfo(np.float32).tiny)
