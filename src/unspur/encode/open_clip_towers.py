"""Encoders in open_clip's format, in which most of those for a special field are published."""

import json
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from unspur.encode import hardware, hub
from unspur.encode.hooks import as_grid, first_tensor, recording
from unspur.encode.quiet import quiet_transformers
from unspur.encode.towers import ImageModule
from unspur.errors import InputError

_CONFIG = "open_clip_config.json"


def _text_settings(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / _CONFIG).read_bytes())["model_cfg"].get("text_cfg", {})
    except (KeyError, ValueError) as error:
        raise InputError(
            f"Cannot load the encoder in {folder}; delete it and fetch it again. {error!r}"
        ) from error


def _load(folder: Path) -> Any:
    import open_clip

    if b"trust_remote_code" in (folder / _CONFIG).read_bytes():
        raise InputError(f"The encoder in {folder} asks to run code from the hub. Choose another.")
    overrides = {}
    text = _text_settings(folder)
    if text.get("hf_model_name"):  # its weights are in the encoder's, but its shape is not
        config = hub.text_model_config(folder, text["hf_model_name"])
        overrides["text_cfg"] = text | {"hf_model_name": str(config), "hf_model_pretrained": False}
    try:
        with quiet_transformers():
            name = f"local-dir:{folder}"
            model = open_clip.create_model(name, require_pretrained=True, **overrides)
    except Exception as error:  # it passes on the errors of torch, timm, transformers and the hub
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"Cannot load the encoder in {folder}; delete it and fetch it again. {reason}"
        ) from error
    return model.float().eval().requires_grad_(False)


def _tokenizer(folder: Path) -> Any:
    import open_clip

    repository = _text_settings(folder).get("hf_tokenizer_name")
    source = hub.tokenizer_folder(folder, repository) if repository else folder
    try:
        with quiet_transformers(), tempfile.TemporaryDirectory() as together:
            # open_clip looks for the tokenizer's files only beside its own settings.
            for file in [*hub.settings_files(source), folder / _CONFIG]:
                shutil.copyfile(file, Path(together, file.name))
            return open_clip.get_tokenizer(f"local-dir:{together}")
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"The encoder in {folder} has no usable tokenizer. Copy its files there."
        ) from error


class OpenClipImageModule(ImageModule):
    """`ImageModule` for this format."""

    @staticmethod
    def load(folder: Path) -> Any:
        return _load(folder).visual

    def forward(self, pixels: Tensor) -> Tensor:
        vectors = self.model(pixels)
        return normalize(first_tensor(vectors).float(), dim=-1)

    def patches(self, pixels: Tensor) -> Tensor:
        trunk: Any = getattr(self.model, "trunk", None)  # a timm model
        last: Any = self.layers()[-1]
        try:
            if getattr(trunk, "attn_pool", None) is not None:
                tokens = as_grid(trunk.forward_features(pixels))
                alone = trunk.forward_head(tokens.flatten(0, 2)[:, None])
                vectors = self.model.head(alone)
                return normalize(vectors.float(), dim=-1).unflatten(0, tokens.shape[:3])
            with recording(last, inputs=True, stop=True) as seen:
                self.model(pixels)
            tokens = as_grid(seen[0])
            # Attention among one token is that token's value.
            alone = tokens.flatten(0, 2)[:, None]
            if trunk is None:
                values = last.attention(last.ln_1(alone))
                vectors = self.model.ln_post(values)[:, 0] @ self.model.proj
            else:
                values = last.attn(last.norm1(alone))
                pooled = trunk.fc_norm(trunk.norm(values)[:, 0])
                vectors = self.model.head(trunk.head(pooled))
        except (AttributeError, TypeError, RuntimeError) as error:
            raise InputError(
                "This encoder cannot say where in a picture a phrase is. "
                "Use one with a CLIP or SigLIP vision transformer."
            ) from error
        return normalize(vectors.float(), dim=-1).unflatten(0, tokens.shape[:3])


class OpenClipTextTower:
    """Phrases to unit vectors, always at full precision."""

    def __init__(self, folder: Path) -> None:
        self.model = _load(folder)
        self.model.visual = nn.Identity()
        self.model.to(hardware.device())
        self._lock = threading.Lock()  # a tokenizer keeps its padding settings in itself
        self.tokenizer = _tokenizer(folder)

    @torch.inference_mode()
    def vectors(self, phrases: list[str]) -> np.ndarray:
        """``(m, d)`` unit vectors."""
        with self._lock:
            tokens = self.tokenizer(phrases).to(hardware.device())
        with hardware.full_precision():
            return normalize(self.model.encode_text(tokens), dim=-1).cpu().numpy()
