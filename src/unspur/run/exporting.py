"""``export``: the repaired model for use without unspur, or weights for the user's own training."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.errors import InputError
from unspur.files import StrPath, atomic
from unspur.models.network import Layer, probes
from unspur.run import evaluation, lastlayer, modelcard, scoring, training

if TYPE_CHECKING:
    from torch import Tensor, nn

    from unspur.run.core import Run
    from unspur.run.kind import Fix

_FOLDER_FORMATS = ("transformers", "timm")
_LOADING = {
    "transformers": "Load this folder with `AutoModelForImageClassification.from_pretrained`.",
    "timm": 'Load this folder with `timm.create_model("local-dir:FOLDER", pretrained=True)`.',
    "onnx": "Run it with ONNX Runtime, exactly as the original.",
    "module": "Load it into your module with `safetensors.torch.load_model(module, FILE)`.",
}


@dataclass
class _Whole:
    """A repair as one module, and what a user must know to feed it."""

    module: nn.Module
    examples: dict[str, Tensor]  # a batch for each input
    about: dict[str, Any]  # JSON: the class order and each input's preprocessing
    notes: list[str] = field(default_factory=list)
    feeder: Any = None  # the user's ONNX graph, where it computes the second input


def export(run: Run, out: StrPath, *, weights: bool = False) -> Path:
    out = Path(out).expanduser()
    if weights:
        return _export_weights(run, _vacant(out))
    fix = _fix(run)
    native = fix.method == "last-layer" and (run.model.format == "onnx" or out.suffix != ".onnx")
    is_folder = native and run.model.format in _FOLDER_FORMATS
    is_empty = out.is_dir() and not out.is_symlink() and not any(out.iterdir())
    if is_empty and not is_folder:
        out /= "model.safetensors" if native and run.model.format == "module" else "model.onnx"
    elif not is_empty:
        _vacant(out)
    card = None if is_folder else _vacant(out.with_name(f"{out.stem}.card.md"))

    with atomic(out.absolute()) as draft:
        if native:
            run.model.save(_decided_layer(fix), draft)
            notes = [_LOADING[run.model.format], "Only the last layer differs from the original."]
            outputs = run.model.outputs
        else:
            notes, outputs = _write_graph(_whole(run, fix), draft)
        with atomic(card or draft / "README.md") as text:
            text.write_text(modelcard.write(run, fix, notes, outputs), encoding="utf-8")
    return out


def module(run: Run) -> nn.Module:
    """A last-layer repair is a copy of the user's module. Any other has ``preprocess`` too."""
    fix = _fix(run)
    if fix.method == "last-layer":
        return _refitted(run, fix)
    whole = _whole(run, fix, as_module=True)
    vars(whole.module).update(classes=run.classes, preprocess=whole.about["preprocess"])
    return whole.module.eval()


def _fix(run: Run) -> Fix:
    fix = run.current_fix()
    if fix is None:
        raise InputError(f"There is no repair to export yet. Run `unspur fix {run.path}` first.")
    if fix.method == "last-layer":
        run.model.features(run.training.files[:1], fast=True)  # with a loader, finds the layer
    return fix


def _vacant(path: Path) -> Path:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and export overwrites nothing. Choose a new name.")
    return path


def _shift(fix: Fix) -> np.ndarray | None:
    """(2,) to add to the logits, so that the larger is the prediction at the fix's threshold."""
    if fix.threshold is None:
        return None
    odds = np.log(max(fix.threshold, 1e-37)) - np.log(max(1 - fix.threshold, 1e-37))
    return np.array([0.0, -odds])


def _decided_layer(fix: Fix) -> Layer:
    layer, shift = lastlayer.layer(fix), _shift(fix)
    if shift is None:
        return layer
    if layer.bias is None:
        raise InputError(
            "The model's last layer has no bias to hold a threshold. Run `unspur fix` without "
            "--threshold, and apply it to the exported model's probabilities."
        )
    return Layer(layer.weight, layer.bias + shift)


def _refitted(run: Run, fix: Fix) -> nn.Module:
    from unspur.models.module import ModuleNetwork

    network = run.model.network
    if not isinstance(network, ModuleNetwork):
        raise InputError("This run's model is an ONNX graph. Use export to get it back repaired.")
    return network.with_layer(run.model.native(_decided_layer(fix)))


def _whole(run: Run, fix: Fix, *, as_module: bool = False) -> _Whole:
    from unspur.models import standalone

    if fix.method == "last-layer":
        return _own_model(run, fix)
    whole = _bottleneck(run, fix) if run.is_bottleneck else _with_encoder(run, fix, as_module)
    if (shift := _shift(fix)) is not None:
        whole.module = standalone.Decided(whole.module, shift)
    return whole


def _own_model(run: Run, fix: Fix) -> _Whole:
    """A repaired PyTorch model that is asked for as ONNX."""
    from unspur.models import standalone

    network: Any = run.model.network
    plain = standalone.with_inputs(_refitted(run, fix), network.prepare, _samples(run))
    if plain is None:
        raise InputError("This model has several inputs. Export it to a folder, not as ONNX.")
    about = {"classes": run.model.outputs, "preprocessing": network.settings}
    notes = ["Input `pixels`: images, preprocessed as for the original model."]
    return _Whole(plain[0], {"pixels": plain[1]}, about, notes)


def _with_encoder(run: Run, fix: Fix, as_module: bool) -> _Whole:
    import torch

    from unspur.models import standalone
    from unspur.models.graph import GraphNetwork
    from unspur.models.module import ModuleNetwork
    from unspur.run import blackbox

    repair = blackbox.linear(run, fix)
    encoder, preprocess = run.encoder.image_module()
    adds = np.any(repair.keep) and run.kind != "probe"
    kept = repair.kept(np.eye(len(run.classes))) if adds else None
    repaired = standalone.WithEncoder(encoder, repair.weight, repair.bias, kept)
    whole = _taking_pixels(run, repaired, preprocess, _encoder_settings(run))
    if not adds:
        return whole
    network, plain = run.model.network if run.kind == "model" else None, None
    if isinstance(network, ModuleNetwork):
        plain = standalone.with_inputs(network.module, network.prepare, _samples(run))
    if plain is None and (as_module or not isinstance(network, GraphNetwork)):
        repaired.own = torch.nn.Identity()
        whole.examples["model_logits"] = torch.eye(2, len(run.classes))
        whole.notes.append(
            "Input `model_logits`: your model's logits, or the logarithms of its probabilities, "
            "in the order of the outputs."
        )
        return whole
    assert isinstance(network, ModuleNetwork | GraphNetwork)
    scores = network.scores([network.prepare(picture) for picture in _samples(run)])
    repaired.own = standalone.AsLogits(scores, run.model.columns)
    if plain is not None:
        repaired.own = torch.nn.Sequential(plain[0], repaired.own)
        whole.examples["model_pixels"] = plain[1]
    elif isinstance(network, GraphNetwork):
        whole.examples["model_scores"], whole.feeder = torch.tensor(scores), network.model
    whole.about["model_preprocessing"] = network.settings
    whole.notes.append("Input `model_pixels`: the same images, preprocessed as for your model.")
    return whole


def _bottleneck(run: Run, fix: Fix) -> _Whole:
    from unspur.run import bottlenecks

    model, preprocess = bottlenecks.module(run, fix)
    if run.kind != "prototypes":
        return _taking_pixels(run, model, preprocess, _encoder_settings(run))
    side = len(preprocess(probes()[0]))
    settings = {"size": side, "interpolation": "bicubic", "scale": 1, "mean": 0, "std": 1}
    whole = _taking_pixels(run, model, preprocess, settings)
    whole.notes.append("A row of NaN in the output is an abstention.")
    return whole


def _taking_pixels(run: Run, model: nn.Module, preprocess: Any, settings: dict[str, Any]) -> _Whole:
    import torch

    pixels = torch.stack([preprocess(picture) for picture in probes()])
    scaling = "from 0 to 255"
    if settings.get("scale") != 1:
        scaling = f"as `(value / 255 - mean) / std`, mean {settings['mean']}, std {settings['std']}"
    notes = [
        f"Input `pixels`, float32 {('n', *pixels.shape[1:])}: the whole RGB image, resized with "
        f"Pillow's {settings['interpolation']} filter and no crop, {scaling}.".replace("'", "")
    ]
    if run.kind != "prototypes" and run.encoder.spec.numeric != "fp32":
        notes.append(
            f"The encoder runs at full precision here, and as {run.encoder.spec.numeric} in the "
            "run, so a few borderline images may differ. A run made with `--exact` agrees."
        )
    about = {"classes": run.classes, "preprocessing": settings, "preprocess": preprocess}
    return _Whole(model, {"pixels": pixels}, about, notes)


def _encoder_settings(run: Run) -> dict[str, Any]:
    from PIL.Image import Resampling

    how = run.encoder.preprocessing
    interpolation = Resampling(how.resample).name.lower()
    return {
        "size": how.side,
        "interpolation": interpolation,
        "mean": list(how.mean),
        "std": list(how.std),
    }


def _samples(run: Run) -> list[Any]:
    """Two images as the user's transform takes them."""
    if not run.settings["model"]["python_loader"]:
        return probes()
    run.model.logits(run.training.files[:2], fast=True)
    return [run.model.open(file) for file in run.training.files[:2]]


def _write_graph(whole: _Whole, file: Path) -> tuple[list[str], list[str]]:
    from unspur.models import standalone

    graph = standalone.to_graph(whole.module, whole.examples)
    if whole.feeder is not None:
        graph = standalone.fed_by(graph, "model_scores", whole.feeder)
    standalone.describe(graph, **whole.about | {"preprocess": None})
    file.write_bytes(graph.SerializeToString())
    return ["Run it with ONNX Runtime.", *whole.notes], whole.about["classes"]


def _export_weights(run: Run, out: Path) -> Path:
    """``p(y) / p(y | marked concepts)`` for each readable training image, with mean 1."""
    import pandas as pd

    from unspur.data.tables import write_csv
    from unspur.progress import log
    from unspur.repair.weights import permutation_weights

    if training.changed(run):
        raise InputError(f"The training data has changed. {training.again(run)}")
    marks = run.marks_in_force()
    if not marks:
        raise InputError(f"Weights need marks. Run `unspur mark {run.path} CONCEPT` first.")
    training.complete(run)
    rows, order = run.training, np.argsort(run.training.keys, kind="stable")
    scores = scoring.marked(run, marks).scores
    weighting = permutation_weights(scores[order], rows.y[order], folds=min(5, len(rows)))
    table = {
        "path": rows.data.paths,
        "weight": weighting.weights[np.argsort(order)],
        "estimated_group": evaluation.estimated_groups(run, rows),
    }
    write_csv(pd.DataFrame(table), out)
    log.info(
        "With these weights the %d images count as %.0f. Weights cannot stand in for "
        "counterexamples that the data lacks.",
        *(len(rows), weighting.effective_size),
    )
    return out
