"""``find``: make a run, and rank what goes with each class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from unspur.commands import new_run
from unspur.commands import probe as probing
from unspur.commands.output_check import check_training_outputs
from unspur.concepts import vocabulary as default_vocabulary
from unspur.concepts.catalog import Catalog
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.measurement import Measurement
from unspur.concepts.phrase import Phrase, sample_vocabulary
from unspur.data.class_names import named_classes, read_class_order
from unspur.data.dataset import read_data, training_classes
from unspur.data.measure import MEASUREMENTS
from unspur.data.outputs import OutputLayout
from unspur.data.predictions import output_names
from unspur.data.reading import ReadingOptions
from unspur.detect import patterns as discovering
from unspur.detect.audit import Audit
from unspur.detect.conclusions import conclusions
from unspur.detect.ranking import Discovered, Pick
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.kinds import concept_catalog, original_classifier
from unspur.progress import log
from unspur.run import sampling
from unspur.run.records import Experiments, Findings, RunKind
from unspur.run.rows import Rows
from unspur.run.store import RunStore
from unspur.run.training_data import TrainingData

_SEARCH_ROWS = 10_000


def find_shortcuts(
    data: Any,
    out: StrPath,
    *,
    predictions: Any,
    model: Any,
    model_classes: Any,
    transform: Any,
    loader: Any,
    trust_outputs: bool,
    columns: Sequence[str] | None,
    phrases: Sequence[str] | None,
    vocabulary: StrPath | Sequence[str] | None,
    ranking: str,
    read_all: bool,
    embeddings: Any,
    reading: ReadingOptions,
    architecture: str | None = None,
    **options: Any,
) -> TrainingData:
    """See `unspur.find`. ``options`` are for `new_run.start`."""
    if predictions is not None and model is not None:
        raise InputError("Give --predictions or --model, not both.")
    if ranking not in ("shortcuts", "holmex"):
        raise InputError(f"There is no ranking {ranking!r}. Use 'shortcuts' or 'holmex'.")
    asked = default_vocabulary.listed([], phrases) if phrases else []
    words = default_vocabulary.listed(vocabulary, phrases)
    model_classes = None if model_classes is None else read_class_order(model_classes)

    def known_names() -> list[str]:
        told = [*named_classes(options["class_names"]), *(model_classes or ())]
        if model is not None and not model_classes:
            from unspur.models.loading import model_labels

            told += model_labels(model) or ()
        return told if predictions is None else [*told, *output_names(predictions)]

    data = read_data(data, embeddings=embeddings, known_names=known_names, **reading)
    if model is not None:
        from unspur.models.loading import load_model

        how = {"model_classes": model_classes, "transform": transform, "loader": loader}
        layout = OutputLayout(target=data.reading.target, exclusive=data.exclusive)
        model = load_model(
            model, classes=training_classes(data), layout=layout, architecture=architecture, **how
        )
    discovering.keep_marked_patterns(RunStore(out))
    with new_run.start(
        data,
        out,
        kind=_kind(predictions, model),
        words=None if words == default_vocabulary.phrases() else words,
        predictions=predictions,
        model=model,
        model_classes=None if predictions is None else model_classes,
        **options,
    ) as (training, rows):
        if not trust_outputs and training.context.has_table:
            check_training_outputs(rows)
        catalog = concept_catalog(training)
        named = dict.fromkeys([columns] if isinstance(columns, str) else columns or ())
        fields = [Column(Column.PREFIX + name, catalog.sources) for name in named]
        values = [value for field in fields for value in field.expand(rows)]
        audit, picks = _read_enough(
            training, catalog, rows, words, values, asked, read_all, trust_outputs
        )
        picks = audit.by_holmex() if ranking == "holmex" else picks
        table = _table(training, audit, picks)
        said = conclusions(rows, audit.rows, fields)
        training.store.commit(Findings(table, said), sample_vocabulary(training.rows))
        if training.context.has_model:
            probing.probe_leading_cards(original_classifier(training), catalog)
    return training


def _kind(predictions: Any, model: Any) -> RunKind:
    if predictions is not None:
        return RunKind.TABLE
    return RunKind.NO_MODEL if model is None else RunKind.MODEL


def search(training: TrainingData, concept: Concept) -> pd.DataFrame:
    """A row for each class, for the concept or for each of its values."""
    rows = training.sample(_SEARCH_ROWS)
    if isinstance(concept, Phrase):
        audit = Audit(rows, [concept.name], [])
    elif concept.can_be_taught and concept.level is not None:
        scores = concept.expand()[0].scores(rows)[:, None]
        audit = Audit(
            rows, [], [], Discovered([concept.name], scores, np.array([concept.level]), 1)
        )
    else:
        audit = Audit(rows, [], concept.expand())
    cells = np.ndindex(len(training.context.classes), len(audit.names))
    table = _table(training, audit, [audit.ranking.pick(c, j) for c, j in cells])
    experiments = training.store.optional(Experiments)
    return experiments.written_into(table) if experiments else table


def _table(training: TrainingData, audit: Audit, picks: Sequence[Pick]) -> pd.DataFrame:
    return audit.table(picks, training.counts if training.is_sample(audit.rows) else None)


def _read_enough(
    training: TrainingData,
    catalog: Catalog,
    rows: Rows,
    words: list[str],
    values: list[Concept],
    asked: list[str],
    everything: bool,
    trust_outputs: bool,
) -> tuple[Audit, list[Pick]]:
    """Read more of each class until the ranking stops changing, and store those rows."""
    names: list[str] = []
    before: list[Pick] = []
    for numbers in sampling.rounds(rows, everything=everything):
        discovering.encode_with_patches(training.context, rows.take(numbers))
        read = training.read(rows, numbers)
        if not trust_outputs and not names and training.context.has_model:
            check_training_outputs(read.rows)
        measured = () if read.rows.measurements is None else MEASUREMENTS
        pixels = [
            value
            for name in measured
            for value in catalog.named(Measurement.PREFIX + name).expand(read.rows)
        ]
        audit = Audit(read.rows, words, [*pixels, *values])
        picks = audit.best(asked)
        if audit.names == names and audit.is_stable(before, picks):
            break
        names, before = audit.names, picks
    training.save(rows, read)
    if patterns := discovering.find_patterns(read.rows, catalog):
        audit = Audit(read.rows, words, [*pixels, *values], patterns)
        picks = audit.best(asked)
    if len(numbers) < len(rows):
        log.info(
            "Read %s of %s images, so shares are estimates. --all reads every one.",
            *(f"{len(numbers):,}", f"{len(rows):,}"),
        )
    return audit, picks
