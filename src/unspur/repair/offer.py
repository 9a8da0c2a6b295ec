"""Say so where the encoder knows the classes better than the user's network can learn them."""

import time
from collections.abc import Callable, Sequence

from PIL import Image

from unspur.repair import with_encoder
from unspur.repair.accuracy_check import Comparison
from unspur.repair.fix_input import FixInput

_TIMED_PICTURES = 8
_MOST_ROWS = 5000


def offer_of_blend(given: FixInput, own: Comparison) -> list[str]:
    """Both results, if ``blend`` is clearly better on held-out images than the ``own`` model.

    Encoding is slow, so this blend has only the images that have been read, and no edited ones.
    """
    fix, _ = with_encoder.blend_on(given, given.rows_at_hand(_MOST_ROWS), edits=[])
    blend = with_encoder.load(fix, given.original)
    blend.threshold = given.threshold
    comparison = Comparison(own.images, own.after, own.images.compare(blend).after)
    if comparison.mean_group_gain.low <= 0:
        return []

    context = given.original.context
    rows = own.images.rows
    own_score, blend_score = comparison.mean_groups
    own_cost = f"{context.model.network.parameters / 1e6:.0f} million weights"
    encoder, _ = context.encoder.image_module()
    blend_cost = f"{sum(one.numel() for one in encoder.parameters()) / 1e6:.0f} million more"
    if rows.can_be_edited and given.original.runs_on_pictures:
        pictures = [rows.picture(row) for row in range(min(len(rows), _TIMED_PICTURES))]
        own_time = _milliseconds(given.original.picture_logits, pictures)
        own_cost += f", {own_time:.0f} ms an image"
        blend_cost += f", {own_time + _milliseconds(context.encoder.pictures, pictures):.0f} ms"
    return [
        f"You have a choice. On the held-out images the mean group is {own_score:.0%} right with "
        f"your own network (`unspur fix`: {own_cost}), and about {blend_score:.0%} with the "
        f"encoder beside it (`unspur fix --method blend`: {blend_cost})."
    ]


def _milliseconds(
    run: Callable[[Sequence[Image.Image]], object], pictures: list[Image.Image]
) -> float:
    """For one picture, once the network is loaded."""
    run(pictures[:1])
    start = time.perf_counter()
    run(pictures)
    return 1000 * (time.perf_counter() - start) / len(pictures)
