"""``find``: make a run, and rank what goes with each class."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from unspur.concepts import vocabulary as default_vocabulary
from unspur.data.dataset import read_data, training_classes
from unspur.detect.findings import simple
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.run import cards, marking, scoring, training
from unspur.run.core import Run


def find(
    data: Any,
    out: StrPath,
    *,
    predictions: Any = None,
    model: Any = None,
    model_classes: Any = None,
    transform: Any = None,
    loader: Any = None,
    embeddings: Any = None,
    path_column: str | None = None,
    label_column: str | None = None,
    vocabulary: Sequence[str] | None = None,
    read_all: bool = False,
    phrases: Any = None,
    columns: Any = None,
    ranking: str = "shortcuts",
    embed_images: bool = False,
    **options: Any,
) -> Run:
    if predictions is not None and model is not None:
        raise InputError("Give --predictions or --model, not both.")
    reading: dict[str, Any] = {"path_column": path_column, "label_column": label_column}
    data = read_data(data, embeddings=embeddings, **reading)
    if model is not None:
        from unspur.models.loading import load_model

        how = {"model_classes": model_classes, "transform": transform, "loader": loader}
        model = load_model(model, classes=training_classes(data), **how)
    kind = "table" if predictions is not None else "model" if model is not None else "probe"
    is_file = isinstance(predictions, str | os.PathLike)
    with training.start(
        data, out, kind=kind, predictions=predictions, model=model, **reading, **options
    ) as (run, rows):
        run.settings["predictions"] = str(Path(predictions).absolute()) if is_file else None
        run.settings["vocabulary"] = vocabulary and list(vocabulary)
        training.store(run, rows)
        names = list(vocabulary or default_vocabulary.phrases())
        table = simple(names, run.scores(names), run.training.y, run.classes)
        run.folder.commit(findings={"table": table}, sight=marking.sight(run))
    run.write_findings()
    cards.write_report(run, embed_images=embed_images)
    return run


def search(run: Run, concept: str, examples: Sequence[StrPath]) -> pd.DataFrame:
    names = scoring.expand(run, concept)
    defined = {concept: [str(file) for file in examples]} if examples else None
    scores = scoring.scores(run, names, run.training, defined)
    return simple(names, scores, run.training.y, run.classes)
