"""``export``: the repaired model and its card, for use without unspur."""

import os
from pathlib import Path

from unspur import methods
from unspur.commands import model_card
from unspur.concepts.catalog import Catalog
from unspur.errors import InputError
from unspur.files import atomic
from unspur.models.portable import Portable
from unspur.run.classifier import Classifier
from unspur.run.records import Fix

_FOLDER_FORMATS = ("transformers", "timm")
_HOW_TO_LOAD = {
    "transformers": "Load this folder with `AutoModelForImageClassification.from_pretrained`.",
    "timm": 'Load this folder with `timm.create_model("local-dir:FOLDER", pretrained=True)`.',
    "onnx": "Run it with ONNX Runtime, exactly as the original.",
    "module": "Load it into your module with `safetensors.torch.load_model(module, FILE)`.",
    "state dict": "Load these weights into your architecture, exactly as the original file.",
}


def write(fix: Fix, original: Classifier, catalog: Catalog, out: Path) -> Path:
    """The user's own model keeps its format, unless ``out`` ends in .onnx. Any other is ONNX."""
    repaired = methods.load(fix, original)
    native = repaired.native_format
    if out.suffix == ".onnx" and native != "onnx":
        native = None
    is_folder = native in _FOLDER_FORMATS
    is_empty = out.is_dir() and not out.is_symlink() and not any(out.iterdir())
    if is_empty and not is_folder:
        suffix = ".safetensors" if native == "module" else ".onnx"
        if native == "state dict":
            suffix = Path(repaired.context.model.record["source"]).suffix
        out /= f"model{suffix}"
    elif not is_empty:
        vacant(out)
    card = None if is_folder else _card_beside(out)

    with atomic(out.absolute()) as draft:
        if native:
            notes, outputs = (
                [_HOW_TO_LOAD[native], *repaired.save(draft)],
                repaired.context.model.outputs,
            )
        else:
            notes, outputs = _write_graph(repaired.portable(for_onnx=True), draft)
        with atomic(card or draft / "README.md") as text:
            markdown = model_card.render(fix, original.training, catalog, notes, outputs)
            text.write_text(markdown, encoding="utf-8")
    return out


def vacant(path: Path) -> Path:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and export overwrites nothing. Choose a new name.")
    return path


def _card_beside(model: Path) -> Path:
    """``mod.card.md``, or ``mod.onnx.card.md`` where ``mod.safetensors`` has that already."""
    short = model.with_name(f"{model.stem}.card.md")
    return vacant(model.with_name(f"{model.name}.card.md") if os.path.lexists(short) else short)


def _write_graph(portable: Portable, file: Path) -> tuple[list[str], list[str]]:
    from unspur.models import standalone

    graph = standalone.to_graph(portable.module, portable.examples)
    if portable.user_graph is not None:
        graph = standalone.fed_by(graph, "model_scores", portable.user_graph)
    standalone.describe(graph, **portable.metadata)
    file.write_bytes(graph.SerializeToString())
    return ["Run it with ONNX Runtime.", *portable.notes], portable.metadata["classes"]
