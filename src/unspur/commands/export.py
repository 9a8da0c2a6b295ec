"""``export``: the repaired model and its card, for use without unspur."""

import os
from pathlib import Path

import numpy as np

from unspur import methods
from unspur.commands import export_check, model_card
from unspur.commands.model_card import Usage
from unspur.concepts.catalog import Catalog
from unspur.errors import InputError
from unspur.files import atomic
from unspur.models.portable import Portable
from unspur.models.preprocessing import from_settings
from unspur.run.black_box import UserModel
from unspur.run.classifier import Classifier
from unspur.run.records import Fix
from unspur.run.rows import Rows

_FOLDER_FORMATS = ("transformers", "timm")


def write(fix: Fix, original: Classifier, catalog: Catalog, out: Path) -> Path:
    """The user's own model keeps its format, unless ``out`` ends in .onnx. Any other is ONNX.

    Nothing is put in place unless it passes `export_check.check`.
    """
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
        usage = _write_native(repaired, draft) if native else _write_graph(repaired, draft)
        markdown = model_card.render(fix, original.training, catalog, usage)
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


def _write_native(repaired: Classifier, path: Path) -> Usage:
    assert isinstance(repaired, UserModel)
    changes = repaired.save(path)
    model = repaired.context.model
    as_logits = model.as_logits(repaired.sample_images())

    def exported(rows: Rows) -> np.ndarray:
        images = [model.open(file) for file in rows.files]
        return as_logits.of_array(model.network.saved_scores(path, images))

    checked = export_check.check(repaired, exported)
    notes = [*model.network.usage(path), *changes]
    return Usage(notes, model.outputs, as_logits, model.has_one_output, checked)


def _write_graph(repaired: Classifier, file: Path) -> Usage:
    import onnx

    from unspur.models.onnx_export import as_graph
    from unspur.models.onnx_network import open_session, run_in_batches

    portable = repaired.portable(for_onnx=True)
    file.write_bytes(as_graph(portable).SerializeToString())

    def exported(rows: Rows) -> np.ndarray:
        session = open_session(onnx.load(file, format="protobuf"))
        inputs = {one.name: _graph_input(one.name, portable, rows) for one in session.get_inputs()}
        [outputs] = run_in_batches(session, ["logits"], inputs)
        return outputs if portable.as_logits is None else portable.as_logits.of_array(outputs)

    checked = export_check.check(repaired, exported, may_differ=portable.may_differ)
    notes = ["Run it with ONNX Runtime.", *portable.notes]
    has_one_output = portable.as_logits is not None and repaired.context.model.has_one_output
    return Usage(notes, portable.metadata["classes"], portable.as_logits, has_one_output, checked)


def _graph_input(name: str, portable: Portable, rows: Rows) -> np.ndarray:
    """One input of an exported graph, made as its card says."""
    context = rows.context
    if name == "model_logits":
        assert rows.logits is not None
        return rows.logits.astype(np.float32)
    if name == "model_pixels" or portable.preprocess is None:
        network = context.model.network
        images = map(context.model.open, rows.files)
        return np.concatenate([network.graph_input(network.prepare(image)) for image in images])
    settings = portable.metadata["preprocessing"]
    pictures = [context.open_image(file, at_least=settings["size"]) for file in rows.files]
    pixels = np.stack([*map(from_settings(settings), pictures)])
    takes_channels_last = portable.examples[name].shape[-1] == 3
    return np.moveaxis(pixels, 1, -1) if takes_channels_last else pixels
