"""``find``: make a run, and rank what goes with each class."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary as default_vocabulary
from unspur.data.dataset import read_data, training_classes
from unspur.data.measure import MEASUREMENTS
from unspur.detect.ranking import Pick
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.progress import log
from unspur.run import marking, sampling, scoring, training
from unspur.run.audit import Audit
from unspur.run.core import Run
from unspur.run.rows import Rows

_SEARCH_ROWS = 10_000


def find(
    data: Any,
    out: StrPath,
    *,
    predictions: Any = None,
    model: Any = None,
    model_classes: Any = None,
    transform: Any = None,
    loader: Any = None,
    columns: Sequence[str] | None = None,
    unit: str | None = None,
    phrases: Sequence[str] | None = None,
    vocabulary: StrPath | Sequence[str] | None = None,
    class_names: Any = None,
    ranking: str = "shortcuts",
    background: str = "other",
    tiles: bool = False,
    read_all: bool = False,
    embed_images: bool = False,
    encoder: StrPath = DEFAULT_ENCODER,
    exact: bool = False,
    embeddings: Any = None,
    path_column: str | None = None,
    label_column: str | None = None,
    ray: str | None = None,
) -> Run:
    """Rank the concepts that go with each class of ``data``, and make the run folder ``out``.

    Args:
        predictions: a table of your model's outputs. Or give the ``model`` itself, or neither.
        columns: metadata columns to audit, such as a site.
        unit: a column whose rows belong together, such as a patient's.
        phrases: added to the ``vocabulary``, which is a list or a file of phrases.
        ranking: ``shortcuts``, or ``holmex`` for the paper's, with its ``background`` word.
        tiles: also score parts of each image, for small marks.
        read_all: read every image, not only as many as settle the ranking.
    """
    if predictions is not None and model is not None:
        raise InputError("Give --predictions or --model, not both.")
    if ranking not in ("shortcuts", "holmex"):
        raise InputError(f"There is no ranking {ranking!r}. Use 'shortcuts' or 'holmex'.")
    asked = default_vocabulary.listed([], phrases) if phrases else []
    words = default_vocabulary.listed(vocabulary, phrases)
    reading: dict[str, Any] = {"path_column": path_column, "label_column": label_column}
    data = read_data(data, embeddings=embeddings, **reading)
    if model is not None:
        from unspur.models.loading import load_model

        how = {"model_classes": model_classes, "transform": transform, "loader": loader}
        model = load_model(model, classes=training_classes(data), **how)
    is_file = isinstance(predictions, str | os.PathLike)
    with training.start(
        data,
        out,
        kind="table" if predictions is not None else "model" if model is not None else "probe",
        predictions=predictions,
        model=model,
        encoder=encoder,
        exact=exact,
        class_names=class_names,
        background=background,
        unit=unit,
        tiles=tiles,
        ray=ray,
        vocabulary=None if words == default_vocabulary.phrases() else words,
        **reading,
    ) as (run, rows):
        run.settings["predictions"] = str(Path(predictions).absolute()) if is_file else None
        named = [columns] if isinstance(columns, str) else columns or ()
        values = [
            v for name in dict.fromkeys(named) for v in scoring.expand(run, f"column:{name}", rows)
        ]
        audit, picks = _read_enough(run, rows, words, values, asked, everything=read_all)
        picks = audit.by_holmex() if ranking == "holmex" else picks
        run.folder.commit(findings={"table": audit.table(picks)}, sight=marking.sight(run))
    run.report(embed_images=embed_images)
    return run


def search(run: Run, concept: str, examples: Sequence[StrPath]) -> pd.DataFrame:
    """A row for each class, for the concept or for each of its values."""
    concept = concept if examples else scoring.spelled(concept)
    defined = scoring.with_examples(run, {concept: [*map(str, examples)]} if examples else None)
    rows = training.sample(run, _SEARCH_ROWS)
    if scoring.sort_of(concept) == "phrase" and concept not in defined:
        audit = Audit(run, rows, [concept], [])
    else:
        audit = Audit(run, rows, [], scoring.expand(run, concept), defined)
    cells = np.ndindex(len(run.classes), len(audit.names))
    return audit.table([audit.ranking.pick(c, j) for c, j in cells])


def _read_enough(
    run: Run, rows: Rows, words: list[str], values: list[str], asked: list[str], *, everything: bool
) -> tuple[Audit, list[Pick]]:
    """Read more of each class until the ranking is settled, and store those rows in the run."""
    names: list[str] = []
    before: list[Pick] = []
    for read in sampling.rounds(rows, everything=everything):
        seen = training.readable(run, rows, read)
        measured = () if seen.rows.measurements is None else MEASUREMENTS
        pixels = [v for name in measured for v in scoring.expand(run, f"pixels:{name}", seen.rows)]
        audit = Audit(run, seen.rows, words, [*pixels, *values])
        picks = audit.best(asked)
        if audit.names == names and sampling.settled(before, picks, audit.ranking.undecided):
            break
        names, before = audit.names, picks
    training.store(run, rows, seen)
    if len(read) < len(rows):
        log.info(
            "Read %s of %s images, so counts are estimates. --all reads every one.",
            *(f"{len(read):,}", f"{len(rows):,}"),
        )
    return audit, picks
