"""transformers and timm classifiers, in a folder or on the hub.

Only JSON and safetensors files are read, and architectures come from the installed libraries.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from unspur.errors import InputError, some
from unspur.models.module import ModuleNetwork
from unspur.models.network import Layer, first_line
from unspur.models.preprocessing import (
    Transform,
    carried_labels,
    from_processor,
    from_timm,
    read_json,
)

_INDEX = "model.safetensors.index.json"
_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json", _INDEX)
_HEAD_SETTINGS = ("id2label", "label2id", "label_names", "label_descriptions", "_name_or_path")
_WRAPPED = "timm_model."  # the prefix of a timm model that transformers trained


class FolderNetwork(ModuleNetwork):
    """A saved model, which is written back with every other tensor and setting untouched."""

    def __init__(self, folder: Path, transform: Transform | None, given: dict[str, Any] | None):
        if not (folder / "config.json").is_file():
            raise InputError(
                f"{folder} has no config.json. Give a folder written by save_pretrained or by "
                "timm.models.save_for_hf, or an .onnx file."
            )
        config = read_json(folder / "config.json")
        self.folder = folder
        self.format = "timm" if "architecture" in config else "transformers"
        try:
            weights = {k: v for file in _shards(folder) for k, v in load_file(file).items()}
            build = _timm if self.format == "timm" else _transformers
            module, missing = build(config, weights)
        except InputError:
            raise
        except (SafetensorError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot load the model in {folder} ({first_line(error)}). Save it again, or "
                "load it yourself and pass the nn.Module in Python."
            ) from error
        if missing:
            raise InputError(
                f"The model in {folder} has no weights for {some(sorted(missing), 3)}. "
                "Give a trained image classifier, not a backbone."
            )
        self.settings = given
        if transform is None and self.format == "timm":
            self.settings = config.get("pretrained_cfg", config)
            transform = from_timm(self.settings)
        settings = {k: v for k, v in config.items() if k not in _HEAD_SETTINGS}
        if given:
            settings["given"] = given
        if transform is None:
            self.settings = settings["processor"] = _processor_settings(folder)
            transform = from_processor(settings["processor"], grey=config.get("num_channels") == 1)
        super().__init__(
            module,
            transform,
            labels=carried_labels(config),
            preprocessing=json.dumps(settings, sort_keys=True),
        )

    def save(self, layer: Layer, out: Path) -> None:
        out.mkdir()
        for name in _SETTINGS:
            if (self.folder / name).is_file():
                shutil.copyfile(self.folder / name, out / name)
        pending = self.layer_tensors(layer)
        for shard in _shards(self.folder):
            with safe_open(shard, "pt") as stored:
                metadata = stored.metadata()
            tensors = load_file(shard)
            for name in list(pending):
                if key := self._stored_as(name, tensors):
                    tensors[key] = pending.pop(name)
            save_file(tensors, out / shard.name, metadata)
        if pending:
            raise InputError(
                f"{some(pending)} is not among the tensors in {self.folder}. Save the model "
                "again with this version of its library, and start a run from that."
            )

    def _stored_as(self, name: str, tensors: dict[str, torch.Tensor]) -> str | None:
        """A parameter's key in the file. Libraries rename some on loading; the values stay."""
        if name in tensors:
            return name
        value = self.module.get_parameter(name).cpu()
        same = [key for key, tensor in tensors.items() if torch.equal(tensor.float(), value)]
        return same[0] if len(same) == 1 else None


def download(name: str, revision: str | None) -> Path:
    """The folder of a hub model, whose last part is its revision. Uses the copy here if any."""
    from huggingface_hub import snapshot_download

    wanted = [*_SETTINGS, "model.safetensors", "model-*.safetensors"]
    try:
        folder = Path(snapshot_download(name, revision=revision, local_files_only=True))
        if all(file.is_file() for file in [folder / "config.json", *_shards(folder)]):
            return folder
    except (OSError, ValueError):
        pass
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # the hub client's errors share no narrower base
        raise InputError(
            f"{name!r} is not a file or folder here, and the hub did not supply it "
            f"({first_line(error)}). Check the path or the id."
        ) from error


def _shards(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").is_file():
        return [folder / "model.safetensors"]
    if (folder / _INDEX).is_file():
        names = set(read_json(folder / _INDEX).get("weight_map", {}).values())
        return [folder / Path(name).name for name in sorted(names)]
    raise InputError(
        f"{folder} has no model.safetensors, and pickled weights (.bin, .pt, .pth) can run code. "
        "Save the model as safetensors, or load it yourself and pass the nn.Module in Python."
    )


def _timm(config: dict[str, Any], weights: dict[str, Any]) -> tuple[nn.Module, list[str]]:
    import timm

    architecture = config["architecture"]
    if not timm.is_model(architecture) or ":" in architecture:
        raise InputError(f"timm {timm.__version__} has no model {architecture!r}. Upgrade timm.")
    settings = config.get("pretrained_cfg", config)
    options = {
        key: value
        for key, value in (config.get("model_args") or {}).items()
        if "pretrained" not in key and "checkpoint" not in key
    }
    labels = carried_labels(config)
    outputs = config.get("num_classes", len(labels) if labels else settings.get("num_classes"))
    options.setdefault("num_classes", outputs)
    options.setdefault("in_chans", settings.get("input_size", [3])[0])
    module = timm.create_model(architecture, pretrained=False, **options)
    if "global_pool" not in options and config.get("global_pool") not in (None, _pool(module)):
        module = timm.create_model(architecture, global_pool=config["global_pool"], **options)
    if not {"input_size", "mean", "std"} <= settings.keys():
        raise InputError("The model's config.json has no pretrained_cfg. Save it with save_for_hf.")
    module.pretrained_cfg = settings
    weights = {key.removeprefix(_WRAPPED): value for key, value in weights.items()}
    return module, module.load_state_dict(weights, strict=False).missing_keys


def _pool(module: nn.Module) -> Any:
    pool = getattr(module, "global_pool", None)
    return getattr(pool, "pool_type", pool)


def _transformers(config: dict[str, Any], weights: dict[str, Any]) -> tuple[nn.Module, list[str]]:
    import transformers

    kind = config.get("model_type")
    known = kind in transformers.CONFIG_MAPPING and transformers.CONFIG_MAPPING[kind]
    if not known or known not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise InputError(
            f"transformers has no image classifier of type {kind!r}, and unspur runs no code "
            "from a model's folder. Load it yourself and pass the nn.Module in Python."
        )
    classes = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[known]
    classes = classes if isinstance(classes, tuple | list) else [classes]
    named = [cls for cls in classes if cls.__name__ in (config.get("architectures") or [])]
    quiet = transformers.utils.logging
    bars, level = quiet.is_progress_bar_enabled(), quiet.get_verbosity()
    quiet.disable_progress_bar()
    quiet.set_verbosity_error()
    try:
        module, report = (named or classes)[0].from_pretrained(
            None,
            config=known.from_dict(_without_code(config)),
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
        )
    finally:
        quiet.set_verbosity(level)
        if bars:
            quiet.enable_progress_bar()
    return module, [key for key in report["missing_keys"] if "num_batches_tracked" not in key]


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the settings that name code or kernels to fetch."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "_implementation" not in key and key not in ("auto_map", "quantization_config")
    }


def _processor_settings(folder: Path) -> dict[str, Any]:
    if (folder / "preprocessor_config.json").is_file():
        return read_json(folder / "preprocessor_config.json")
    if (folder / "processor_config.json").is_file():
        return read_json(folder / "processor_config.json").get("image_processor", {})
    raise InputError(
        f"{folder} has no preprocessor_config.json. Save the image processor there with "
        "save_pretrained, or give --preprocess."
    )
