"""Files of named tensors: safetensors, and PyTorch's own, read so that no code in them runs."""

import argparse
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from unspur.errors import InputError
from unspur.models.network import PASS_THE_MODULE, first_line

AVERAGED_ENTRIES = ("state_dict_ema", "model_ema")
"""Where a checkpoint keeps a moving average of the weights. timm loads that by default."""

PLAIN_ENTRIES = ("state_dict", "model_state_dict", "model", "net", "weights")
"""Where training scripts keep the weights, beside the optimiser and the epoch."""


def read_weights(file: Path) -> dict[str, Tensor]:
    """The state dict in a file, or in a training checkpoint."""
    return dict(state_dict_in(read_contents(file), file))


def rewrite_weights(file: Path, new: Mapping[str, Tensor], out: Path) -> None:
    """Write ``file`` again as ``out``, with ``new`` tensors in place of those of the same names.

    Half precision becomes single, in which the model was repaired and predicts.
    """
    contents = read_contents(file)
    tensors = state_dict_in(contents, file)
    for key, stored in tensors.items():
        tensor = new.get(key, stored).cpu()
        tensors[key] = tensor.float() if tensor.is_floating_point() else tensor
    if file.suffix == ".safetensors":
        with safe_open(file, "pt") as original:
            write_safetensors(tensors, out, original.metadata())
    else:
        write_torch(contents, out)


def write_safetensors(
    tensors: Mapping[str, Tensor], out: Path, metadata: dict[str, str] | None = None
) -> None:
    """The format refuses tensors that share memory, so each is copied."""
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    save_file(copies, out, metadata)


def write_torch(contents: Any, out: Path) -> None:
    """`torch.save`, but a full disk is an `OSError`, as for any other file."""
    saved = io.BytesIO()
    torch.save(contents, saved)
    out.write_bytes(saved.getbuffer())


def read_contents(file: Path) -> Any:
    """All that the file holds: a state dict, or a checkpoint with one or more."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        if _is_torchscript(file):
            raise InputError(
                f"{file.name} is TorchScript, which is code. Give the model's state dict or an "
                ".onnx file. To audit it as a black box, pass torch.jit.load(FILE) in Python."
            )
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm's checkpoints hold one
            return torch.load(file, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except (SafetensorError, OSError) as error:
        raise InputError(f"Cannot load {file} ({first_line(error)}). Save it again.") from error
    except Exception as error:  # the unpickler raises many kinds of error on damaged files
        needs = re.search(r"GLOBAL (\S+)", str(error))
        if needs is None:
            raise InputError(f"Cannot load {file} as PyTorch weights. Save it again.") from error
        code = needs.group(1)
        hint = 'For Ultralytics, use model.export(format="onnx"). ' if "ultralytics" in code else ""
        raise InputError(
            f"{file.name} is a pickle of more than weights ({code}), which can run code. "
            f"{hint}Save the weights alone with torch.save(model.state_dict(), FILE), or "
            f"{PASS_THE_MODULE}"
        ) from error


def state_dict_in(
    contents: Any, file: Path, entries: tuple[str, ...] = PLAIN_ENTRIES
) -> dict[str, Tensor]:
    """The first of a checkpoint's ``entries`` that is a state dict, or else all of it."""
    if isinstance(contents, dict):
        for candidate in [*map(contents.get, entries), contents]:
            if is_state_dict(candidate):
                return candidate
    raise InputError(
        f"{file.name} holds no state dict. Save one with torch.save(model.state_dict(), FILE)."
    )


def is_state_dict(value: Any) -> TypeGuard[dict[str, Tensor]]:
    return isinstance(value, dict) and bool(value) and all(map(torch.is_tensor, value.values()))


def _is_torchscript(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
