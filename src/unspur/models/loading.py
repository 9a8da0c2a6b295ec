"""Open the user's model in any form. No code in a file is run."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from glob import escape
from pathlib import Path
from typing import Any

from unspur.data.class_names import read_class_order
from unspur.data.outputs import OutputLayout
from unspur.errors import InputError
from unspur.models.function import FunctionNetwork
from unspur.models.network import PASS_THE_MODULE, Network
from unspur.models.one_label import OneLabel
from unspur.models.output_classes import output_classes
from unspur.models.output_scale import OutputScale
from unspur.models.preprocessing import (
    Transform,
    carried_labels,
    from_processor,
    from_settings,
    read_json,
)
from unspur.models.runner import Runner, Shipment
from unspur.models.user_model import Model
from unspur.progress import log

_WEIGHT_FILES = {".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".tar"}
_FOLDER_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")  # stand for their folder


def load_model(
    source: Any,
    *,
    classes: Sequence[str],
    model_classes: Sequence[str] | str | None = None,
    transform: Any = None,
    loader: Callable[[str], Any] | None = None,
    revision: str | None = None,
    architecture: str | None = None,
    layout: OutputLayout | None = None,
    exact: bool = True,
) -> Model:
    """Open a classifier for data with ``classes``.

    Args:
        source: a transformers or timm folder or hub id, an ONNX file, a file of weights, an
            ``nn.Module``, or a function from a list of pictures to (n, k) scores.
        model_classes: the class of each output, where the model does not carry them: a list,
            names with commas between them, or a file with a name on each line.
        transform: the preprocessing, where the model does not carry it: a function of one
            image, or settings as a dict, JSON text or JSON file.
        loader: opens a file for ``transform``, in place of unspur's own image reader.
        architecture: timm's or torchvision's name for the model whose weights ``source`` holds.
        layout: with its ``target``, ``classes`` are that output and the rest.
        exact: refuse files that do not say exactly what the network is. A stored run opens as it
            was made, which may have been without this.
    """
    settings = None
    if transform is not None and not callable(transform):
        settings = transform if isinstance(transform, dict) else read_json(transform)
        transform = None
    origin: dict[str, Any] = {
        "source": None,
        "python_transform": transform is not None,
        "preprocessing": settings,
        "python_loader": loader is not None,
    }
    if model_classes is not None:
        model_classes = read_class_order(model_classes)

    shipment = None
    if isinstance(source, str | os.PathLike):
        location = _locate(os.fspath(source), revision)
        origin["source"] = location.source
        origin["revision"] = location.revision
        if architecture:
            origin["architecture"] = architecture
            origin["exact"] = exact
        network, files = _from_path(location.path, transform, settings, architecture, exact)
        if transform is None and loader is None:
            weights = files[-1]
            open_copy = partial(_open_copy, weights.name, settings, architecture, exact)
            shipment = Shipment(files, open_copy)
    else:
        network = _from_object(source, transform, settings)
    runner = Runner(network, loader, shipment)

    names = model_classes or network.labels
    if layout and layout.target and names and sorted(names) != sorted(classes):
        origin["layout"] = asdict(layout)
        softmax = layout.is_softmax(names) and not _has_sigmoids(runner)
        label = OneLabel(layout.column_of_target(names), len(names), softmax)
        return Model(runner, classes=classes, outputs=list(names), origin=origin, label=label)
    outputs = output_classes(network.labels, model_classes, list(classes))
    return Model(runner, classes=classes, outputs=outputs, origin=origin)


def _has_sigmoids(runner: Runner) -> bool:
    """Whether the model itself shows that its outputs do not compete."""
    network: Any = runner.network
    config = getattr(getattr(network, "module", None), "config", None)
    if getattr(config, "problem_type", None) == "multi_label_classification":
        return True
    if network.layer is None or runner.example is None:
        return False
    batch = [runner.example]
    logits = network.layer(network.outputs(batch, fast=False))
    scale = OutputScale.behind_layer(network.scores(batch), logits)
    return scale.form == "sigmoids"


def model_labels(source: Any) -> list[str] | None:
    """The class of each output, where the model carries them. No torch model is built."""
    if not isinstance(source, str | os.PathLike):
        return _object_labels(source)
    path = _single_graph(_locate(os.fspath(source), None).path)
    if path.is_dir():
        config = path / "config.json"
        return carried_labels(read_json(config)) if config.is_file() else None
    if path.suffix.lower() == ".onnx":
        from unspur.models.onnx_network import OnnxNetwork

        return OnnxNetwork(path, lambda image: image, None).labels
    return None


def reopen_model(
    record: dict[str, Any],
    source: Any = None,
    *,
    transform: Any = None,
    loader: Callable[[str], Any] | None = None,
) -> Model:
    """Open the model that ``Model.record`` describes, from ``source`` if it is given.

    Refuses a model whose weights or preprocessing are not those of the record.
    """
    if isinstance(source, Model):
        model = source
    else:
        _check_at_hand(record, source, transform, loader)
        model = load_model(
            record["source"] if source is None else source,
            classes=record["classes"],
            model_classes=record["model_classes"],
            transform=record["preprocessing"] if transform is None else transform,
            loader=loader,
            revision=record.get("revision"),
            architecture=record.get("architecture"),
            layout=OutputLayout(**record.get("layout", {})),
            exact=record.get("exact", False),
        )
    if not model.matches(record):
        raise InputError(
            "The model or its preprocessing has changed since this run was made. Give the "
            "original, or run `unspur find` on the new one."
        )
    return model


def _check_at_hand(record: dict[str, Any], source: Any, transform: Any, loader: Any) -> None:
    """Refuse unless the record and the given objects together say what the model is."""
    is_missing = {
        "model": source is None and record["source"] is None,
        "transform": transform is None and record["python_transform"],
        "loader": loader is None and record["python_loader"],
    }
    missing = [f"{name}=..." for name in is_missing if is_missing[name]]
    if missing:
        raise InputError(
            "This run was made with Python objects, which it cannot store. Pass them again: "
            f"unspur.Run(path, {', '.join(missing)})."
        )
    if source is None and not record["revision"] and not Path(record["source"]).exists():
        raise InputError(
            f"This run's model is no longer at {record['source']}. Put it back, or say "
            "where it is: unspur.Run(path, model=...)."
        )


@dataclass(frozen=True)
class _Location:
    """A model's file or folder, and how to find it again."""

    path: Path
    source: str  # the path, or a hub id
    revision: str | None  # the commit of a hub model


def _locate(name: str, revision: str | None) -> _Location:
    path = Path(name).expanduser()
    if path.exists():
        path = path.absolute()
        if path.name in _FOLDER_FILES and path.with_name("config.json").exists():
            path = path.parent
        return _Location(path, str(path), None)

    name = re.sub(r"^(hf[-_]hub:|timm:)", "", name)
    hub_id = _hub_id(name, is_pinned=revision is not None)
    if hub_id is None:
        raise InputError(
            f"There is no model at {name!r}. Give a folder, an .onnx file, or a hub id such as "
            "owner/name."
        )
    from unspur.models.pretrained import download

    path = download(hub_id, revision)
    return _Location(path, hub_id, path.name)


def _hub_id(name: str, *, is_pinned: bool) -> str | None:
    """The hub's id for a name that is not a path here; None if it looks like a mistyped path."""
    path = Path(name)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return None
    if path.suffix.lower() in {*_WEIGHT_FILES, ".onnx", ".joblib"}:
        return None
    if "/" in name:
        return None if path.parent.is_dir() and not is_pinned else name
    import timm

    if not timm.is_model(name):
        return None
    return timm.models.get_pretrained_cfg_value(name, "hf_hub_id") or None


def _from_path(
    path: Path,
    transform: Transform | None,
    settings: dict[str, Any] | None,
    architecture: str | None,
    exact: bool,
) -> tuple[Network, list[Path]]:
    """The network, and the files that it was read from. The last of them holds weights."""
    path = _single_graph(path)
    if architecture and (path.is_dir() or path.suffix.lower() == ".onnx"):
        raise InputError(f"{path.name} says what its architecture is. Leave out --architecture.")
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        from unspur.models.onnx_network import OnnxNetwork

        configs = path.parent.glob("*config.json")
        external_weights = path.parent.glob(f"{escape(path.name)}?data")
        return OnnxNetwork(path, transform, settings), [*configs, *external_weights, path]
    if transform is None and settings is not None:
        transform = from_settings(settings)
    if path.is_dir():
        from unspur.models.pretrained import FolderNetwork

        network = FolderNetwork(path, transform, settings, exact=exact)
        return network, network.files
    from unspur.models.state_dict import StateDictNetwork
    from unspur.models.weight_files import read_weights

    if architecture:
        return StateDictNetwork(path, architecture, transform, settings, exact=exact), [path]
    if path.suffix.lower() in _WEIGHT_FILES:
        read_weights(path)  # says so if it is a pickle of more than weights
        raise InputError(
            f"{path.name} holds weights alone. Name their timm or torchvision architecture, such "
            "as --architecture resnet50 (architecture= in Python)."
        )
    raise InputError(
        f"{path.name} is not a model that unspur reads. Give a transformers or timm folder, an "
        f".onnx file or PyTorch weights, or {PASS_THE_MODULE}"
    )


def _single_graph(path: Path) -> Path:
    """The one .onnx file in a folder that holds no other model; otherwise ``path``."""
    graphs = list(path.glob("*.onnx")) if path.is_dir() else []
    return graphs[0] if len(graphs) == 1 and not any(path.glob("*.safetensors")) else path


def _open_copy(
    weights: str,
    settings: dict[str, Any] | None,
    architecture: str | None,
    exact: bool,
    folder: Path,
) -> Runner:
    """A saved model whose files were copied to ``folder`` on another machine."""
    path = folder / weights if architecture or weights.lower().endswith(".onnx") else folder
    network, _ = _from_path(path, None, settings, architecture, exact)
    return Runner(network, None)


def _from_object(
    source: Any, transform: Transform | None, settings: dict[str, Any] | None
) -> Network:
    if settings is not None:
        transform = from_settings(settings)
    if not callable(source):
        raise InputError(
            f"A {type(source).__name__} is not a model. Give a path, a hub id, an nn.Module or "
            "a function from a list of pictures to scores."
        )
    is_module = any(cls.__module__.startswith("torch.nn") for cls in type(source).__mro__)
    if not is_module:  # told without importing torch, which a function may not need
        return FunctionNetwork(source, transform)
    from unspur.models.module import ModuleNetwork, as_function
    from unspur.models.torch_modules import fresh_copy, is_compiled

    if transform is None:
        raise InputError("An nn.Module needs transform=, the preprocessing that you evaluate with.")
    if hasattr(transform, "image_mean") and hasattr(transform, "to_dict"):
        transform = from_processor(transform.to_dict())
    if is_compiled(source):
        log.info(
            "A compiled module is run as a black box. To have its own weights repaired, pass the "
            "nn.Module that it was made from."
        )
        return FunctionNetwork(as_function(source), transform)
    network = ModuleNetwork(fresh_copy(source), transform, labels=_object_labels(source))
    network.settings = settings
    return network


def _object_labels(source: Any) -> list[str] | None:
    config = {
        "id2label": getattr(getattr(source, "config", None), "id2label", None),
        "pretrained_cfg": getattr(source, "pretrained_cfg", None) or {},
    }
    return carried_labels(config)
