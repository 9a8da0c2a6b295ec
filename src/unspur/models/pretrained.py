"""transformers and timm classifiers, in a folder or on the hub.

Only settings and weights are read, and architectures come from the installed libraries.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from unspur.encode import hub
from unspur.encode.quiet import quiet_transformers
from unspur.errors import InputError, some
from unspur.models import folder_export
from unspur.models.architectures import timm_options
from unspur.models.module import ModuleNetwork
from unspur.models.network import PASS_THE_MODULE, Layer, first_line
from unspur.models.preprocessing import (
    Transform,
    as_transform,
    carried_labels,
    from_processor,
    from_timm,
    in_words,
    processor_settings,
    read_json,
)
from unspur.models.weight_files import read_weights, rewrite_weights

_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # each alone, or as shards with an index
_SETTINGS = ("config.json", *_PROCESSORS, *(f"{name}.index.json" for name in _WEIGHTS))
_TIMM_TOP_LEVEL = ("architecture", "num_features", "labels", "global_pool")
_ADAPTER = "adapter_config.json"
_HEAD_SETTINGS = ("id2label", "label2id", "label_names", "label_descriptions", "_name_or_path")
_WRAPPED = "timm_model."  # the prefix of a timm model that transformers trained


class _Built(NamedTuple):
    module: nn.Module
    missing: list[str]  # the module's tensors that the files lack
    unused: list[str]  # the files' tensors that the module lacks, where its library minds
    timm_options: dict[str, Any]  # the arguments of timm.create_model


class FolderNetwork(ModuleNetwork):
    """A saved model, which is written back in the same files.

    Without ``exact``, as for a run that is stored already, parts that are not loaded are let pass.
    """

    def __init__(
        self,
        folder: Path,
        transform: Transform | None,
        given: dict[str, Any] | None,
        *,
        exact: bool = True,
    ):
        if exact and (folder / _ADAPTER).is_file():
            raise InputError(
                f"{folder} holds a PEFT adapter, such as LoRA. Merge it into its base model with "
                "model.merge_and_unload().save_pretrained(NEW_FOLDER), and give that folder."
            )
        if not (folder / "config.json").is_file():
            raise InputError(
                f"{folder} has no config.json. Give a folder written by save_pretrained or by "
                "timm.models.save_for_hf, or an .onnx file."
            )
        config = read_json(folder / "config.json")
        self.folder = folder
        self.format = "timm" if "architecture" in config else "transformers"
        try:
            build = _timm if self.format == "timm" else _transformers
            built = build(config, _stored_weights(folder))
        except InputError:
            raise
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot load the model in {folder} ({first_line(error)}). Save it again, or "
                f"{PASS_THE_MODULE}"
            ) from error
        if built.missing:
            raise InputError(
                f"The model in {folder} has no weights for {some(sorted(built.missing), 3)}. "
                "Give a trained image classifier, not a backbone."
            )
        if exact and built.unused:
            raise InputError(
                f"The model in {folder} has weights for {some(sorted(built.unused), 3)}, which its "
                f"config.json does not build. To use them, {PASS_THE_MODULE}"
            )
        self._timm_options = built.timm_options
        self._has_own_preprocessing = transform is None
        self._is_grey = config.get("num_channels") == 1
        # What the run knows the model by, with its weights. A new last layer changes none of it.
        described = {key: value for key, value in config.items() if key not in _HEAD_SETTINGS}
        if given:
            described["given"] = given
        self.settings = given
        if transform is None and self.format == "timm":
            self.settings = config.get("pretrained_cfg", config)
            transform = from_timm(self.settings)
        elif transform is None:
            self.settings = processor_settings(folder, config)
            if self.settings is None:
                raise InputError(
                    f"{folder} has no preprocessor_config.json. Save the image processor there "
                    "with save_pretrained, or give --preprocess."
                )
            described["processor"] = self.settings
            transform = from_processor(self.settings, grey=self._is_grey)
        super().__init__(
            built.module,
            transform,
            labels=carried_labels(config),
            preprocessing=json.dumps(described, sort_keys=True),
        )

    @property
    def files(self) -> list[Path]:
        """All that is read from the folder."""
        settings = [self.folder / name for name in _SETTINGS]
        return [*filter(Path.is_file, settings), *_shards(self.folder)]

    def save(self, layer: Layer | None, out: Path) -> None:
        """The settings change only so far that the library's defaults give what `predict` gives."""
        out.mkdir()
        self._save_weights(layer, out)
        config = folder_export.in_single_precision(_without_code(read_json(out / "config.json")))
        if self.labels and len(self.labels) == self.scores([self._example]).shape[1]:
            config |= folder_export.label_settings(config, self.labels)
        if self.format == "timm":
            config |= self._timm_settings(config)
        elif not self._has_own_preprocessing:
            self._replace_processor(out)
        folder_export.write_settings(out / "config.json", config)

    def saved_scores(self, path: Path, images: Sequence[Any]) -> np.ndarray:
        module = _load_as_users_do(path)
        prepare: Transform = self.transform
        if self._has_own_preprocessing and self.format == "timm":
            is_wrapped = hasattr(module, "timm_model")  # by transformers
            prepare = from_timm((module.config if is_wrapped else module).pretrained_cfg)
        elif self._has_own_preprocessing:
            from transformers import AutoImageProcessor

            processor = AutoImageProcessor.from_pretrained(path, trust_remote_code=False)
            prepare = as_transform(processor, grey=self._is_grey)
        return self._scores_with(module, [*map(prepare, images)])

    def usage(self, path: Path) -> list[str]:
        if "model_type" in read_json(path / "config.json"):
            load = "`AutoModelForImageClassification.from_pretrained(FOLDER)`"
            prepare = "`AutoImageProcessor.from_pretrained(FOLDER)`"
        else:
            load = '`timm.create_model("local-dir:FOLDER", pretrained=True).eval()`'
            prepare = "`timm.data.create_transform(**timm.data.resolve_model_data_config(model))`"
        notes = [f"Load this folder with {load}. The weights are in single precision."]
        if self._has_own_preprocessing:
            is_grey = self._is_grey or (self.resizing is not None and self.resizing.channels == "L")
            picture = "picture, in mode L," if is_grey else "picture"
            return [*notes, f"Prepare each {picture} with {prepare}."]
        notes.append(in_words(self.settings))
        if self.resizing is not None and self.resizing.channels != "BGR":
            return [*notes, f"The folder's own {prepare} is the same, but for rounding."]
        return [*notes, "The folder's settings cannot express that, so do not rely on them."]

    def _timm_settings(self, config: dict[str, Any]) -> dict[str, Any]:
        """timm builds from ``model_args`` alone. Older folders keep some of them elsewhere."""
        stored = config.get("pretrained_cfg", config)
        settings = {key: value for key, value in stored.items() if key not in _TIMM_TOP_LEVEL}
        if not self._has_own_preprocessing and self.resizing is not None:
            settings |= folder_export.as_timm_settings(self.resizing) or {}
        options = dict(self._timm_options)
        outputs = options.pop("num_classes")  # timm reads this from the top level
        return {"num_classes": outputs, "model_args": options, "pretrained_cfg": settings}

    def _replace_processor(self, out: Path) -> None:
        """The folder's own is not the preprocessing that the run was given."""
        for name in _PROCESSORS:
            (out / name).unlink(missing_ok=True)
        settings = None if self.resizing is None else folder_export.as_processor(self.resizing)
        if settings is not None:
            folder_export.write_settings(out / "preprocessor_config.json", settings)

    def _save_weights(self, layer: Layer | None, out: Path) -> None:
        by_library = self.retrained and self.format == "transformers"
        for name in _PROCESSORS if by_library else _SETTINGS:
            if (self.folder / name).is_file():
                shutil.copyfile(self.folder / name, out / name)
        if by_library:  # only it can undo how it renamed, split and joined tensors on loading
            module: Any = self.with_layer(layer)
            with quiet_transformers():
                module.save_pretrained(out)
            return
        stored = _stored_weights(self.folder)
        changed = {
            self._stored_as(name, stored): tensor
            for name, tensor in self.changed_tensors(layer).items()
        }
        for shard in _shards(self.folder):
            rewrite_weights(shard, changed, out / shard.name)

    def _stored_as(self, name: str, tensors: dict[str, torch.Tensor]) -> str:
        """A parameter's key in the file. Libraries rename some on loading; the values stay."""
        if name in tensors or "num_batches_tracked" in name:
            return name
        if _WRAPPED + name in tensors:
            return _WRAPPED + name
        value = self.module.state_dict()[name].cpu()
        same = [key for key, tensor in tensors.items() if torch.equal(tensor.float(), value)]
        if len(same) != 1:
            raise InputError(
                f"{name!r} is not among the tensors in {self.folder}. Save the model again with "
                "this version of its library, and start a run from that."
            )
        return same[0]


def download(name: str, revision: str | None) -> Path:
    """The folder of a hub model, whose last part is its commit: the newest, if none is given."""

    def is_complete(folder: Path) -> bool:
        try:
            has_weights = all(file.is_file() for file in _shards(folder))
            is_timm = "architecture" in read_json(folder / "config.json")
        except InputError:
            return False
        return has_weights and (is_timm or any((folder / one).is_file() for one in _PROCESSORS))

    settings = (*_SETTINGS, _ADAPTER)
    weights = [["model.safetensors", "model-*.safetensors"], ["pytorch_model*.bin"]]
    try:
        return hub.fetch(name, revision, settings, weights, is_complete, newest=revision is None)
    except hub.NotFetched as error:
        raise InputError(
            f"{name!r} is not a file or folder here, and the hub did not supply it. "
            f"{error.advice or 'Check the path or the id, and the network.'}"
        ) from error


def _load_as_users_do(folder: Path) -> Any:
    """With the library's default arguments. The folder is one that `FolderNetwork.save` wrote."""
    if "model_type" not in read_json(folder / "config.json"):
        import timm

        return timm.create_model(f"local-dir:{folder}", pretrained=True)
    from transformers import AutoModelForImageClassification

    with quiet_transformers():
        return AutoModelForImageClassification.from_pretrained(folder, trust_remote_code=False)


def _stored_weights(folder: Path) -> dict[str, torch.Tensor]:
    weights: dict[str, torch.Tensor] = {}
    for shard in _shards(folder):
        weights |= read_weights(shard)
    return weights


def _shards(folder: Path) -> list[Path]:
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return [folder / name]
        index = folder / f"{name}.index.json"
        if index.is_file():
            shards = set(read_json(index).get("weight_map", {}).values())
            return [folder / Path(shard).name for shard in sorted(shards)]
    raise InputError(
        f"{folder} has no model.safetensors or pytorch_model.bin. Give a folder written by "
        "save_pretrained or save_for_hf, or give a file of weights with --architecture."
    )


def _timm(config: dict[str, Any], weights: dict[str, Any]) -> _Built:
    import timm

    architecture = config["architecture"]
    if not timm.is_model(architecture) or ":" in architecture:
        raise InputError(f"timm {timm.__version__} has no model {architecture!r}. Upgrade timm.")
    settings = config.get("pretrained_cfg", config)
    options = timm_options(config.get("model_args"))
    labels = carried_labels(config)
    outputs = config.get("num_classes", len(labels) if labels else settings.get("num_classes"))
    options.setdefault("num_classes", outputs)
    channels, *_ = settings.get("input_size", [3])
    options.setdefault("in_chans", channels)
    module = timm.create_model(architecture, pretrained=False, **options)
    if "global_pool" not in options and config.get("global_pool") not in (None, _pool(module)):
        options["global_pool"] = config["global_pool"]
        module = timm.create_model(architecture, pretrained=False, **options)
    if not {"input_size", "mean", "std"} <= settings.keys():
        raise InputError("The model's config.json has no pretrained_cfg. Save it with save_for_hf.")
    module.pretrained_cfg = settings
    weights = {key.removeprefix(_WRAPPED): value for key, value in weights.items()}
    report = module.load_state_dict(weights, strict=False)
    return _Built(module, report.missing_keys, report.unexpected_keys, options)


def _pool(module: nn.Module) -> Any:
    pool = getattr(module, "global_pool", None)
    return getattr(pool, "pool_type", pool)


def _transformers(config: dict[str, Any], weights: dict[str, Any]) -> _Built:
    import transformers

    kind = config.get("model_type")
    classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if (
        kind not in transformers.CONFIG_MAPPING
        or transformers.CONFIG_MAPPING[kind] not in classifiers
    ):
        raise InputError(
            f"transformers has no image classifier of type {kind!r}, and unspur runs no code "
            f"from a model's folder. Instead, {PASS_THE_MODULE}"
        )
    config_class = transformers.CONFIG_MAPPING[kind]
    candidates = classifiers[config_class]
    if not isinstance(candidates, tuple | list):
        candidates = [candidates]
    saved_from = config.get("architectures") or []
    model_class = next((one for one in candidates if one.__name__ in saved_from), candidates[0])
    with quiet_transformers():
        module, report = model_class.from_pretrained(
            None,
            config=config_class.from_dict(_without_code(config)),
            state_dict=weights,
            dtype=torch.float32,
            use_kernels=False,  # or a GPU would run code from the hub
            output_loading_info=True,
        )
    missing = [key for key in report["missing_keys"] if "num_batches_tracked" not in key]
    return _Built(module, missing, [], {})


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the settings that name code or kernels to fetch."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "_implementation" not in key and key not in ("auto_map", "quantization_config")
    }
