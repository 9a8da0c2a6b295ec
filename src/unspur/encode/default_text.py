"""The default encoder's text tower in NumPy.

Most commands encode a handful of phrases, and importing torch and transformers would take several
times as long as that. The arithmetic is theirs, in float32.
"""

import json
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from unspur.errors import InputError

_TOKENS = 64  # SigLIP learned from text padded to this length, and attends to the padding
_LAYERS = 12
_HEADS = 12
_MOST_HEADER_BYTES = 1 << 20  # a damaged file may claim any length


class DefaultTextTower:
    """Phrases to unit vectors."""

    def __init__(self, folder: Path) -> None:
        try:
            # As bytes: on Windows, SentencePiece cannot open a path that is not ASCII.
            pieces = (folder / "tokenizer.model").read_bytes()
            self.tokenizer = SentencePieceProcessor(model_proto=pieces)
            self.weights = _mapped(folder / "model.safetensors", "text_model.")
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot load the encoder in {folder}; delete it and fetch it again."
            ) from error

    def vectors(self, phrases: list[str]) -> np.ndarray:
        """``(m, d)`` unit vectors. Each is computed alone, so that none depends on another."""
        return np.stack([self._vector(phrase) for phrase in phrases])

    def _vector(self, phrase: str) -> np.ndarray:
        ids = self.tokenizer.encode(phrase.lower())[: _TOKENS - 1]
        ids.append(self.tokenizer.eos_id())
        ids += [self.tokenizer.pad_id()] * (_TOKENS - len(ids))
        x = self.weights["embeddings.token_embedding.weight"][ids]
        x += self.weights["embeddings.position_embedding.weight"]
        for layer in range(_LAYERS):
            at = f"encoder.layers.{layer}."
            x = self._attend(x, at, last_token_only=layer == _LAYERS - 1)  # only that is pooled
            hidden = self._linear(self._norm(x, at + "layer_norm2"), at + "mlp.fc1")
            x = x + self._linear(_gelu(hidden), at + "mlp.fc2")
        [vector] = self._linear(self._norm(x, "final_layer_norm"), "head")
        return vector / np.linalg.norm(vector)

    def _attend(self, x: np.ndarray, at: str, *, last_token_only: bool) -> np.ndarray:
        normed = self._norm(x, at + "layer_norm1")

        def by_head(name: str) -> np.ndarray:
            return self._linear(normed, at + name).reshape(_TOKENS, _HEADS, -1).swapaxes(0, 1)

        queries = by_head("self_attn.q_proj")
        keys = by_head("self_attn.k_proj")
        values = by_head("self_attn.v_proj")
        if last_token_only:
            x = x[-1:]
            queries = queries[:, -1:]
        logits = queries @ keys.mT * keys.shape[-1] ** -0.5
        attention = np.exp(logits - logits.max(-1, keepdims=True))
        mixed = attention @ values / attention.sum(-1, keepdims=True)
        mixed = mixed.swapaxes(0, 1).reshape(x.shape)
        return x + self._linear(mixed, at + "self_attn.out_proj")

    def _linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return x @ self.weights[name + ".weight"].T + self.weights[name + ".bias"]

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * self.weights[name + ".weight"] + self.weights[name + ".bias"]


def _gelu(x: np.ndarray) -> np.ndarray:
    return x * (0.5 + 0.5 * np.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))


def _mapped(file: Path, prefix: str) -> dict[str, np.ndarray]:
    """Float32 tensors of a safetensors file, in place. The library would copy them."""
    data = np.memmap(file, mode="r")
    header_end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8 : min(header_end, _MOST_HEADER_BYTES)].tobytes())
    tensors: dict[str, np.ndarray] = {}
    for name, entry in header.items():
        if name.startswith(prefix):
            start, _ = entry["data_offsets"]
            tensor = np.ndarray(entry["shape"], "<f4", data, header_end + start)
            tensors[name.removeprefix(prefix)] = tensor
    return tensors
