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
        ids = [*self.tokenizer.encode(phrase.lower())[: _TOKENS - 1], self.tokenizer.eos_id()]
        ids += [self.tokenizer.pad_id()] * (_TOKENS - len(ids))
        x = self.weights["embeddings.token_embedding.weight"][ids]
        x += self.weights["embeddings.position_embedding.weight"]
        for layer in range(_LAYERS):
            at = f"encoder.layers.{layer}."
            y = self._norm(x, at + "layer_norm1")
            q, k, v = (
                self._linear(y, f"{at}self_attn.{part}_proj")
                .reshape(_TOKENS, _HEADS, -1)
                .swapaxes(0, 1)
                for part in "qkv"
            )
            if layer == _LAYERS - 1:  # only the last token is pooled
                x, q = x[-1:], q[:, -1:]
            logits = q @ k.mT * k.shape[-1] ** -0.5
            attention = np.exp(logits - logits.max(-1, keepdims=True))
            y = (attention @ v / attention.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(x.shape)
            x = x + self._linear(y, at + "self_attn.out_proj")
            y = self._linear(self._norm(x, at + "layer_norm2"), at + "mlp.fc1")
            y *= 0.5 + 0.5 * np.tanh(0.7978845608 * y * (1 + 0.044715 * y * y))
            x = x + self._linear(y, at + "mlp.fc2")
        vector = self._linear(self._norm(x, "final_layer_norm"), "head")[0]
        return vector / np.linalg.norm(vector)

    def _linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return x @ self.weights[name + ".weight"].T + self.weights[name + ".bias"]

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * self.weights[name + ".weight"] + self.weights[name + ".bias"]


def _mapped(file: Path, prefix: str) -> dict[str, np.ndarray]:
    """Float32 tensors of a safetensors file, in place. The library would copy them."""
    data = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name.removeprefix(prefix): np.ndarray(
            at["shape"], "<f4", data, start + at["data_offsets"][0]
        )
        for name, at in json.loads(data[8 : min(start, 1 << 20)].tobytes()).items()
        if name.startswith(prefix)
    }
