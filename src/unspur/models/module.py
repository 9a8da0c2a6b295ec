"""A PyTorch module with its transform."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_model
from torch import nn

from unspur.cache import digest
from unspur.encode.hardware import device, fast_dtype
from unspur.errors import InputError
from unspur.models.network import Layer, first_line

_FAST_TOLERANCE = 0.05  # relative error beyond which a model is not run at half precision


class ModuleNetwork:
    """Runs ``module``, which it takes over. ``transform`` gives a tensor or keyword tensors."""

    format = "module"
    settings: dict[str, Any] | None = None  # the preprocessing, where it can be written down

    def __init__(
        self,
        module: nn.Module,
        transform: Callable[[Any], Any],
        *,
        labels: list[str] | None = None,
        preprocessing: str = "",
    ):
        self.module = module.float().eval().requires_grad_(False).to(device())
        self.prepare = transform
        self.labels = labels
        self.layer: Layer | None = None
        self.layer_name: str | None = None
        self._preprocessing = preprocessing
        self._example: Any = None

    def inspect(self, prepared: Any) -> None:
        """The final layer is the one whose output is the model's, up to a softmax or sigmoid."""
        calls: list[tuple[str, torch.Tensor]] = []
        hooks = [
            part.register_forward_hook(lambda _, __, out, n=name: calls.append((n, out.clone())))
            for name, part in self.module.named_modules()
            if _is_linear(part)
        ]
        try:
            scores = self._forward([prepared], torch.float32)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"The model does not run on a preprocessed image ({first_line(error)}). "
                "Check that the preprocessing is the one it was trained with."
            ) from error
        finally:
            for hook in hooks:
                hook.remove()
        self._example = prepared
        if not calls:
            return
        name, last = calls[-1][0], calls[-1][1].reshape(1, -1)
        endings = (last, last.softmax(1), last.log_softmax(1), last.sigmoid())
        part = self.module.get_submodule(name)
        weight, bias = _array(part.weight), None if part.bias is None else _array(part.bias)
        if (
            [called for called, _ in calls].count(name) == 1
            and "weight" in dict(part.named_parameters(recurse=False))
            and last.shape == scores.shape == (1, len(weight))
            and any(torch.allclose(scores, ending, rtol=1e-5, atol=1e-7) for ending in endings)
        ):
            self.layer_name, self.layer = name, Layer(weight.reshape(len(weight), -1), bias)

    def run(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        return self._run(batch, self._fast_dtype if fast else torch.float32)

    def scores(self, batch: Sequence[Any]) -> np.ndarray:
        """(n, k), the module's own outputs."""
        return _array(self._forward(batch, torch.float32))

    def identity(self) -> str:
        return digest(self._preprocessing, self._hash(without=None))

    def namespace(self, *, fast: bool) -> str | None:
        """Leaves the final layer out, so models that differ only there share their features.

        For a module from Python, one example's features stand in for its forward pass.
        """
        dtype = self._fast_dtype if fast else torch.float32
        return digest(self._preprocessing, self._body, str(dtype))

    def with_layer(self, layer: Layer) -> nn.Module:
        """A copy of the module, on the CPU, with another final layer."""
        module = copy.deepcopy(self.module).cpu()
        for name, tensor in self.layer_tensors(layer).items():
            module.get_parameter(name).copy_(tensor)
        return module.requires_grad_(True)

    def layer_tensors(self, layer: Layer) -> dict[str, torch.Tensor]:
        """``layer`` as entries of the module's state dict."""
        prefix = f"{self.layer_name}." if self.layer_name else ""
        arrays = {f"{prefix}weight": layer.weight, f"{prefix}bias": layer.bias}
        return {
            name: torch.tensor(array, dtype=torch.float32).reshape_as(
                self.module.get_parameter(name)
            )
            for name, array in arrays.items()
            if array is not None
        }

    def save(self, layer: Layer, out: Path) -> None:
        save_model(self.with_layer(layer), str(out))

    @cached_property
    def _body(self) -> str:
        behaviour = self._run([self._example], torch.float32) if self.format == "module" else ""
        return digest(self._hash(without=self.layer_name), behaviour)

    @cached_property
    def _fast_dtype(self) -> torch.dtype:
        if fast_dtype() == torch.float32:
            return torch.float32
        exact = self._run([self._example], torch.float32)
        try:
            error = np.linalg.norm(self._run([self._example], fast_dtype()) - exact)
        except RuntimeError:
            return torch.float32
        return fast_dtype() if error <= _FAST_TOLERANCE * np.linalg.norm(exact) else torch.float32

    def _hash(self, *, without: str | None) -> str:
        skipped = () if without is None else (f"{without}.weight", f"{without}.bias")
        tensors = self.module.state_dict().items()
        return digest(
            *(
                digest(name, value.cpu().numpy() if torch.is_tensor(value) else repr(value))
                for name, value in tensors
                if name not in skipped
            )
        )

    def _run(self, batch: Sequence[Any], dtype: torch.dtype) -> np.ndarray:
        if self.layer_name is None:
            return _array(self._forward(batch, dtype))
        seen: list[torch.Tensor] = []
        last = self.module.get_submodule(self.layer_name)
        with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self._forward(batch, dtype)
        return _array(seen[0].reshape(len(batch), -1))

    @torch.inference_mode()
    def _forward(self, batch: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        with torch.autocast(torch.device(device()).type, dtype, enabled=dtype != torch.float32):
            if isinstance(batch[0], Mapping):
                inputs = {name: self._stack([one[name] for one in batch]) for name in batch[0]}
                output = self.module(**inputs)
            else:
                output = self.module(self._stack(batch))
        return scores_of(output).float().reshape(len(batch), -1)

    def _stack(self, batch: Sequence[Any]) -> torch.Tensor:
        if len({tuple(one.shape) for one in batch}) > 1:
            raise InputError("The model's transform gives several sizes. Make it resize to one.")
        pixels = torch.stack([torch.as_tensor(one) for one in batch]).to(device())
        if self.format == "timm":  # faster, but a hand-written forward may `view` its input
            return pixels.contiguous(memory_format=torch.channels_last)
        return pixels


def scores_of(output: Any) -> torch.Tensor:
    """The scores in what a module returned."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, torch.Tensor):
        raise InputError("The model must return a tensor of scores, or `logits` by name.")
    return output


def _is_linear(part: nn.Module) -> bool:
    """A plain linear map. A subclass with its own forward, such as a cosine head, is not one."""
    if isinstance(part, nn.Conv2d):
        plain = type(part).forward is nn.Conv2d.forward
        return plain and part.kernel_size == (1, 1) and part.groups == 1
    own_forward = type(part).forward is not nn.Linear.forward
    return isinstance(part, nn.Linear) and (
        not own_forward or type(part).__module__.startswith("timm.layers")
    )


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy().copy()
