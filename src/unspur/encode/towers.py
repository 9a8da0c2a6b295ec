"""The two halves of any CLIP-like model, run by transformers."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.functional import normalize

from unspur.encode import hardware
from unspur.encode.hooks import as_float16, as_grid, recording
from unspur.encode.pixels import Preprocessing
from unspur.encode.quiet import quiet_transformers
from unspur.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def _load(folder: Path, *, without: str) -> Any:
    """The model less one tower. Weights are memory-mapped, so that tower is never read."""
    try:
        with quiet_transformers():
            model, report = transformers.AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # or a GPU would run code from the hub
                local_files_only=True,
                output_loading_info=True,
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot load the encoder in {folder}; delete it and fetch it again. {reason}"
        ) from error
    has_both_towers = hasattr(model, "get_image_features") and hasattr(model, "get_text_features")
    if report["missing_keys"] or not has_both_towers:
        raise InputError(
            f"The model in {folder} is not a whole image-text encoder. Choose one like CLIP or "
            "SigLIP, with the weights of both towers."
        )
    setattr(model, without, None)
    return model.eval().requires_grad_(False)


class ImageModule(nn.Module):
    """Normalised pixels ``(n, 3, side, side)`` to unit vectors ``(n, d)``."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = self.load(folder)
        self.preprocessing = Preprocessing.read(folder)
        self.eval()

    @staticmethod
    def load(folder: Path) -> Any:
        """The model that ``forward`` runs, in single precision."""
        return _load(folder, without="text_model").float()

    def preprocess(self, picture: Image.Image) -> Tensor:
        """One picture as ``(3, side, side)`` input."""
        return self.normalise(torch.tensor(self.preprocessing.whole(picture)))

    def normalise(self, pixels: Tensor) -> Tensor:
        """``(..., side, side, 3)`` uint8 as ``(..., 3, side, side)`` input."""
        mean = torch.tensor(self.preprocessing.mean, device=pixels.device)
        std = torch.tensor(self.preprocessing.std, device=pixels.device)
        return ((pixels / 255 - mean) / std).movedim(-1, -3).contiguous()

    def forward(self, pixels: Tensor) -> Tensor:
        return normalize(self._features(pixels).pooler_output.float(), dim=-1)

    def _features(self, pixels: Tensor, **options: bool) -> Any:
        if self.model.config.model_type != "siglip2":
            return self.model.get_image_features(pixel_values=pixels, **options)
        # The variable-resolution models take a list of patches.
        size = self.model.config.vision_config.patch_size
        grid = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1)
        patches = grid.flatten(3).flatten(1, 2)
        return self.model.get_image_features(
            pixel_values=patches,
            pixel_attention_mask=torch.ones_like(patches[..., 0], dtype=torch.long),
            spatial_shapes=torch.tensor([grid.shape[1:3]] * len(grid)),
            **options,
        )

    def layers(self) -> nn.ModuleList | nn.Sequential:
        """The transformer's blocks, or the longest stage of a network of another kind."""
        stacks = [p for p in self.model.modules() if isinstance(p, nn.ModuleList | nn.Sequential)]
        # A block may hold a longer stack of its own, but not one of a single kind of layer.
        stacks = [stack for stack in stacks if len({type(layer) for layer in stack}) == 1]
        if not stacks:
            raise InputError("This encoder has no patches. Use one with a vision transformer.")
        return max(stacks, key=len)

    def patches(self, pixels: Tensor) -> Tensor:
        """``(n, h, w, d)``: what the model would output if it attended to one patch alone."""
        vision = self.model.vision_model
        if hasattr(vision, "head"):
            attention = vision.head.attention
            _, _, value_weight = attention.in_proj_weight.chunk(3)
            _, _, value_bias = attention.in_proj_bias.chunk(3)
            tokens = self._features(pixels).last_hidden_state
            x = attention.out_proj(tokens @ value_weight.T + value_bias)
            x = x + vision.head.mlp(vision.head.layernorm(x))
        else:
            states = self._features(pixels, output_hidden_states=True).hidden_states
            x = states[-2][:, 1:]  # what enters the last layer, less the class token
            try:
                last = vision.encoder.layers[-1]
                x = last.self_attn.out_proj(last.self_attn.v_proj(last.layer_norm1(x)))
                x = self.model.visual_projection(vision.post_layernorm(x))
            except AttributeError as error:
                raise InputError(
                    "This encoder cannot say where in a picture a phrase is. "
                    "Use one with a CLIP or SigLIP vision transformer."
                ) from error
        side = round(x.shape[1] ** 0.5)
        return normalize(x.float(), dim=-1).unflatten(1, (side, side))


class ImageTower:
    """An `ImageModule` on this machine's device, for ``(n, side, side, 3)`` uint8 arrays."""

    def __init__(self, module: ImageModule, numeric: str) -> None:
        self.dtype = DTYPES[numeric]
        self.device = hardware.encoder_device(numeric)
        with hardware.exclusive(self.device), hardware.gpu_memory():
            self.module = module.to(self.device, self.dtype)

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, d)`` unit vectors."""
        [vectors] = self._run(lambda x: [self.module(x).cpu().numpy()], pixels)
        return vectors

    def middle(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, h, w, width)`` float16 tokens after the first half of the layers."""

        def half(x: Tensor) -> list[np.ndarray]:
            with recording(self._middle_layer(), stop=True) as seen:
                self.module(x)
            return [as_float16(as_grid(seen[0]))]

        [tokens] = self._run(half, pixels)
        return tokens

    def vectors_and_middle(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`vectors` and `middle`, from one pass."""

        def whole(x: Tensor) -> list[np.ndarray]:
            with recording(self._middle_layer()) as seen:
                vectors = self.module(x)
            return [vectors.cpu().numpy(), as_float16(as_grid(seen[0]))]

        vectors, tokens = self._run(whole, pixels)
        return vectors, tokens

    def patches(self, pixels: np.ndarray) -> np.ndarray:
        """``(n, h, w, d)`` unit vectors."""
        [vectors] = self._run(lambda x: [self.module.patches(x).cpu().numpy()], pixels)
        return vectors

    def _middle_layer(self) -> nn.Module:
        layers = self.module.layers()
        return layers[max(len(layers) // 2 - 1, 0)]

    @torch.inference_mode()
    def _run(
        self, model: Callable[[Tensor], list[np.ndarray]], pixels: np.ndarray
    ) -> list[np.ndarray]:
        def run(part: np.ndarray) -> list[np.ndarray]:
            normalised = self.module.normalise(torch.tensor(part, device=self.device))
            return model(normalised.to(self.dtype))

        with hardware.exclusive(self.device), hardware.full_precision():
            parts = hardware.within_memory(run, pixels)
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


class TextTower:
    """Phrases to unit vectors, always at full precision."""

    def __init__(self, folder: Path) -> None:
        self.model = _load(folder, without="vision_model").to(hardware.device(), torch.float32)
        self._lock = threading.Lock()  # a tokenizer keeps its padding settings in itself
        try:
            with quiet_transformers():
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                    folder, trust_remote_code=False, local_files_only=True
                )
        except (OSError, ValueError, TypeError):
            self.tokenizer = None
        # Without its files, a tokenizer may load all the same and read every word as unknown.
        if self.tokenizer is None or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(
                f"The encoder in {folder} has no usable tokenizer. Save its processor there with "
                "save_pretrained."
            )

    @torch.inference_mode()
    def vectors(self, phrases: list[str]) -> np.ndarray:
        """``(m, d)`` unit vectors."""
        # SigLIP learned from lower-case text padded to full length, and attends to the padding.
        siglip = self.model.config.model_type.startswith("siglip")
        with self._lock:
            tokens = self.tokenizer(
                [phrase.lower() for phrase in phrases] if siglip else phrases,
                padding="max_length" if siglip else True,
                max_length=self.model.config.text_config.max_position_embeddings,
                truncation=True,
                return_attention_mask=not siglip,
                return_tensors="pt",
            )
        with hardware.full_precision(), hardware.gpu_memory():
            features = self.model.get_text_features(**tokens.to(hardware.device())).pooler_output
        return normalize(features, dim=-1).cpu().numpy()
