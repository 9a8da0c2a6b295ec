"""Runs that hold an interpretable model. See `unspur.run.kind.Kind`.

Marking and the page read what training stored. Torch is imported only to train or to predict.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.concepts.vocabulary import listed
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run import scoring
from unspur.run.bottlenecks.stored import Concepts, cell_box
from unspur.run.kind import Fix, Request
from unspur.run.marks import Mark

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image
    from torch import Tensor, nn

    from unspur.run.core import Run
    from unspur.run.rows import Rows

_LISTED = 12


def train(
    data: Any,
    out: StrPath,
    *,
    kind: str,
    backbone: StrPath | None = None,
    train_backbone: bool | None = None,
    epochs: int | None = None,
    seed: int = 0,
    vocabulary: StrPath | Sequence[str] | None = None,
    phrases: Sequence[str] = (),
    embed_images: bool = False,
    **options: Any,
) -> Run:
    """Train an interpretable classifier, and report the concepts that it uses.

    Args:
        kind: ``prototypes`` (PIP-Net) or ``concepts`` (a sparse head on phrases).
        backbone: for prototypes, a hub name or a folder: a ConvNeXt or a vision transformer.
        train_backbone: train it too. By default, only where there is a GPU.
        vocabulary: a list or a file of phrases, in place of the default one. They are the concepts,
            or the names to suggest for prototypes. ``phrases`` are added to them.
        options: as for `unspur.find`, such as ``encoder``, ``embeddings`` or ``class_names``.
    """
    if kind not in ("prototypes", "concepts"):
        raise InputError(f"There is no kind {kind!r}. Choose 'prototypes' or 'concepts'.")
    if kind == "concepts" and (backbone or train_backbone or epochs):
        raise InputError("Text concepts have no backbone and no epochs. Leave those options out.")
    from unspur.run.bottlenecks import training

    run = training.train(
        data,
        out,
        kind=kind,
        backbone=backbone,
        train_backbone=train_backbone,
        epochs=epochs,
        seed=seed,
        words=None if vocabulary is None and not phrases else listed(vocabulary, phrases),
        **options,
    )
    run.report(embed_images=embed_images)
    return run


def fit(run: Run, request: Request) -> Fix:
    from unspur.run.bottlenecks import fixing

    return fixing.fit(run, request)


def logits(run: Run, rows: Rows, fix: Fix | None) -> np.ndarray:
    from unspur.run.bottlenecks import models

    return models.read_rows(concepts(run, fix), rows).logits


def explain(run: Run, row: Rows, fix: Fix | None) -> pd.DataFrame:
    """The predicted class's score as a sum over concepts, with a box where each one fired.

    ``attrs`` holds the ``prediction`` (empty for an abstention) and the class's ``bias``.
    """
    import pandas as pd

    from unspur.metrics import decide
    from unspur.run.bottlenecks import models

    own = concepts(run, fix)
    reading = models.read_rows(own, row)
    chances = np.exp(reading.logits - reading.logits.max())
    chosen = decide(chances / chances.sum(), fix.threshold if fix else None)[0]
    contribution = own.weight[chosen] * reading.activations[0] * (chosen >= 0)
    terms = np.argsort(-np.abs(contribution), kind="stable")[: np.count_nonzero(contribution)]
    table = pd.DataFrame(
        {
            "concept": [own.ids[term] for term in terms],
            "name": [own.names[term] for term in terms],
            "score": reading.activations[0, terms],
            "weight": own.weight[chosen, terms],
            "contribution": contribution[terms],
            "box": _boxes(own, row, reading.places[0], terms),
        }
    )
    bias = float(own.state["model/head.bias"][chosen])
    table.attrs = {"prediction": [*run.classes, ""][chosen], "bias": bias}
    return table


def module(run: Run, fix: Fix | None) -> tuple[nn.Module, Callable[[Image.Image], Tensor]]:
    """The whole model in single precision, from pixels to logits, and what prepares a picture."""
    from unspur.run.bottlenecks import models

    return models.module(concepts(run, fix))


def concepts(run: Run, fix: Fix | None) -> Concepts:
    """The concepts of the model that ``fix`` made, or of the trained one."""
    return Concepts(run, fix.state if fix else run.part("trained"))


def shown(run: Run) -> Concepts:
    """The concepts that ``run.findings`` lists: the last fix's, if it was made from this model."""
    fix = run.last_fix
    is_current = fix and fix.state.get("trained") == run.folder.version("trained")
    return concepts(run, fix if is_current else None)


def activations(run: Run, names: Sequence[str], rows: Rows) -> np.ndarray:
    """(n, s) the presence of the prototypes ``names``, as `shown` has them."""
    own = shown(run)
    columns = [own.index(name) for name in names]
    if rows is run.training:
        return own.state["activations"][:, columns]
    from unspur.run.bottlenecks import models

    return models.read_rows(own, rows).activations[:, columns]


def describe_mark(run: Run, mark: Mark) -> list[str]:
    """Which of the model's concepts a mark reaches, in sentences."""
    own = concepts(run, None)
    reached = own.reach(mark)
    if mark.accepted:
        return ["The next fix keeps it, even if another mark reaches it."] if reached.any() else []
    if not reached.any():
        how = "The methods auto, reweight and cbdebug still train against it."
        hint = " Mark prototypes by id too." if own.are_prototypes else ""
        is_phrase = scoring.sort_of(mark.concept) == "phrase"
        return [f"None of the model's concepts shows it. {how}{hint * is_phrase}"]
    seen = shown(run)
    used = np.flatnonzero(reached & (own.used | seen.used).any(0))
    used = used[np.argsort(-own.reliance.max(0)[used], kind="stable")]
    named = ", ".join(seen.title(index) for index in used[:_LISTED])
    named += f" and {len(used) - _LISTED} more" * (len(used) > _LISTED)
    notes = [f"It reaches {len(used)} that the model uses: {named}."] if len(used) else []
    if unused := reached.sum() - len(used):
        notes.append(f"It reaches {unused} unused, which retraining may not turn to.")
    return notes


def _boxes(own: Concepts, row: Rows, places: np.ndarray, terms: np.ndarray) -> list[Any]:
    if own.are_prototypes:
        return [cell_box(place, own.state["grid"]) for place in places[terms]]
    if not row.files[0]:
        return [None] * len(terms)
    from unspur.data.images import open_image

    encoder = own.run.encoder
    grid = encoder.patches([open_image(row.files[0], at_least=encoder.preprocessing.side)])[0]
    cells = (grid.reshape(-1, grid.shape[-1]) @ own.meanings[terms].T).argmax(0)
    return [cell_box(cell, len(grid)) for cell in cells]
