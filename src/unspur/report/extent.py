"""A box round the whole of a thing, so that its close-up does not cut a long one short."""

import numpy as np

from unspur.concepts.concept import Concept
from unspur.concepts.pattern import Pattern
from unspur.data.boxes import Box
from unspur.run.rows import Rows

_MARGIN = 0.6  # in cells
_MOST_AREA = 0.3  # a larger box points at nothing


def boxes(concept: Concept, rows: Rows) -> list[Box | None]:
    """Where the concept lies in each image, if it lies in one place."""
    at_peak = concept.boxes(rows)
    if not isinstance(concept.untaught, Pattern) or not any(at_peak):
        return at_peak
    maps = concept.untaught.regions.evidence(rows.patch_features())
    return [extent(evidence) or box for evidence, box in zip(maps, at_peak, strict=True)]


def extent(evidence: np.ndarray) -> Box | None:
    """The box of the cells (h, w) above 0 that adjoin the highest. None if they are not a spot."""
    from scipy import ndimage

    parts, _ = ndimage.label(evidence > 0, np.ones((3, 3)))
    number = parts.flat[evidence.argmax()]
    if not number:
        return None
    down, across = ndimage.find_objects(parts)[number - 1]
    if evidence[down, across].size > _MOST_AREA * evidence.size:
        return None
    height, width = evidence.shape
    return (
        max(0.0, (across.start - _MARGIN) / width),
        max(0.0, (down.start - _MARGIN) / height),
        min(1.0, (across.stop + _MARGIN) / width),
        min(1.0, (down.stop + _MARGIN) / height),
    )
