"""A CLIP or SigLIP vision transformer as an OpenVINO graph with 8-bit matrix products.

The graph is built straight from the weights, for one picture, so no vector depends on another.

- Before a layer's input is rounded, each channel is centred, and its spread is shared with the
  weights (SmoothQuant, Xiao et al. 2023). Both steps fold into the layer before and cost nothing.
- Optionally, one layer merges similar tokens, and the rest know how many patches each stands for.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import ml_dtypes  # noqa: F401 (lets NumPy read bfloat16 weights)
import numpy as np
from safetensors import safe_open

from unspur.encode.int8.merging import Tokens, merge_tokens
from unspur.encode.int8.ops import Node, constant, op, ov, reshape
from unspur.encode.int8.quantiser import round_tokens, rounded_linear
from unspur.encode.pixels import Preprocessing

# What transformers assumes where a config.json is silent.
_DEFAULTS = {
    "siglip": {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
    "clip": {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
}
_FLOAT16_MAX = float(np.finfo(np.float16).max)


def vision_graph(
    folder: Path,
    statistics: Mapping[str, np.ndarray],
    output: Literal["vector", "middle", "patches"],
    *,
    merges: Mapping[int, int],
) -> ov.Model:
    """A graph from ``(side, side, 3)`` uint8 to outputs that are not normalised.

    Args:
        statistics: from ``calibrate``.
        output: ``middle`` is the ``(1, h * w, width)`` float16 patch tokens after half of the
            layers. ``vector`` is a ``(1, 1, d)`` vector, with those tokens as a second output.
            ``patches`` is ``(1, h * w, d)``: a vector for each patch.
        merges: for a layer of the second half, the number of tokens left after its attention.
    """
    tower = _Tower(folder, statistics)
    is_clip = tower.family == "clip"
    side = tower.preprocessing.side
    pixels = op.parameter([side, side, 3], np.uint8)

    tokens = Tokens(tower.embed(pixels))
    half = tower.depth // 2
    for index in range(half):
        tokens = tower.block(index, tokens, keep=None)
    middle = _without_class_token(tokens.values) if is_clip else tokens.values
    middle = op.convert(op.clamp(middle, -_FLOAT16_MAX, _FLOAT16_MAX), np.float16)
    if output == "middle":
        return ov.Model([middle], [pixels])

    per_patch = output == "patches"
    # For CLIP's patches, the head stands in for the last layer.
    end = tower.depth - 1 if is_clip and per_patch else tower.depth
    for index in range(half, end):
        tokens = tower.block(index, tokens, keep=merges.get(index))
    head = tower.clip_head if is_clip else tower.siglip_head
    vectors = head(tokens, per_patch=per_patch)
    return ov.Model([vectors] if per_patch else [vectors, middle], [pixels])


class _Layer(NamedTuple):
    """The parameters of a linear layer or a layer norm."""

    weight: np.ndarray
    bias: np.ndarray

    def thirds(self) -> list["_Layer"]:
        """The query, key and value layers that are stacked in this one."""
        weights = np.split(self.weight, 3)
        biases = np.split(self.bias, 3)
        return [_Layer(weight, bias) for weight, bias in zip(weights, biases, strict=True)]


class _Attended(NamedTuple):
    update: Node  # (1, n, width), to add to the tokens
    keys: Node  # (1, n, width)
    attention: Node  # (1, heads, n, n)


class _Tower:
    """The model's weights, and the pieces of graph made of them. Tokens are ``(1, n, width)``."""

    def __init__(self, folder: Path, statistics: Mapping[str, np.ndarray]) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self.family = config["model_type"]
        settings = _DEFAULTS[self.family] | config["vision_config"]
        self.heads = settings.get("num_attention_heads", 12)
        self.depth = settings.get("num_hidden_layers", 12)
        self.activation = settings["hidden_act"]
        self.epsilon = settings["layer_norm_eps"]
        self.preprocessing = Preprocessing.read(folder)
        self.statistics = statistics
        self.file = safe_open(folder / "model.safetensors", "numpy")

    def tensor(self, name: str) -> np.ndarray:
        prefix = "" if name.startswith("visual_projection") else "vision_model."
        stored = self.file.get_tensor(prefix + name)
        return stored.astype(np.float32, copy=False)

    def layer(self, name: str) -> _Layer:
        return _Layer(self.tensor(name + ".weight"), self.tensor(name + ".bias"))

    def norm(self, x: Node, layer: _Layer) -> Node:
        standardised = op.mvn(x, [-1], True, self.epsilon, "inside_sqrt")
        return standardised * constant(layer.weight) + constant(layer.bias)

    def activate(self, x: Node) -> Node:
        if self.activation == "quick_gelu":
            return op.swish(x, constant(1.702))
        # GELU is ReLU less a bump. This fit of the bump is within 0.002, and needs no exponential.
        t = op.minimum(op.absolute(x), constant(4.2))
        cubic = t * constant(0.01061907) - constant(0.046394)
        cubic = cubic * t - constant(0.17764369)
        cubic = cubic * t + constant(0.84433547)
        square = cubic * cubic
        return op.relu(x) - square * square * t

    def embed(self, pixels: Node) -> Node:
        kernel = self.tensor("embeddings.patch_embedding.weight")
        width, _, patch, _ = kernel.shape
        grid = self.preprocessing.side // patch
        covered = grid * patch
        if covered < self.preprocessing.side:  # 384 pixels in patches of 14 leave 6 unused
            pixels = op.slice(pixels, [0, 0], [covered, covered], [1, 1], [0, 1])
        x = op.convert(pixels, np.float32) - constant(255 * np.array(self.preprocessing.mean))
        x = x / constant(255 * np.array(self.preprocessing.std))
        x = op.transpose(reshape(x, grid, patch, grid, patch * 3), [0, 2, 1, 3])
        patches = reshape(x, 1, grid * grid, -1)
        flat_kernel = kernel.transpose(0, 2, 3, 1).reshape(width, -1)
        x = op.matmul(patches, constant(flat_kernel), False, True)

        positions = self.tensor("embeddings.position_embedding.weight")
        if self.family == "siglip":
            return x + constant(positions + self.tensor("embeddings.patch_embedding.bias"))
        class_token = constant(self.tensor("embeddings.class_embedding")[None, None])
        x = op.concat([class_token, x], 1)
        return self.norm(x + constant(positions), self.layer("pre_layrnorm"))

    def smooth(self, before: _Layer, layer: _Layer, name: str) -> tuple[_Layer, _Layer]:
        """Both layers, rewritten to pass centred, evenly spread channels from one to the other."""
        mean, spread = self.statistics[name].astype(np.float32)
        squares = np.einsum("oi,oi->i", layer.weight, layer.weight, dtype=float)
        weight_spread = np.sqrt(squares / len(layer.weight))
        ratio = np.maximum(spread, 1e-3) / np.maximum(weight_spread, 1e-5)
        scale = np.sqrt(ratio).astype(np.float32)
        return (
            _Layer((before.weight.T / scale).T, (before.bias - mean) / scale),
            _Layer(layer.weight * scale, layer.bias + layer.weight @ mean),
        )

    def block(self, index: int, tokens: Tokens, *, keep: int | None) -> Tokens:
        """One layer. With ``keep``, so many tokens are left after its attention."""
        at = f"encoder.layers.{index}."
        attended = self.attend(at, tokens)
        x = tokens.values + attended.update
        sizes = tokens.sizes
        norm, first = self.smooth(
            self.layer(at + "layer_norm2"), self.layer(at + "mlp.fc1"), at + "mlp.fc1"
        )
        if keep:
            views = [attended.keys, self.norm(x, norm)]
            x, sizes = merge_tokens(x, views, attended.attention, keep)
        update = self.mlp(self.norm(x, norm), first, self.layer(at + "mlp.fc2"))
        return Tokens(x + update, sizes)

    def attend(self, at: str, tokens: Tokens) -> _Attended:
        _, count, width = tokens.values.shape
        query = self.layer(at + "self_attn.q_proj")
        key = self.layer(at + "self_attn.k_proj")
        value = self.layer(at + "self_attn.v_proj")
        out = self.layer(at + "self_attn.out_proj")
        value, out = self.smooth(value, out, at + "self_attn.out_proj")
        query_scale = (width // self.heads) ** -0.5
        stacked = _Layer(
            np.concatenate([query.weight * query_scale, key.weight, value.weight]),
            np.concatenate([query.bias * query_scale, key.bias, value.bias]),
        )
        norm = self.layer(at + "layer_norm1")
        norm, stacked = self.smooth(norm, stacked, at + "self_attn.q_proj")

        def by_head(x: Node) -> Node:
            return op.transpose(reshape(x, 1, count, self.heads, -1), [0, 2, 1, 3])

        inputs = round_tokens(self.norm(tokens.values, norm))
        queries, keys, values = (rounded_linear(inputs, *layer) for layer in stacked.thirds())
        logits = op.matmul(by_head(queries), by_head(keys), False, True)
        if tokens.sizes is not None:
            logits = logits + reshape(op.log(tokens.sizes), 1, 1, 1, count)
        attention = op.softmax(logits, 3)
        mixed = op.matmul(attention, by_head(values), False, False)
        mixed = reshape(op.transpose(mixed, [0, 2, 1, 3]), 1, count, width)
        return _Attended(rounded_linear(round_tokens(mixed), *out), keys, attention)

    def mlp(self, x: Node, first: _Layer, second: _Layer) -> Node:
        hidden = self.activate(rounded_linear(round_tokens(x), *first))
        return rounded_linear(round_tokens(hidden, after_gelu=True), *second)

    def siglip_head(self, tokens: Tokens, *, per_patch: bool) -> Node:
        x = self.norm(tokens.values, self.layer("post_layernorm"))
        stacked = _Layer(
            self.tensor("head.attention.in_proj_weight"), self.tensor("head.attention.in_proj_bias")
        )
        query, key, value = stacked.thirds()
        x = _linear(x, value) if per_patch else self.pool(x, tokens.sizes, query, key, value)
        x = _linear(x, self.layer("head.attention.out_proj"))
        normed = self.norm(x, self.layer("head.layernorm"))
        return x + self.mlp(normed, self.layer("head.mlp.fc1"), self.layer("head.mlp.fc2"))

    def pool(self, x: Node, sizes: Node | None, query: _Layer, key: _Layer, value: _Layer) -> Node:
        """SigLIP's attention pooling. Its query is fixed, so it pools first and projects after."""
        width = x.shape[2]
        fixed_query = query.weight @ self.tensor("head.probe").ravel() + query.bias
        fixed_query = fixed_query * (width // self.heads) ** -0.5
        directions = (key.weight * fixed_query[:, None]).reshape(self.heads, -1, width).sum(1)
        logits = op.matmul(constant(directions[None]), x, False, True)
        if sizes is not None:
            logits = logits + op.log(sizes)
        pooled = op.matmul(op.softmax(logits, 2), x, False, False)
        pooled = reshape(pooled, self.heads, 1, width)
        value_by_head = constant(value.weight.reshape(self.heads, -1, width))
        projected = op.matmul(pooled, value_by_head, False, True)
        return reshape(projected, 1, 1, width) + constant(value.bias)

    def clip_head(self, tokens: Tokens, *, per_patch: bool) -> Node:
        if per_patch:
            at = f"encoder.layers.{self.depth - 1}."
            x = self.norm(_without_class_token(tokens.values), self.layer(at + "layer_norm1"))
            x = _linear(x, self.layer(at + "self_attn.v_proj"))
            x = _linear(x, self.layer(at + "self_attn.out_proj"))
        else:
            x = op.gather(tokens.values, [0], 1)
        x = self.norm(x, self.layer("post_layernorm"))
        return op.matmul(x, constant(self.tensor("visual_projection.weight")), False, True)


def _without_class_token(x: Node) -> Node:
    return op.gather(x, np.arange(1, x.shape[1]), 1)


def _linear(x: Node, layer: _Layer) -> Node:
    return op.matmul(x, constant(layer.weight), False, True) + constant(layer.bias)
