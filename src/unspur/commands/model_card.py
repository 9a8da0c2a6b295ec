"""The model card that goes with an export: how to use the model, then the run's audit record."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unspur.concepts.catalog import Catalog
from unspur.data.scale import Window
from unspur.evaluate.audit_record import Block, Bullets, Heading, Paragraph, Section, assemble
from unspur.run.context import Context
from unspur.run.records import Fix
from unspur.run.training_data import TrainingData

if TYPE_CHECKING:
    from unspur.models.standalone import AsLogits

_DEEP_KINDS = {
    "integer": "Integer images of more than 8 bits",
    "float": "Floating-point images",
    "ct": "CT scans, in Hounsfield units,",
}


@dataclass(frozen=True)
class Usage:
    """What a user must know of one export."""

    notes: list[str]
    """How to load and feed it, in Markdown."""
    outputs: list[str]
    as_logits: AsLogits | None
    """How to read the outputs, where they are in the form of the user's model and not logits."""
    has_one_output: bool
    checked: str
    """How it compared with `predict`."""


def render(fix: Fix, training: TrainingData, catalog: Catalog, usage: Usage) -> str:
    """Markdown that is enough to reproduce `predict`. It names no file and shows no image."""
    use = [*_reading(training.context), *usage.notes, _outputs(usage)]
    if fix.threshold is not None:
        _, second_class = training.context.classes
        use.append(
            "The threshold is built in: the more probable class is the prediction, and it is "
            f"{_text(second_class)} where `unspur predict` gives that class a probability of "
            f"{fix.threshold:g} or more. So its log odds here are those of `unspur predict`, less "
            "those of the threshold."
        )
    parts = ["# A classifier repaired with unspur", "## Use", _listed([*use, usage.checked])]
    return "\n\n".join([*parts, *map(_section, assemble(training, catalog))]) + "\n"


def _reading(context: Context) -> list[str]:
    """From a file to a picture."""
    notes = [
        "Open each image as a viewer shows it: turn it upright (`ImageOps.exif_transpose`), put "
        "any transparency on white, apply a CMYK image's colour profile, and convert it to RGB. "
        "Take the first frame. Of several bands, the first three are red, green and blue."
    ]
    windows = context.scale.windows if context.scale else {}
    notes += [
        f"{_DEEP_KINDS[kind]} first become 8-bit, as `round({_mapping(window)})`."
        for kind, window in windows.items()
    ]
    if windows:
        notes.append(
            "In DICOM, that follows the rescale. Except in CT, a file's own look-up table or "
            "window takes its place. Padding is black, and MONOCHROME1 is inverted."
        )
    if (context.settings.model or {}).get("python_loader"):
        notes.append("For your own model, open each file with the `loader` that you gave instead.")
    return notes


def _mapping(window: Window) -> str:
    share = f"(value - {float(window.black)!r}) / {float(window.white - window.black)!r}"
    if window.sigmoid:
        return f"127.5 * (1 + tanh(2 * {share} - 1))"
    return f"255 * clip({share}, 0, 1)"


def _outputs(usage: Usage) -> str:
    """From the outputs to the probabilities of `predict`."""
    names = [_text(name) for name in usage.outputs]
    reading = usage.as_logits
    form = "logits" if reading is None else reading.scale.form
    label = None if reading is None else reading.label
    if usage.has_one_output:
        first, second = names
        what = "logit" if form == "logits" else "probability"
        return f"The one output is the {what} of {second}, against {first}."

    if form == "logits" and label is not None and not label.softmax:
        meaning = "They are logits, and the sigmoid of each is its probability."
    elif form == "logits":
        meaning = "They are logits, and their softmax gives the probabilities."
    elif label is not None:
        is_percent = reading is not None and reading.scale.unit == 100
        meaning = "They are percentages." if is_percent else "They are probabilities."
    elif form == "sigmoids":
        meaning = "For the probabilities, divide each output's odds `p / (1 - p)` by their sum."
    else:
        meaning = "For the probabilities, divide them by their sum."
    return f"The outputs are, in order: {', '.join(names)}. {meaning}"


def _section(section: Section) -> str:
    return "\n\n".join([f"## {_text(section.title)}", *map(_block, section.blocks)])


def _block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _text(block.text)
    if isinstance(block, Heading):
        return f"### {_text(block.text)}"
    if isinstance(block, Bullets):
        return _listed([_text(item) for item in block.items])
    rows = [block.columns, ["---"] * len(block.columns), *block.rows]
    return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows)


def _listed(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _text(words: str) -> str:
    """Users' words on one line, with no links, images or HTML."""
    return re.sub(r"([\\*\[\]<>&|])", r"\\\1", " ".join(words.split()))
