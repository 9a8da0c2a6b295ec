"""A PyTorch module with its transform."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from torch import nn

from unspur.cache import digest
from unspur.encode import hardware
from unspur.encode.hooks import recording
from unspur.encode.quiet import quiet_export, quiet_transformers
from unspur.errors import InputError
from unspur.models.layers import WATCHED_PICTURES, Anatomy, find_final_layer, find_layers
from unspur.models.network import Layer, first_line
from unspur.models.preprocessing import in_words, resizing_of
from unspur.models.resizing import Pixels, as_array
from unspur.models.torch_modules import fresh_copy, load_tensors
from unspur.models.weight_files import write_torch

_FAST_TOLERANCE = 0.05  # relative error beyond which a model is not run at half precision
_TORCH_SUFFIXES = (".pt", ".pth")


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
        with hardware.gpu_memory():
            self.module = module.float().requires_grad_(False).to(hardware.device())
        self.module.eval()  # not in the chain above, as a module's own `train` may return None
        self.transform = transform
        self.resizing = resizing_of(transform)
        self.labels = labels
        self.layer: Layer | None = None
        self.layer_name: str | None = None
        self.anatomy = Anatomy()
        self.operations = 0.0
        self.on_gpu = hardware.has_gpu()
        self.parameters = sum(parameter.numel() for parameter in self.module.parameters())
        self.retrained = False
        self._preprocessing = preprocessing
        self._example: Any = None
        self._channels_last = False

    def prepare(self, image: Any) -> Any:
        return self.transform(image)

    def inspect(self, prepared: Any) -> None:
        self._example = prepared
        self._find_final_layer(prepared)
        pixels = as_array(prepared)
        if pixels is None or pixels.ndim != 3:
            return
        _, height, width = pixels.shape
        aspect = width / height
        run = partial(self._forward, [prepared] * WATCHED_PICTURES, torch.float32)
        try:  # channels last is faster, but a hand-written forward may `view` what it is given
            self._channels_last = True
            self.anatomy = find_layers(self.module, run, aspect)
        except RuntimeError:
            self._channels_last = False
            self.anatomy = find_layers(self.module, run, aspect)
        self.operations = self.anatomy.operations

    def _find_final_layer(self, prepared: Any) -> None:
        self.layer_name = None
        self.layer = None
        try:
            with hardware.gpu_memory():
                name = find_final_layer(
                    self.module, partial(self._forward, [prepared], torch.float32)
                )
        except InputError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"The model does not run on a preprocessed image ({first_line(error)}). "
                "Check that the preprocessing is the one it was trained with."
            ) from error
        if name is None:
            return
        part = self.module.get_submodule(name)
        weight = _array(part.weight)
        bias = None if part.bias is None else _array(part.bias)
        self.layer_name = name
        self.layer = Layer(weight.reshape(len(weight), -1), bias)

    def outputs(self, batch: Sequence[Any], *, fast: bool) -> np.ndarray:
        dtype = self._fast_dtype if fast else torch.float32
        return self._values(batch, dtype)

    def before_softmax(self, batch: Sequence[Any] | torch.Tensor) -> torch.Tensor:
        """(n, k) differentiable outputs of the final layer, or the module's own if it has none."""
        if self.layer_name is None:
            return self._call(batch)
        with recording(self.module.get_submodule(self.layer_name)) as seen:
            self._call(batch)
        return seen[0].float().reshape(len(batch), -1)

    def pixels(self, batch: Sequence[Any]) -> torch.Tensor:
        """Prepared images of one tensor each as a batch on the module's device."""
        stacked = _normalised(batch) if isinstance(batch[0], Pixels) else _stacked(batch)
        if self._channels_last and stacked.ndim == 4:
            return stacked.contiguous(memory_format=torch.channels_last)
        return stacked.contiguous()

    def graph_input(self, prepared: Any) -> np.ndarray:
        return np.asarray(as_array(prepared))[None]

    def openvino_graph(self, example: np.ndarray) -> Any:
        from unspur.encode.int8.ops import ov

        quiet = quiet_transformers if "transformers" in sys.modules else nullcontext
        with quiet_export(), quiet():
            program = torch.export.export(_Tapped(self).eval(), (torch.from_numpy(example),))
            return ov.convert_model(program, input=list(example.shape))

    def copy(self) -> Self:
        """The same network around a copy of the module."""
        twin = copy.copy(self)
        twin.module = fresh_copy(self.module)
        return twin

    def with_weights(self, weights: Mapping[str, Any]) -> Self:
        """A copy in which ``weights`` replace some or all entries of the module's state dict."""
        twin = self.copy()
        try:
            load_tensors(twin.module, weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"These weights are not for this model. {reason}") from error
        twin.retrained = True
        for stale in ("_body", "_fast_dtype"):
            vars(twin).pop(stale, None)
        return twin

    def scores(self, batch: Sequence[Any]) -> np.ndarray:
        """(n, k), the module's own outputs."""
        return _array(self._forward(batch, torch.float32))

    def identity(self) -> str:
        return digest(self._preprocessing, self._hash(without=None))

    def namespace(self, *, fast: bool) -> str | None:
        """Leaves the final layer out, so models that differ only there share their features.

        Unless it is as read from a file, one example's features stand in for its forward pass.
        """
        dtype = self._fast_dtype if fast else torch.float32
        return digest(self._preprocessing, self._body, str(dtype))

    def with_layer(self, layer: Layer | None) -> nn.Module:
        """A copy of the module, on the CPU, with another final layer if given."""
        module = fresh_copy(self.module).cpu()
        for name, tensor in self.layer_tensors(layer).items():
            module.get_parameter(name).copy_(tensor)
        return module.requires_grad_(True)

    def layer_tensors(self, layer: Layer | None) -> dict[str, torch.Tensor]:
        """``layer`` as entries of the module's state dict."""
        if layer is None:
            return {}
        prefix = f"{self.layer_name}." if self.layer_name else ""
        arrays = {f"{prefix}weight": layer.weight, f"{prefix}bias": layer.bias}
        tensors = {}
        for name, array in arrays.items():
            if array is not None:
                shape = self.module.get_parameter(name).shape
                tensors[name] = torch.tensor(array, dtype=torch.float32).reshape(shape)
        return tensors

    def changed_tensors(self, layer: Layer | None) -> dict[str, torch.Tensor]:
        """The entries of the state dict that may differ from those that were loaded."""
        retrained = self.module.state_dict() if self.retrained else {}
        return retrained | self.layer_tensors(layer)

    def save(self, layer: Layer | None, out: Path) -> None:
        module = self.with_layer(layer)
        if out.suffix in _TORCH_SUFFIXES:
            write_torch(module.state_dict(), out)
        else:
            save_model(module, str(out))

    def saved_scores(self, path: Path, images: Sequence[Any]) -> np.ndarray:
        module = fresh_copy(self.module)
        if path.suffix in _TORCH_SUFFIXES:
            module.load_state_dict(torch.load(path, weights_only=True))
        else:
            load_model(module, path)
        return self._scores_with(module, [*map(self.prepare, images)])

    def usage(self, path: Path) -> list[str]:
        if path.suffix in _TORCH_SUFFIXES:
            call = "module.load_state_dict(torch.load(FILE))"
        else:
            call = "safetensors.torch.load_model(module, FILE)"
        return [
            f"Build your module anew, in single precision, load this with `{call}`, and call "
            "`eval()`.",
            in_words(self.settings),
        ]

    def _scores_with(self, module: nn.Module, batch: Sequence[Any]) -> np.ndarray:
        """`scores` of another module that takes the same inputs."""
        twin = copy.copy(self)
        twin.module = module.to(hardware.device())
        twin.module.eval()
        return twin.scores(batch)

    @cached_property
    def _body(self) -> str:
        is_from_a_file = self.format != "module" and not self.retrained
        behaviour = "" if is_from_a_file else self._example_values(torch.float32)
        return digest(self._hash(without=self.layer_name), behaviour)

    @cached_property
    def _fast_dtype(self) -> torch.dtype:
        half = hardware.fast_dtype()
        if half == torch.float32:
            return half
        exact = self._example_values(torch.float32)
        with suppress(RuntimeError):  # an operation that has no half-precision form
            error = np.linalg.norm(self._example_values(half) - exact)
            if error <= _FAST_TOLERANCE * np.linalg.norm(exact):
                return half
        return torch.float32

    def _hash(self, *, without: str | None) -> str:
        skipped = () if without is None else (f"{without}.weight", f"{without}.bias")
        hashes = []
        for name, value in self.module.state_dict().items():
            if name not in skipped:
                content = value.cpu().numpy() if torch.is_tensor(value) else repr(value)
                hashes.append(digest(name, content))
        return digest(*hashes)

    def _values(self, batch: Sequence[Any], dtype: torch.dtype) -> np.ndarray:
        return _array(self._tapped(lambda: self._forward(batch, dtype)))

    def _example_values(self, dtype: torch.dtype) -> np.ndarray:
        return self._values([self._example], dtype)

    def _tapped(self, forward: Callable[[], torch.Tensor]) -> torch.Tensor:
        """The values of `outputs` while ``forward`` runs."""
        if self.layer_name is None:
            return forward()
        with recording(self.module.get_submodule(self.layer_name), inputs=True) as features:
            scores = forward()
        return features[0].reshape(scores.shape[0], -1)

    @torch.no_grad()
    def _forward(self, batch: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        if dtype == torch.float32:
            with hardware.full_precision():
                return self._call(batch)
        with torch.autocast(hardware.device().type, dtype):
            return self._call(batch)

    def _call(self, batch: Sequence[Any] | torch.Tensor) -> torch.Tensor:
        keywords = list(self._example) if isinstance(self._example, Mapping) else []
        if len(keywords) > 1:
            inputs = {name: self.pixels([one[name] for one in batch]) for name in keywords}
            output = self.module(**inputs)
        else:
            pixels = batch if isinstance(batch, torch.Tensor) else self.pixels(batch)
            output = self.module(**{keywords[0]: pixels}) if keywords else self.module(pixels)
        return scores_of(output).float().reshape(len(batch), -1)


class _Tapped(nn.Module):
    """A network from pixels to its values, to be traced."""

    def __init__(self, network: ModuleNetwork) -> None:
        super().__init__()
        self.network = network.copy()  # tracing must not meet another thread's hooks
        self.module = self.network.module

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network._tapped(lambda: self.network._call(pixels))


def scores_of(output: Any) -> torch.Tensor:
    """The scores in what a module returned."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, torch.Tensor):
        raise InputError("The model must return a tensor of scores, or `logits` by name.")
    return output


def as_function(compiled: nn.Module) -> Callable[[Sequence[Any]], torch.Tensor]:
    """A compiled module as a black box, from prepared images to scores."""
    module = copy.deepcopy(compiled)
    if isinstance(module, torch.jit.ScriptModule):  # an exported program has its mode built in
        module.eval()
    device = next(module.parameters(), torch.empty(0)).device

    @torch.no_grad()
    def scores(batch: Sequence[Any]) -> torch.Tensor:
        try:
            return scores_of(module(_stacked(batch).to(device))).float()
        except (AssertionError, RuntimeError, torch.jit.Error) as error:
            raise InputError(
                f"The compiled model does not run on a batch of {len(batch)} preprocessed images "
                f"({first_line(error)}). Pass the nn.Module that it was made from."
            ) from error

    return scores


def _normalised(batch: Sequence[Pixels]) -> torch.Tensor:
    """Bytes travel faster than floats, so they are normalised on the device."""
    device = hardware.device()
    values = torch.from_numpy(np.stack([one.values for one in batch])).to(device)
    first = batch[0]
    gain, offset = torch.tensor([first.gain, first.offset], dtype=torch.float32).to(device)
    return torch.addcmul(offset, values, gain).movedim(-1, 1)


def _stacked(batch: Sequence[Any]) -> torch.Tensor:
    images = [next(iter(one.values())) if isinstance(one, Mapping) else one for one in batch]
    if len({tuple(image.shape) for image in images}) > 1:
        raise InputError("The model's transform gives several sizes. Make it resize to one.")
    return torch.stack([torch.as_tensor(image) for image in images]).to(hardware.device())


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy().copy()
