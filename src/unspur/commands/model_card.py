"""The model card that goes with an export: how to use the model, then the run's audit record."""

import re

from unspur.concepts.catalog import Catalog
from unspur.evaluate.audit_record import Block, Bullets, Heading, Paragraph, Section, assemble
from unspur.run.records import Fix
from unspur.run.training_data import TrainingData


def render(
    fix: Fix, training: TrainingData, catalog: Catalog, notes: list[str], outputs: list[str]
) -> str:
    """Markdown. It names no training file and shows no image. ``notes`` are Markdown too."""
    use = [*notes, f"The outputs are, in order: {', '.join(map(_text, outputs))}."]
    if fix.threshold is not None:
        _, second_class = training.context.classes
        use.append(
            "The threshold is built in: the larger output is the prediction, and it is "
            f"{_text(second_class)} where `unspur predict` gives that class a "
            f"probability of {fix.threshold:g} or more. The softmax of these outputs is shifted "
            "to match."
        )
    parts = ["# A classifier repaired with unspur", "## Use", _listed(use)]
    return "\n\n".join([*parts, *map(_section, assemble(training, catalog))]) + "\n"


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
