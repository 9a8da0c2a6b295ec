"""Files of named tensors: safetensors, and PyTorch's own, read so that no code in them runs."""

import argparse
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from unspur.errors import InputError
from unspur.models.network import first_line

# Where training scripts keep the weights, beside the optimiser and the epoch.
_HOLDERS = ("state_dict", "model_state_dict", "model", "net", "weights")


def read_weights(file: Path) -> dict[str, Tensor]:
    """The state dict in a file, or in a training checkpoint."""
    return dict(_state_dict(_contents(file), file))


def rewrite_weights(file: Path, new: Mapping[str, Tensor], out: Path) -> None:
    """Write ``file`` again as ``out``, with ``new`` tensors in place of those of the same names.

    The format stays, unless the suffix of ``out`` names the other.
    """
    contents = _contents(file)
    tensors = _state_dict(contents, file)
    tensors.update({key: new[key].cpu().contiguous().clone() for key in tensors if key in new})
    if out.suffix in (".pt", ".pth") or ".safetensors" not in (file.suffix, out.suffix):
        torch.save(contents, out)
    elif file.suffix == ".safetensors":
        with safe_open(file, "pt") as stored:
            save_file(tensors, out, stored.metadata())
    else:
        save_file({key: tensor.contiguous().clone() for key, tensor in tensors.items()}, out)


def _contents(file: Path) -> Any:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        if _is_torchscript(file):
            raise InputError(
                f"{file.name} is TorchScript, which is code. Give the model's state dict or an "
                ".onnx file, or load it yourself and pass the nn.Module in Python."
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
            "load it yourself and pass the nn.Module in Python."
        ) from error


def _is_torchscript(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _state_dict(contents: Any, file: Path) -> dict[str, Tensor]:
    holders = [*map(contents.get, _HOLDERS), contents] if isinstance(contents, dict) else []
    for holder in holders:
        if isinstance(holder, dict) and holder and all(map(torch.is_tensor, holder.values())):
            return holder
    raise InputError(
        f"{file.name} holds no state dict. Save one with torch.save(model.state_dict(), FILE)."
    )
