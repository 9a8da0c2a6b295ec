"""Merging a transformer's similar tokens, after Bolya et al. (2023)."""

from typing import NamedTuple

import numpy as np

from unspur.encode.int8.ops import Node, constant, op, reshape


class Tokens(NamedTuple):
    values: Node  # (1, n, width)
    sizes: Node | None = None  # (1, 1, n): the patches in each token, once any were merged


def merge_tokens(x: Node, views: list[Node], attention: Node, keep: int) -> Tokens:
    """Keep the tokens that would be missed most, and average each other into its nearest.

    A token is missed by the attention it draws times its cubed distance to the nearest token that
    draws more. Looking only upwards makes sure that one of any group of look-alikes stays.
    Distance is the mean cosine distance in ``views``.
    """
    count = x.shape[1]
    drawn = op.reduce_mean(reshape(attention, 1, -1, count), [1], True)
    keys = op.concat([op.normalize_l2(view, [2], 1e-12, "add") for view in views], 2)
    distance = constant(1) - op.matmul(keys, keys, False, True) * constant(1 / len(views))

    draws_more = op.greater(drawn, reshape(drawn, 1, count, 1))
    upwards = op.select(draws_more, distance, constant(2))
    gap = reshape(op.reduce_min(upwards, [2]), count)
    missed = gap * gap * gap * reshape(drawn, count)
    kept = op.topk(missed, keep, 0, "max", "index", stable=True).output(1)

    distance_to_kept = op.gather(distance, kept, 2)
    nearest = op.topk(distance_to_kept, 1, 2, "min", "value", stable=True).output(1)
    slots = np.arange(keep, dtype=np.int32)[None, :, None]
    joins = op.equal(reshape(nearest, 1, 1, count), slots)
    members = op.select(joins, constant(1), constant(0))
    sizes = op.reduce_sum(members, [2], True)
    sizes = op.maximum(sizes, constant(1e-6))  # exact twins leave one empty
    return Tokens(op.matmul(members / sizes, x, False, False), reshape(sizes, 1, 1, keep))
