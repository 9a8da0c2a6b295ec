"""A CLIP or SigLIP vision transformer as an OpenVINO graph with 8-bit matrix products.

The graph is built straight from the weights, for one picture, so no vector depends on another.

- Weights get one scale per output channel. Activations get one per token, taken as they pass, so
  an unfamiliar picture is never clipped.
- Before that, each input channel is centred, and its spread is shared with the weights
  (SmoothQuant, Xiao et al. 2023). Both steps fold into the layer before and cost nothing.
- Optionally, one layer merges similar tokens, and the rest know how many patches each stands for
  (after Bolya et al. 2023). Tokens that draw attention, or look like no other, are kept.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import ml_dtypes  # noqa: F401 (lets NumPy read bfloat16 weights)
import numpy as np
from safetensors import safe_open

from unspur.encode.pixels import Preprocessing

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # read when openvino is imported
import openvino as ov
import openvino.opset13 as op

__all__ = ["op", "ov", "vision_graph"]

Node: TypeAlias = ov.Node
# What transformers assumes where a config.json is silent.
_DEFAULTS = {
    "siglip": {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
    "clip": {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
}
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_GELU_FLOOR = 0.17  # no kind of GELU goes below minus this


def vision_graph(
    folder: Path,
    statistics: Mapping[str, np.ndarray],
    output: Literal["vector", "middle", "patches"],
    *,
    merge: tuple[int, int] | None = None,
) -> ov.Model:
    """A graph from ``(side, side, 3)`` uint8 to outputs that are not normalised.

    Args:
        statistics: from ``calibrate``.
        output: ``middle`` is the ``(1, h * w, width)`` float16 patch tokens after half of the
            layers. ``vector`` is a ``(1, 1, d)`` vector, with those tokens as a second output.
            ``patches`` is ``(1, h * w, d)``: a vector for each patch.
        merge: a layer of the second half, and the number of tokens left after its attention.
    """
    tower = _Tower(folder, statistics)
    side = tower.preprocessing.side
    pixels = op.parameter([side, side, 3], np.uint8)
    x, size = tower.embed(pixels), None
    half, is_clip, patches = tower.depth // 2, tower.family == "clip", output == "patches"
    for index in range(half):
        x, _ = tower.block(f"encoder.layers.{index}.", x, None, None)
    middle = op.gather(x, np.arange(1, x.shape[1]), 1) if is_clip else x  # less the class token
    middle = op.convert(op.clamp(middle, -_FLOAT16_MAX, _FLOAT16_MAX), np.float16)
    if output == "middle":
        return ov.Model([middle], [pixels])
    for index in range(half, tower.depth - (patches and is_clip)):
        keep = merge[1] if merge and merge[0] == index else None
        x, size = tower.block(f"encoder.layers.{index}.", x, size, keep)
    x = tower.clip_head(x, patches) if is_clip else tower.siglip_head(x, size, patches)
    return ov.Model([x] if patches else [x, middle], [pixels])


class _Tower:
    """The model's weights, and the pieces of graph made of them. Tokens are ``(1, n, width)``."""

    def __init__(self, folder: Path, statistics: Mapping[str, np.ndarray]) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self.family = config["model_type"]
        settings = _DEFAULTS[self.family] | config["vision_config"]
        self.heads = settings.get("num_attention_heads", 12)
        self.depth = settings.get("num_hidden_layers", 12)
        self.activation, self.epsilon = settings["hidden_act"], settings["layer_norm_eps"]
        self.preprocessing = Preprocessing.read(folder)
        self.statistics = statistics
        self.file = safe_open(folder / "model.safetensors", "numpy")

    def tensor(self, name: str) -> np.ndarray:
        prefix = "" if name.startswith("visual_projection") else "vision_model."
        stored = self.file.get_tensor(prefix + name)
        return stored.astype(np.float32, copy=False)

    def layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.tensor(name + ".weight"), self.tensor(name + ".bias")

    def norm(self, x: Node, weight: np.ndarray, bias: np.ndarray) -> Node:
        return op.mvn(x, [-1], True, self.epsilon, "inside_sqrt") * _f32(weight) + _f32(bias)

    def act(self, x: Node) -> Node:
        if self.activation == "quick_gelu":
            return op.swish(x, _f32(1.702))
        # GELU is ReLU less a bump. This fit of the bump is within 0.002, and needs no exponential.
        t = op.minimum(op.absolute(x), _f32(4.2))
        cubic = ((t * _f32(0.01061907) - _f32(0.046394)) * t - _f32(0.17764369)) * t + _f32(
            0.84433547
        )
        square = cubic * cubic
        return op.relu(x) - square * square * t

    def embed(self, pixels: Node) -> Node:
        kernel = self.tensor("embeddings.patch_embedding.weight")
        width, _, patch, _ = kernel.shape
        grid = self.preprocessing.side // patch
        covered = [grid * patch] * 2  # 384 pixels in patches of 14 leave a margin of 6 unused
        if grid * patch < self.preprocessing.side:
            pixels = op.slice(pixels, [0, 0], covered, [1, 1], [0, 1])
        x = op.convert(pixels, np.float32) - _f32(255 * np.array(self.preprocessing.mean))
        x = _reshape(x / _f32(255 * np.array(self.preprocessing.std)), grid, patch, grid, patch * 3)
        x = _reshape(op.transpose(x, [0, 2, 1, 3]), 1, grid * grid, -1)
        x = op.matmul(x, _f32(kernel.transpose(0, 2, 3, 1).reshape(width, -1)), False, True)
        places = self.tensor("embeddings.position_embedding.weight")
        if self.family == "siglip":
            return x + _f32(places + self.tensor("embeddings.patch_embedding.bias"))
        x = op.concat([_f32(self.tensor("embeddings.class_embedding")[None, None]), x], 1)
        return self.norm(x + _f32(places), *self.layer("pre_layrnorm"))

    def smooth(
        self, name: str, weight: np.ndarray, bias: np.ndarray, before: tuple[np.ndarray, np.ndarray]
    ) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """The layer ``before`` and this one, rewritten to pass centred, evenly spread channels."""
        mean, spread = self.statistics[name].astype(np.float32)
        weight_scale = np.sqrt(np.einsum("oi,oi->i", weight, weight, dtype=float) / len(weight))
        scale = np.sqrt(np.maximum(spread, 1e-3) / np.maximum(weight_scale, 1e-5)).astype(
            np.float32
        )
        before = (before[0].T / scale).T, (before[1] - mean) / scale
        return before, (weight * scale, bias + weight @ mean)

    def block(
        self, at: str, x: Node, size: Node | None, keep: int | None
    ) -> tuple[Node, Node | None]:
        """One layer. ``size`` is ``(1, 1, n)``: patches per token, once any were merged."""
        _, n, width = x.shape
        query, key, value, out = (
            self.layer(f"{at}self_attn.{part}_proj") for part in ("q", "k", "v", "out")
        )
        value, out = self.smooth(at + "self_attn.out_proj", *out, value)
        query_scale = (width // self.heads) ** -0.5
        weight, bias = (
            np.concatenate([query[i] * query_scale, key[i], value[i]]) for i in range(len(query))
        )
        norm, (weight, bias) = self.smooth(
            at + "self_attn.q_proj", weight, bias, self.layer(at + "layer_norm1")
        )
        y = _quantise(self.norm(x, *norm))
        q, k, v = (
            _linear8(y, *part) for part in zip(np.split(weight, 3), np.split(bias, 3), strict=True)
        )
        q_heads, k_heads, v_heads = (
            op.transpose(_reshape(part, 1, n, self.heads, -1), [0, 2, 1, 3]) for part in (q, k, v)
        )
        logits = op.matmul(q_heads, k_heads, False, True)
        if size is not None:
            logits = logits + _reshape(op.log(size), 1, 1, 1, n)
        attention = op.softmax(logits, 3)
        y = op.transpose(op.matmul(attention, v_heads, False, False), [0, 2, 1, 3])
        x = x + _linear8(_quantise(_reshape(y, 1, n, width)), *out)

        norm, first = self.smooth(
            at + "mlp.fc1", *self.layer(at + "mlp.fc1"), self.layer(at + "layer_norm2")
        )
        if keep:
            x, size = _merge(x, [k, self.norm(x, *norm)], attention, keep)
        y = self.act(_linear8(_quantise(self.norm(x, *norm)), *first))
        return x + _linear8(_quantise(y, after_gelu=True), *self.layer(at + "mlp.fc2")), size

    def siglip_head(self, x: Node, size: Node | None, patches: bool) -> Node:
        x = self.norm(x, *self.layer("post_layernorm"))
        width = x.shape[2]
        wq, wk, wv = np.split(self.tensor("head.attention.in_proj_weight"), 3)
        bq, _, bv = np.split(self.tensor("head.attention.in_proj_bias"), 3)
        if patches:
            x = _linear(x, wv, bv)
        else:  # with one fixed query, pooling first leaves one token per head to project
            query = (wq @ self.tensor("head.probe").ravel() + bq) * (width // self.heads) ** -0.5
            probes = (wk * query[:, None]).reshape(self.heads, -1, width).sum(1)
            logits = op.matmul(_f32(probes[None]), x, False, True)
            attention = op.softmax(logits if size is None else logits + op.log(size), 2)
            x = _reshape(op.matmul(attention, x, False, False), self.heads, 1, width)
            x = op.matmul(x, _f32(wv.reshape(self.heads, -1, width)), False, True)
            x = _reshape(x, 1, 1, width) + _f32(bv)
        x = _linear(x, *self.layer("head.attention.out_proj"))
        y = self.norm(x, *self.layer("head.layernorm"))
        y = self.act(_linear8(_quantise(y), *self.layer("head.mlp.fc1")))
        return x + _linear8(_quantise(y, after_gelu=True), *self.layer("head.mlp.fc2"))

    def clip_head(self, x: Node, patches: bool) -> Node:
        x = op.gather(x, np.arange(1, x.shape[1]) if patches else [0], 1)
        if patches:
            at = f"encoder.layers.{self.depth - 1}."
            x = self.norm(x, *self.layer(at + "layer_norm1"))
            for name in ("self_attn.v_proj", "self_attn.out_proj"):
                x = _linear(x, *self.layer(at + name))
        x = self.norm(x, *self.layer("post_layernorm"))
        return op.matmul(x, _f32(self.tensor("visual_projection.weight")), False, True)


def _merge(x: Node, views: list[Node], attention: Node, keep: int) -> tuple[Node, Node]:
    """Keep the tokens that would be missed most, and average each other into its nearest.

    A token is missed by the attention it draws times its cubed distance to the nearest token that
    draws more. Looking only upwards makes sure that one of any group of look-alikes stays.
    Distance is the mean cosine distance in ``views``. Returns the tokens and their sizes.
    """
    n = x.shape[1]
    drawn = op.reduce_mean(_reshape(attention, 1, -1, n), [1], True)
    keys = op.concat([op.normalize_l2(view, [2], 1e-12, "add") for view in views], 2)
    distance = _f32(1) - op.matmul(keys, keys, False, True) * _f32(1 / len(views))
    upwards = op.select(op.greater(drawn, _reshape(drawn, 1, n, 1)), distance, _f32(2))
    gap = _reshape(op.reduce_min(upwards, [2]), n)
    missed = gap * gap * gap * _reshape(drawn, n)
    kept = op.topk(missed, keep, 0, "max", "index", stable=True).output(1)
    nearest = op.topk(op.gather(distance, kept, 2), 1, 2, "min", "value", stable=True).output(1)
    joins = op.equal(_reshape(nearest, 1, 1, n), np.arange(keep, dtype=np.int32)[None, :, None])
    shares = op.select(joins, _f32(1), _f32(0))
    size = op.maximum(op.reduce_sum(shares, [2], True), _f32(1e-6))  # exact twins leave one empty
    return op.matmul(shares / size, x, False, False), _reshape(size, 1, 1, keep)


def _quantise(x: Node, *, after_gelu: bool = False) -> tuple[Node, Node, Node]:
    """Unsigned bytes, and each token's step and zero: ``x`` is near ``(bytes - zero) * step``.

    Zero is a whole number, because most of what a GELU gives is zero and errors there add up.
    """
    if after_gelu:
        step = (op.reduce_max(x, [2], True) + _f32(_GELU_FLOOR + 1e-3)) * _f32(1 / 254)
        zero = op.ceiling(_f32(_GELU_FLOOR) / step)
    else:
        step, zero = (
            (op.reduce_max(op.absolute(x), [2], True) + _f32(1e-6)) * _f32(1 / 127),
            _f32(128),
        )
    levels = op.fake_quantize(x / step + zero, _f32(0), _f32(255), _f32(0), _f32(255), 256)
    return levels, step, zero


def _linear8(x: tuple[Node, Node, Node], weight: np.ndarray, bias: np.ndarray) -> Node:
    """A 1 x 1 convolution: it gives a matrix product's result, twice as fast on AVX2 alone."""
    levels, step, zero = x
    n = levels.shape[1]
    scale = np.maximum(np.maximum(weight.max(1), -weight.min(1)), 1e-12) / 127
    rounded = np.rint(weight / scale[:, None])
    stored = op.convert(op.constant(rounded.astype(np.int8)[..., None, None]), np.float32)
    y = op.transpose(_reshape(levels, 1, n, 1, -1), [0, 3, 1, 2])
    y = op.convolution(y, stored * _f32(scale[:, None, None, None]), [1, 1], [0, 0], [0, 0], [1, 1])
    y = _reshape(op.transpose(y, [0, 2, 3, 1]), 1, n, -1)
    return (y - zero * _f32(rounded.sum(1) * scale)) * step + _f32(bias)


def _linear(x: Node, weight: np.ndarray, bias: np.ndarray) -> Node:
    return op.matmul(x, _f32(weight), False, True) + _f32(bias)


def _reshape(x: Node, *shape: int) -> Node:
    return op.reshape(x, list(shape), False)


def _f32(values: np.ndarray | float) -> Node:
    return op.constant(np.asarray(values, np.float32))
