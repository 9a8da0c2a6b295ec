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
    if not _is_empty_folder(out):
        vacant(out)
    elif not is_folder:
        out /= f"model{_usual_suffix(repaired, native)}"
    card = None if is_folder else _card_beside(out)

    with atomic(out.absolute()) as draft:
        if native:
            notes = [_HOW_TO_LOAD[native], *repaired.save(draft)]
            outputs = repaired.context.model.outputs
        else:
            portable = repaired.portable(for_onnx=True)
            _write_graph(portable, draft)
            notes = ["Run it with ONNX Runtime.", *portable.notes]
            outputs = portable.metadata["classes"]
        markdown = model_card.render(fix, original.training, catalog, notes, outputs)
        with atomic(card or draft / "README.md") as card_draft:
            card_draft.write_text(markdown, encoding="utf-8")
    return out


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and not any(path.iterdir())


def _usual_suffix(repaired: Classifier, native: str | None) -> str:
    if native == "state dict":
        return Path(repaired.context.model.record["source"]).suffix
    return ".safetensors" if native == "module" else ".onnx"


def vacant(path: Path) -> Path:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and export overwrites nothing. Choose a new name.")
    return path


def _card_beside(model: Path) -> Path:
    """``mod.card.md``, or ``mod.onnx.card.md`` where ``mod.safetensors`` has that already."""
    short = model.with_name(f"{model.stem}.card.md")
    return vacant(model.with_name(f"{model.name}.card.md") if os.path.lexists(short) else short)


def _write_graph(portable: Portable, file: Path) -> None:
    from unspur.models.onnx_export import as_graph

    file.write_bytes(as_graph(portable).SerializeToString())
